"""The compiled part of the emulated GPU, and the torch that it is loaded into."""

import ctypes
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from shardcase.emulation.limits import FOREIGN_TORCH

FILE = "libemulated.so"
TORCH = "torch.txt"
"""Beside it: the release and commit of the torch that it was compiled against."""

native: ctypes.CDLL
"""The functions at the end of native/library.cpp, once it is loaded."""


def load(folder: str, cuda_version: str) -> None:
    global native
    torch = Path(sys.modules["torch"].__path__[0])
    # A program may start another environment's Python, where the library would crash.
    if (torch / "version.py").read_bytes() != Path(folder, TORCH).read_bytes():
        raise ImportError(f"{FOREIGN_TORCH}: {torch}")
    ctypes.CDLL(str(root_of(torch) / "lib" / "libtorch_cpu.so"))
    native = ctypes.CDLL(str(Path(folder, FILE)))
    native.install(f" {' '.join(_check_themselves(torch))} ".encode())
    vars(sys.modules["torch.version"])["cuda"] = cuda_version


def root_of(torch: Path) -> Path:
    """The folder that has this torch's `lib` and `include`. conda keeps them in its prefix."""
    for folder in (torch, *torch.parents):
        if (folder / "include/ATen").is_dir() and (folder / "lib/libtorch_cpu.so").exists():
            return folder
    return torch


def _check_themselves(torch: Path) -> list[str]:
    """The operators for which torch generates no check of devices, from its own table of them."""
    table = torch.parent / "torchgen/packaged/ATen/native/native_functions.yaml"
    entries = table.read_text(encoding="utf-8").split("\n- func: ")[1:]
    unchecked = re.compile(r"\n  device_check: NoCheck")
    return [entry.partition("(")[0] for entry in entries if unchecked.search(entry)]


class CpuBuild:
    """A finder that takes torch from `folder`, and leaves the environment's CUDA build alone."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:  # a submodule, which is sought in its own package
            return None
        return PathFinder.find_spec(name, [self._folder])
