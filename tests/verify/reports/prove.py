"""Check that each fixed run matches its reference and each faulty run does not.

Usage: python prove.py [SCRIPT ...]
"""

import importlib
import json
import math
import os
import runpy
import shlex
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
ROUNDING, FAULT, TIMEOUT = 1e-5, 1e-3, 90


def run_rank(script, argv, rank, world, port, log):
    """Become one rank of a launch; never returns."""
    status = 1
    try:
        signal.alarm(TIMEOUT)
        descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        os.environ.update(
            RANK=str(rank),
            LOCAL_RANK=str(rank),
            WORLD_SIZE=str(world),
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT=str(port),
            GLOO_SOCKET_IFNAME="lo",
        )
        torch.set_num_threads(1)
        sys.argv = [str(script), *argv]
        # Holding the globals keeps process groups from being torn down during the exit.
        _namespace = runpy.run_path(str(script), run_name="__main__")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def launch(script, argv, world, log):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    sys.stdout.flush()
    children = []
    for rank in range(world):
        pid = os.fork()
        if pid == 0:
            run_rank(script, argv, rank, world, port, log)
        children.append(pid)
    statuses = [os.waitpid(pid, 0)[1] for pid in children]
    text = log.read_text()
    lines = [line for line in text.splitlines() if line.startswith("result: ")]
    if any(statuses) or len(lines) != 1:
        raise RuntimeError(f"{world}: {argv} ended with {statuses}\n{text}")
    values = [float(word) for word in lines[0].split()[1:]]
    if not values or not all(map(math.isfinite, values)):
        raise RuntimeError(f"unusable {lines[0]}")
    return values


def run(script, command, fixed):
    """Return the result of the last launch of a command."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "dir")
        folder.mkdir()
        for number, part in enumerate(command.split(" ; ")):
            ranks, arguments = part.split(":", 1)
            argv = [word.replace("{dir}", str(folder)) for word in shlex.split(arguments)]
            if fixed:
                argv.append("--fixed")
            values = launch(script, argv, int(ranks), Path(scratch, f"{number}.log"))
    return values


def gap(left, right):
    return max(abs(a - b) for a, b in zip(left, right, strict=True))


def main():
    for module in ("_dynamo", "distributed.checkpoint", "distributed.fsdp"):
        importlib.import_module(f"torch.{module}")
    cases = json.loads((HERE / "manifest.json").read_text())
    cases = [case for case in cases if case["script"] in sys.argv[1:] or len(sys.argv) == 1]
    print(f"{'largest gap to the reference':48} ref+fixed run+fixed       run")
    passed = 0
    for case in cases:
        script = HERE / case["script"]
        try:
            reference = run(script, case["reference"], False)
            twin = gap(reference, run(script, case["reference"], True))
            sound = gap(reference, run(script, case["run"], True))
            faulty = gap(reference, run(script, case["run"], False))
        except RuntimeError as error:
            print(f"{script.name:48} ERROR {error}")
            continue
        good = max(twin, sound) <= ROUNDING and faulty >= FAULT
        passed += good
        print(f"{script.name:48} {twin:9.1e} {sound:9.1e} {faulty:9.1e} {'ok' if good else 'FAIL'}")
    print(f"{passed} of {len(cases)} proved")
    return 0 if cases and passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
