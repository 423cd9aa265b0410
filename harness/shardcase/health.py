"""Whether this machine can build and run cases, checked without building any."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from uv import find_uv_bin

from shardcase import paths
from shardcase.cases.loading import Case
from shardcase.environments import locks, pip_settings, store
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.spec import PYTHON, TORCH
from shardcase.redaction import without_credentials
from shardcase.schedule import usable_cores
from shardcase.worker.probe import driver_version

_ENOUGH_DISK = 10 * 2**30


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str


def examine(cases: Sequence[Case], interpreter: Interpreter | None) -> Iterator[Finding]:
    yield Finding("cores", "ok", str(usable_cores()))
    yield _loopback()
    yield _cache()
    if interpreter:
        torch = interpreter.version_of("torch")
        yield Finding("interpreter", "ok", f"Python {interpreter.python}, torch {torch}")
        ready = [case.id for case in cases if interpreter.version_of(case.file.library)]
        yield Finding(
            "cases",
            "ok" if ready else "warning",
            f"has the library of {len(ready)} of {len(cases)}",
        )
    else:
        yield from _builder(cases)
    yield from _gpus(interpreter)


def _loopback() -> Finding:
    try:
        socket.create_server(("127.0.0.1", 0)).close()
    except OSError as error:
        return Finding("loopback", "problem", f"ranks cannot listen on 127.0.0.1: {error}")
    return Finding("loopback", "ok", "ranks can listen on 127.0.0.1")


def _cache() -> Finding:
    cache = paths.cache()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError as error:
        return Finding("cache", "problem", f"{cache}: {error.strerror}. Set SHARDCASE_CACHE.")
    free = shutil.disk_usage(cache).free
    detail = f"{cache}, {free / 2**30:.1f} GiB free"
    if free < _ENOUGH_DISK:
        return Finding("cache", "warning", f"{detail}; a CUDA build of torch alone takes 5")
    return Finding("cache", "ok", detail)


def _uv(*arguments: str) -> subprocess.CompletedProcess[str]:
    options, variables = pip_settings.for_uv()
    variables |= {"UV_HTTP_TIMEOUT": "15", "UV_HTTP_RETRIES": "0"}
    command = [find_uv_bin(), *arguments, *(options if arguments[0] == "pip" else ())]
    return subprocess.run(command, env=variables, input=TORCH, capture_output=True, text=True)


def _builder(cases: Sequence[Case]) -> Iterator[Finding]:
    specs = [spec for case in cases for spec in case.environments.values()]
    built = sum(store.is_built(store.folder_of(spec)) for spec in specs)
    yield Finding("environments", "ok", f"{built} of {len(specs)} built")
    stale = [s.label for s in specs if s.lock and s.lock.exists() and not locks.is_current(s)]
    if stale:
        yield Finding("locks", "problem", f"run `shardcase env lock` for {', '.join(stale)}")
    for python in sorted({spec.python for spec in specs}):
        found = _uv("python", "find", "--no-project", "--system", python).stdout.strip()
        missing = "not installed; uv will try to download it"
        yield Finding(f"python {python}", "ok" if found else "warning", found or missing)
    asked = _uv("pip", "compile", "-", "--no-deps", "--no-header", "--python-version", PYTHON)
    if asked.returncode:
        why = without_credentials(" ".join(asked.stderr[asked.stderr.find("error:") :].split()))
        yield Finding("index", "warning" if built == len(specs) else "problem", why[:400])
    else:
        build = asked.stdout.split()[0]
        wrong = build.endswith("+cpu") and driver_version()
        note = ", a CPU build, although there is a GPU driver" if wrong else ""
        yield Finding("index", "warning" if wrong else "ok", f"offers {build}{note}")


def _gpus(interpreter: Interpreter | None) -> Iterator[Finding]:
    driver = driver_version()
    cuda = interpreter.cuda if interpreter else None
    if driver is None:
        yield Finding("gpu", "ok", "no NVIDIA driver, so cases run on the CPU")
        return
    if cuda:
        names = ", ".join(gpu.name for gpu in cuda.gpus)
        yield Finding("gpu", "ok", f"{names}; driver {driver}, CUDA {cuda.cuda}, NCCL {cuda.nccl}")
    elif interpreter:
        yield Finding("gpu", "warning", f"driver {driver}, but this torch sees no GPU")
    else:
        yield Finding("gpu", "ok", f"driver {driver}")
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc")
    if cuda.nvcc if cuda else shutil.which("nvcc") or shutil.which(toolkit):
        yield Finding("nvcc", "ok", "found")
    else:
        advice = "not found; cases that compile CUDA code cannot run. Install it, or set CUDA_HOME"
        yield Finding("nvcc", "warning", advice)
