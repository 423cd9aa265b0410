"""Built environments, cached by their pins. One counts as built once its marker file is written."""

import contextlib
import json
import os
import platform
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from shardcase import paths
from shardcase.environments import bytecode, locks
from shardcase.environments.installer import Progress, input_arguments, run_uv, silent, write_lines
from shardcase.environments.spec import Spec, digest, name_of
from shardcase.errors import CouldNotRun
from shardcase.files import write_atomically

_MARKER = "shardcase.json"


def _root() -> Path:
    return paths.cache() / "environments"


def _folder(spec: Spec, pins: list[str]) -> Path:
    local = sorted(spec.local.values())
    return _root() / digest(spec.python, pins, sys.platform, platform.machine(), *local)


def folder_of(spec: Spec) -> Path | None:
    """Where the spec's environment is or will be, if its pins are known."""
    pins = locks.known_pins(spec)
    return None if pins is None else _folder(spec, pins)


def is_built(folder: Path | None) -> bool:
    # The interpreter is a link, which dangles once its Python is uninstalled.
    return bool(folder and (folder / _MARKER).exists() and (folder / "bin" / "python").exists())


def ensure(spec: Spec, progress: Progress = silent) -> Path:
    """The interpreter of the spec's environment, built now if this is its first use."""
    try:
        pins = locks.pins(spec, progress)
        folder = _folder(spec, pins)
        if not is_built(folder):
            with _locked(folder, lambda: progress(f"Waiting for another build of {spec.label}")):
                if not is_built(folder):
                    _build(spec, pins, folder, progress)
    except OSError as error:
        raise CouldNotRun(
            f"Could not build the environment {spec.label} in {paths.cache()}: "
            f"{error.strerror or error}. SHARDCASE_CACHE names another folder."
        ) from None
    return folder / "bin" / "python"


def _lock_of(folder: Path) -> FileLock:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_suffix(".lock"))


@contextlib.contextmanager
def _locked(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    lock = _lock_of(folder)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build(spec: Spec, pins: list[str], folder: Path, progress: Progress) -> None:
    progress(f"Building the environment {spec.label} (first use)")
    task = f"build the environment {spec.label}"
    released = [pin for pin in pins if name_of(pin) not in spec.local]
    _remove(folder)
    try:
        create: list[str | Path] = ["venv", "--no-project", "--python", spec.python, folder]
        run_uv(create, cwd=folder.parent, task=task, progress=progress)
        install: list[str | Path] = [
            *("pip", "install", "--python", folder / "bin" / "python"),
            *("-r", *input_arguments(spec, folder, spec.forced, editable=True)),
            *("--constraint", write_lines(folder / "lock.txt", released)),
        ]
        run_uv(install, cwd=folder, task=task, progress=progress)
        bytecode.share(folder)
        write_atomically(folder / _MARKER, json.dumps({"label": spec.label}))
    except BaseException:
        _remove(folder)
        raise


def _remove(folder: Path) -> None:
    (folder / _MARKER).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(bytecode.folder_for(folder), ignore_errors=True)


def present() -> list[Path]:
    return sorted(path for path in _root().glob("*") if path.is_dir())


def prune(keep: Collection[Path]) -> list[Path]:
    """Remove every environment that is not in `keep`, being built or in use."""
    programs = {(p.info["cmdline"] or [""])[0] for p in psutil.process_iter(["cmdline"])}
    removed = []
    for folder in present():
        if folder in keep or os.fspath(folder / "bin" / "python") in programs:
            continue
        with contextlib.suppress(Timeout), _lock_of(folder).acquire(blocking=False):
            _remove(folder)
            removed.append(folder)
    if not present():
        shutil.rmtree(paths.cache() / "locks", ignore_errors=True)
        shutil.rmtree(bytecode.prefix(), ignore_errors=True)
    return removed
