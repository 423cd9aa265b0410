"""Built environments, cached by their pins. One counts as built once its marker file is written."""

import contextlib
import dataclasses
import json
import os
import platform
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import psutil
from filelock import FileLock, Timeout
from packaging.utils import canonicalize_name

from shardcase._support import ownership, paths
from shardcase._support.files import digest, write_atomically
from shardcase.environments import bytecode, locks, pythons, torch_build
from shardcase.environments.installer import (
    Progress,
    Unsatisfiable,
    input_arguments,
    run_uv,
    silent,
    write_lines,
)
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import CouldNotRun, UnmetNeed

_MARKER = ownership.BUILT


def _root() -> Path:
    return paths.cache() / "environments"


def _folder(spec: Spec, pins: list[str], python: str) -> Path:
    local = sorted(spec.local.values())
    machine = [sys.platform, platform.machine(), *torch_build.choice()]
    return _root() / digest(python, pins, *machine, *local)


def folder_of(spec: Spec) -> Path | None:
    """Where the spec's environment is or will be, if its pins are known."""
    pins = locks.known_pins(spec)
    if pins is None:
        return None
    if not spec.python_range:
        return _folder(spec, pins, spec.python)
    folders = (_folder(spec, pins, python) for python in spec.pythons)
    return next(filter(is_built, folders), None) or _folder(
        spec, pins, next(filter(pythons.find, spec.pythons), spec.python)
    )


def python_for(spec: Spec) -> str:
    """The version to build it with. One that is named alone and missing, uv may yet download."""
    if not spec.python_range:
        return spec.python
    if found := next(filter(pythons.find, spec.pythons), None):
        return found
    raise _no_python(spec)


def _no_python(spec: Spec) -> UnmetNeed:
    return UnmetNeed(
        f"it needs Python {spec.python_range or spec.python}, and this machine has none. "
        f"Put one on PATH, or run `uv python install {spec.pythons[0]}`"
    )


def installed(python: str) -> dict[str, set[str]]:
    """The releases of each package that the environments of this Python have."""
    found: dict[str, set[str]] = {}
    for info in _root().glob(f"*/lib/python{python}/site-packages/*.dist-info"):
        name, _, version = info.stem.rpartition("-")
        found.setdefault(canonicalize_name(name), set()).add(version)
    return found


def _marks(folder: Path) -> dict[str, object]:
    try:
        return dict(json.loads((folder / _MARKER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def is_built(folder: Path | None) -> bool:
    # The interpreter is a link, which dangles once its Python is uninstalled.
    return bool(folder and _marks(folder) and (folder / "bin" / "python").exists())


def has_host_torch(python: Path) -> bool:
    """Whether this interpreter's environment was unpacked over another interpreter's torch."""
    return _marks(python.parent.parent).get("host_torch") is True


def extensions_of(python: Path) -> Path:
    """Where what libraries compile at run time is kept for this interpreter."""
    return paths.cache() / "extensions" / digest(str(python))


def ensure(spec: Spec, progress: Progress = silent) -> Path:
    """The interpreter of the spec's environment, built now if this is its first use."""
    with _in_the_cache(spec):
        if not is_built(folder_of(spec)):
            python_for(spec)  # before its pins are resolved in vain
        pins = locks.pins(spec, progress)
        folder = folder_of(spec) or _folder(spec, pins, python_for(spec))
        return _once(spec, folder, lambda new: _create(spec, pins, new, progress), progress)


def ensure_made(
    spec: Spec, key: Sequence[object], fill: Callable[[Path], None], progress: Progress
) -> Path:
    """As `ensure`, for one that `fill` makes, and that `key` tells from others in place of pins."""
    with _in_the_cache(spec):
        return _once(spec, _root() / digest(*key), fill, progress)


def _once(spec: Spec, folder: Path, fill: Callable[[Path], None], progress: Progress) -> Path:
    if not is_built(folder):
        with _locked(folder, spec, progress):
            if not is_built(folder):
                progress(f"Building the environment {spec.label} (first use)")
                _fill(spec, folder, fill)
    return folder / "bin" / "python"


@contextlib.contextmanager
def _in_the_cache(spec: Spec) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CouldNotRun(
            f"Could not build the environment {spec.label} in {paths.cache()}: "
            f"{error.strerror or error}. SHARDCASE_CACHE names another folder."
        ) from None


def replace(
    spec: Spec,
    pins: list[str],
    fill: Callable[[Path], None],
    progress: Progress,
    *,
    host_torch: bool,
) -> None:
    """Have `fill` make the environment that stands for these pins from now on."""
    folder = _folder(spec, pins, spec.python)
    with _locked(folder, spec, progress):
        _fill(spec, folder, fill, host_torch=host_torch)


def _lock_of(folder: Path) -> FileLock:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_suffix(".lock"))


@contextlib.contextmanager
def _locked(folder: Path, spec: Spec, progress: Progress) -> Iterator[None]:
    lock = _lock_of(folder)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress(f"Waiting for another build of {spec.label}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _fill(spec: Spec, folder: Path, fill: Callable[[Path], None], **marks: object) -> None:
    _remove(folder)
    try:
        fill(folder)
        bytecode.share(folder)
        write_atomically(folder / _MARKER, json.dumps({"label": spec.label, **marks}))
    except BaseException:
        _remove(folder)
        raise


def _create(spec: Spec, pins: list[str], folder: Path, progress: Progress) -> None:
    task, found = f"build the environment {spec.label}", pythons.find(python := python_for(spec))
    create: list[str | Path] = ["venv", "--no-project", "--python", found or python, folder]
    try:
        run_uv(create, cwd=folder.parent, task=task, progress=progress)
    except CouldNotRun as error:
        raise (error if found else _no_python(spec)) from None
    spec = dataclasses.replace(spec, python=python)
    install(spec, pins, folder, ["--python", str(folder / "bin" / "python")], progress)


def install(
    spec: Spec,
    pins: list[str],
    folder: Path,
    where: Sequence[str],
    progress: Progress,
    *,
    torch: bool = True,
) -> None:
    """`where` are uv's arguments for the destination. Its input files are written in `folder`."""
    task = f"build the environment {spec.label}"
    forced = [line for line in spec.forced if torch or name_of(line) != "torch"]
    forced += [] if torch else ["torch ; sys_platform == 'none'"]
    command = [
        "pip",
        "install",
        *where,
        "-r",
        *input_arguments(spec, folder, forced, editable=True),
    ]

    def run(released: list[str], *more: str) -> None:
        constraints = ["--constraint", write_lines(folder / "lock.txt", released)]
        run_uv([*command, *constraints, *more], cwd=folder, task=task, progress=progress)

    released = [pin for pin in pins if name_of(pin) not in spec.local]
    wanted = next((pin for pin in released if torch and name_of(pin) == "torch"), None)
    if backend := torch_build.arguments(wanted, spec.python):
        # That index also serves triton and the like, and may lack the pinned release of one.
        with contextlib.suppress(Unsatisfiable):
            run([p for p in released if not torch_build.is_cuda_package(name_of(p))], *backend)
            return
    run(released)


def _remove(folder: Path) -> None:
    """The caller holds the folder's lock."""
    ownership.remove(folder / _MARKER)  # first, so that half an environment never counts as built
    ownership.remove(folder)
    ownership.remove_bytecode(bytecode.folder_for(folder))
    extensions = extensions_of(folder / "bin" / "python")
    if ownership.is_ours(extensions):
        ownership.remove(extensions)


def present() -> list[Path]:
    """Our environments, whole or not. The cache may be a disk that has the user's too."""
    return ownership.cache_entries(_root().name)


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
        for section in ("locks", "extensions", "shared-gpus", "emulator", "habits"):
            for entry in ownership.cache_entries(section):
                ownership.remove(entry)
        ownership.remove_bytecode(bytecode.prefix())
    return removed
