"""`python script.py`, with a deadline, and with nothing of it left running afterwards."""

import codecs
import contextlib
import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil

from shardcase.worker.text import read_clipped

_POLL_SECONDS = 0.25
_KEPT_OUTPUT = 20_000


def run_alone(
    python: Path,
    script: Path,
    variables: Mapping[str, str],
    timeout: float,
    echo: Callable[[str], object],
) -> tuple[int | None, str]:
    """The exit status, or None if the deadline passed; and the start and end of the output."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    # A file, because a pipe stays open for as long as any process that the script started.
    with tempfile.NamedTemporaryFile("ab", prefix="shardcase-") as log, open(log.name, "rb") as new:

        def forward() -> None:
            for _ in range(64):  # bounded, or a script that floods it would outrun the deadline
                if block := new.read(2**20):
                    echo(decode(block))

        process = subprocess.Popen(
            [python, script],
            env={**variables, "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        started: set[psutil.Process] = set()
        try:
            _forbid_core_dump(process.pid)
            deadline = time.monotonic() + timeout
            while (status := _wait(process, _POLL_SECONDS)) is None and time.monotonic() < deadline:
                started.update(_descendants(process.pid))
                forward()
            if status is None:
                process.send_signal(signal.SIGABRT)  # faulthandler then says where it waits
                _wait(process, 2)
        finally:
            _end(process, started)
        forward()
        return status, read_clipped(log.name, _KEPT_OUTPUT)


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(seconds)
    return None


def _forbid_core_dump(pid: int) -> None:
    if hasattr(resource, "prlimit"):
        with contextlib.suppress(OSError):
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))


def _descendants(pid: int) -> list[psutil.Process]:
    """torchrun's workers leave their parent's process group, so that alone would not find them."""
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _end(process: "subprocess.Popen[bytes]", started: set[psutil.Process]) -> None:
    if process.poll() is None:
        started.update(_descendants(process.pid))
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for other in started:
        with contextlib.suppress(psutil.Error):
            other.kill()
