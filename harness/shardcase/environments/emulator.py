"""Making the emulated GPU ready for an interpreter: a CPU build of torch, and the compiled device.

Both are kept in the cache, once for each torch. The interpreter's own files are never changed.
"""

import contextlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from shardcase import emulation
from shardcase._support import ownership, paths
from shardcase._support.files import digest
from shardcase.emulation import library
from shardcase.environments import indexes
from shardcase.environments.installer import Progress, run_uv, silent
from shardcase.environments.interpreter import Interpreter
from shardcase.errors import CouldNotRun
from shardcase.worker.startup import Hook
from shardcase.worker.text import clipped

SECTION = "emulator"
"""Its folder in the cache."""
TRIED = ("2.10.0", "2.13.0")
"""The releases of torch that it is known to work with."""

_SOURCES = Path(emulation.__file__).with_name("native")
_DONE = "done"
# Their CUDA builds cannot be imported beside a CPU build of torch, and transformers imports them.
_COMPANIONS = ("torchvision", "torchaudio")
_GET_A_COMPILER = (
    "Install g++ 11 or newer (`apt install g++`, `dnf install gcc-c++`) or name a compiler in "
    "CXX, or choose the device cpu"
)
_NVCC = f"""\
#!/bin/sh
case "$1" in
-V | --version) echo "Cuda compilation tools, release {emulation.CUDA_VERSION}, emulated" ;;
*) echo "The emulated GPU cannot run CUDA source code." >&2; exit 1 ;;
esac
"""
# Many environments share one torch, and each would wait for the same failure.
_failures: dict[Path, CouldNotRun] = {}


def require_machine() -> None:
    """Raise if no torch could be given an emulated GPU here."""
    if sys.platform != "linux":
        raise CouldNotRun(f"The emulated GPU needs Linux, and this is {sys.platform}.")
    if not any(paths.cache().glob(f"{SECTION}/*/{library.FILE}")):
        _compiler()


def prepare(interpreter: Interpreter, progress: Progress = silent) -> Hook:
    """The start-up hook that gives this interpreter's processes GPUs. Raises `CouldNotRun`."""
    require_machine()
    torch, cpu_build = _torch_of(interpreter), None
    if _is_for_a_gpu(torch):
        cpu_build = _fetch_cpu_build(interpreter, progress)
        torch = cpu_build / "torch"
    folder = _compile(torch, interpreter.version_of("torch"), progress)
    options = {"folder": str(folder), "cpu_build": cpu_build and str(cpu_build)}
    return Hook(emulation.__name__, options)


def _torch_of(interpreter: Interpreter) -> Path:
    for folder in interpreter.search_path:
        if Path(folder, "torch", "version.py").is_file():
            return Path(folder, "torch")
    raise CouldNotRun(f"The emulated GPU needs torch as a wheel installs it in {interpreter.path}.")


def _is_for_a_gpu(torch: Path) -> bool:
    """Such a build has kernels of its own for `cuda`, and they cannot be taken out."""
    version = (torch / "version.py").read_text(encoding="utf-8")
    return bool(re.search(r"""^(cuda|hip|xpu)\b.*= *['"]\d""", version, re.MULTILINE))


def _fetch_cpu_build(interpreter: Interpreter, progress: Progress) -> Path:
    versions = {name: interpreter.version_of(name) for name in ("torch", *_COMPANIONS)}
    pins = [f"{name}=={found.partition('+')[0]}+cpu" for name, found in versions.items() if found]

    def install(folder: Path) -> None:
        progress(f"Fetching {', '.join(pins)} for the emulated GPU (first use)")
        command = ["pip", "install", "--no-deps", "--python", str(interpreter.path), *pins]
        command += ["--target", str(folder / "packages")]
        if not indexes.names_an_index():
            command.append("--torch-backend=cpu")
        try:
            run_uv(command, cwd=folder, task=f"fetch {', '.join(pins)}", progress=progress)
        except CouldNotRun as error:
            raise CouldNotRun(
                f"The emulated GPU needs the CPU build of torch {versions['torch']}, to use in "
                f"place of the one in {interpreter.path}. Let pip find it, as with "
                "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu, or choose the device "
                f"cpu.\n{error}"
            ) from None

    python = interpreter.python.rpartition(".")[0]
    return _once(digest(pins, python, platform.machine()), install) / "packages"


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["g++"], ["c++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    lack = f"CXX names {named[0]}, which was not found" if named else "this machine has none"
    raise CouldNotRun(f"The emulated GPU needs a C++ compiler, and {lack}. {_GET_A_COMPILER}.")


def _compile(torch: Path, release: str | None, progress: Progress) -> Path:
    version, root = (torch / "version.py").read_bytes(), library.root_of(torch)

    def build(folder: Path) -> None:
        command = [*_compiler(), "-std=c++20", "-O1", "-w", "-shared", "-fPIC", "-DUSE_DISTRIBUTED"]
        command += [str(_SOURCES / "library.cpp"), "-o", str(folder / library.FILE)]
        command += ["-isystem", str(root / "include"), "-L", str(root / "lib")]
        command += ["-ltorch_cpu", "-lc10", "-Wl,--no-undefined"]
        progress(f"Compiling the emulated GPU for torch {release} (first use, under a minute)")
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            errors = [
                line for line in done.stderr.splitlines() if re.search("error|undefined", line)
            ]
            said = clipped("\n".join(errors[:5]) or done.stderr, 2000)
            remedy = _GET_A_COMPILER
            if str(release).partition("+")[0] not in TRIED:
                remedy = f"Install one of torch {', '.join(TRIED)}, or choose the device cpu"
            raise CouldNotRun(
                f"The emulated GPU does not build against torch {release} with {command[0]}. "
                f"{remedy}.\n{said}"
            )
        (folder / library.TORCH).write_bytes(version)
        (folder / "bin").mkdir()
        (folder / "bin" / "nvcc").write_text(_NVCC, encoding="utf-8")
        (folder / "bin" / "nvcc").chmod(0o755)

    sources = [file.read_text(encoding="utf-8") for file in sorted(_SOURCES.iterdir())]
    # Two builds of one commit, such as pip's and conda's, differ in their size.
    sizes = [file.stat().st_size for file in root.glob("lib/libtorch_cpu.so")]
    machine = platform.machine(), platform.libc_ver()
    return _once(digest(version.decode(), sizes, sources, _NVCC, machine), build)


def _once(key: str, fill: Callable[[Path], None]) -> Path:
    """The cache's entry, which `fill` makes unless another process has. Half of one is redone."""
    folder = paths.cache() / SECTION / key
    if folder in _failures:
        raise _failures[folder]
    if (folder / _DONE).exists():
        return folder
    with _locked(folder):
        if not (folder / _DONE).exists():
            ownership.remove(folder)
            folder.mkdir()
            ownership.mark(folder)
            try:
                fill(folder)
            except CouldNotRun as error:
                _failures[folder] = error
                ownership.remove(folder)
                raise
            (folder / _DONE).touch()
    return folder


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            yield
    except OSError as error:
        raise CouldNotRun(
            f"Could not build the emulated GPU in {paths.cache()}: {error.strerror or error}. "
            "SHARDCASE_CACHE names another folder."
        ) from None
