"""Whether this machine can build and run cases, checked without building any."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardcase._support import paths
from shardcase._support.masking import masked
from shardcase.corpus.loading import Case
from shardcase.environments import emulator, installer, locks, pythons, store, torch_build
from shardcase.environments.interpreter import Interpreter, probe
from shardcase.environments.spec import PYTHON, TORCH, Spec
from shardcase.environments.variables import base_variables
from shardcase.errors import CouldNotRun
from shardcase.launch import sharing, views
from shardcase.launch.gpus import driver
from shardcase.launch.pool import Shape
from shardcase.running.runner import Runner, Settings
from shardcase.running.schedule import usable_cores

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
    yield _files()
    if interpreter:
        torch = interpreter.version_of("torch")
        yield Finding("interpreter", "ok", f"Python {interpreter.python}, torch {torch}")
        ready = [case.id for case in cases if interpreter.version_of(case.file.library)]
        yield _warning_unless(ready, "cases", f"has the library of {len(ready)} of {len(cases)}")
    else:
        yield from _builder(cases)
    yield from _gpus(interpreter or _any_built(cases))
    yield _emulated_gpu()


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


def _warning_unless(well: object, name: str, detail: str) -> Finding:
    return Finding(name, "ok" if well else "warning", detail)


def _files() -> Finding:
    try:
        host = views.host()
    except CouldNotRun as error:
        return Finding("files", "problem", str(error))
    detail = views.DESCRIPTIONS[host.protection]
    if host.why_not_stronger:
        detail += f" (not {host.why_not_stronger})"
    return _warning_unless(host.protection != "python", "files", detail)


def _builder(cases: Sequence[Case]) -> Iterator[Finding]:
    specs = [spec for case in cases for spec in case.environments.values()]
    built = sum(store.is_built(store.folder_of(spec)) for spec in specs)
    yield Finding("environments", "ok", f"{built} of {len(specs)} built")
    stale = [s.label for s in specs if locks.is_stale(s)]
    if stale:
        yield Finding("locks", "problem", f"run `shardcase env lock` for {', '.join(stale)}")
    for python, spec in sorted({s.python_range or s.python: s for s in specs}.items()):
        found = next(filter(None, map(pythons.find, spec.pythons)), None)
        name = f"python {python}"
        if found:
            yield Finding(name, "ok", str(found))
        elif spec.python_range:
            yield Finding(name, "warning", "not installed; its cases are skipped")
        else:
            yield Finding(name, "warning", "not installed; uv will try to download it")
    asked = installer.ask(TORCH, "--python-version", PYTHON, *torch_build.arguments(TORCH, PYTHON))
    if asked.returncode:
        why = masked(" ".join(asked.stderr[asked.stderr.find("error:") :].split()))
        yield Finding("index", "warning" if built == len(specs) else "problem", why[:400])
    else:
        build = asked.stdout.split()[0]
        if build.endswith("+cpu") and driver().gpus:
            detail = f"offers {build}, a CPU build, although there is a GPU"
            yield Finding("index", "warning", detail)
        else:
            yield Finding("index", "ok", f"offers {build}")


def _emulated_gpu() -> Finding:
    try:
        emulator.require_machine()
    except CouldNotRun as error:
        return Finding("emulated gpu", "warning", str(error))
    return Finding("emulated gpu", "ok", "--device emulated has the compiler that it needs")


def _gpus(interpreter: Interpreter | None) -> Iterator[Finding]:
    found = driver()
    if not found.gpus:
        # With no driver, nobody expects a GPU.
        yield _warning_unless(not found.version, "gpu", f"{found.problem}, so cases run on the CPU")
        return
    room = sum(gpu.room for gpu in found.gpus)
    detail = f"{'; '.join(map(str, found.gpus))}: room for {room} ranks. Driver {found.version}"
    if interpreter and interpreter.why_no_gpu:
        yield Finding("gpu", "warning", f"{detail}, but {interpreter.why_no_gpu}")
        return
    if interpreter:
        versions = f"CUDA {interpreter.build.cuda}, NCCL {interpreter.build.nccl}"
        has_nvcc = interpreter.build.nvcc
    else:
        versions = f"for CUDA {found.cuda}"
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc")
        has_nvcc = bool(shutil.which("nvcc") or shutil.which(toolkit))
    yield _warning_unless(room > 1, "gpu", f"{detail}, {versions}")
    yield _backend(interpreter)
    if has_nvcc:
        yield Finding("nvcc", "ok", "found")
    else:
        advice = "not found, so cases that need it are skipped. Install it, or set CUDA_HOME"
        yield Finding("nvcc", "warning", advice)


def _backend(interpreter: Interpreter | None) -> Finding:
    """Tried afresh, on one rank more than there are GPUs if there is room for it."""
    if not interpreter:
        return Finding("backend", "ok", "tried at first use; no environment is built yet")
    sharing.forget_answers()
    gpus = driver().gpus
    ranks = max(1, min(len(gpus) + 1, sum(gpu.room for gpu in gpus)))
    try:
        with Runner(Settings("cuda", interpreter=interpreter)) as runner:
            placement = runner.runtime(Spec("doctor")).pool.place(Shape(ranks))
    except CouldNotRun as error:
        return Finding("backend", "problem", str(error))
    shared = "ranks share a GPU" if placement.shares_gpus else "ranks cannot share a GPU"
    if why := placement.why_not_nccl:
        return Finding(
            "backend", "warning", f"gloo, and {shared}: {why}. What needs NCCL is skipped"
        )
    return Finding("backend", "ok", f"nccl, and {shared}")


def _any_built(cases: Sequence[Case]) -> Interpreter | None:
    folders = (store.folder_of(spec) for case in cases for spec in case.environments.values())
    if driver().gpus and (folder := next(filter(store.is_built, folders), None)):
        return probe(folder / "bin" / "python", base_variables(built=True))
    return None
