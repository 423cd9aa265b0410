"""What the emulated GPU cannot do, or does with a stand-in, and how the controller learns of it."""

import os
import re
from pathlib import Path

STAND_INS = "SHARDCASE_STAND_INS"
"""The variable that names a file, in which each process lists the stand-ins that it has used."""
FOREIGN_TORCH = "The emulated GPU was compiled for another torch than this one"
_CANNOT_RUN = "The emulated GPU cannot run"

# The last line of an error that is the emulator's, and what the run needed.
_NEEDS = {
    rf"{_CANNOT_RUN} (.+?)\.?$": "{}",
    r"Could not run '(\S+)' with arguments from the '(\w*CUDA)' backend": "the {1} kernel {0}",
    # CUDA has these kernels for more dtypes than the CPU has.
    r'"(abs|nansum|round|rrelu|trace)\w*" not implemented for .(Bool|Half|Complex\w+)': (
        "the CUDA kernel of {} for {}"
    ),
    r"(?:FFT|fft).*(?:tensors of type|Unsupported dtype):? Half": "the CUDA kernel of fft for Half",
    r"DispatchStub: missing kernel for cuda": "a CUDA kernel inside one of torch's operators",
    r"(lib(?:c10_cuda|torch_cuda|cuda|cudart|cublas|cudnn|nccl|nvrtc)\w*\.so[.\d]*): cannot open": (
        "an extension that is linked against {}"
    ),
    r"undefined symbol: \w*(?:3c104cuda|2at4cuda)": "an extension that is linked against CUDA",
    r"module 'torch\._C' has no attribute '(_(?:cuda|cudnn|nccl)\w+)'": "torch._C.{}",
    r"fatal error: (cu\w+\.h): No such file": "an extension that includes {}",
    r"Tried to instantiate dummy base class (_\w+)": "torch._C.{}",
    r"NVML Shared Library Not Found|NVMLError_LibraryNotFound": "NVML",
    r"No such file or directory: 'nvidia-smi'": "nvidia-smi",
    rf"{FOREIGN_TORCH}: (.+)": "a second torch, in {}",
}


class MissingKernel(RuntimeError):
    """Raised in place of running code that was written for a real GPU."""

    def __init__(self, what: str) -> None:
        super().__init__(what if what.startswith(_CANNOT_RUN) else f"{_CANNOT_RUN} {what}.")


def unmet_need(error: str) -> str | None:
    """Why this error says nothing about the program, if the emulator is what caused it."""
    if "No module named 'triton'" in error:
        return (
            "it needs Triton, which only a CUDA build of torch brings along. With the package "
            "triton installed it can be imported, though none of its kernels can run"
        )
    for pattern, wording in _NEEDS.items():
        if found := re.search(pattern, error, re.MULTILINE):
            return f"it needs {wording.format(*found.groups())}, which the emulated GPU cannot run"
    return None


_noted: set[tuple[str, str]] = set()


def note_stand_in(name: str) -> None:
    path = os.environ.get(STAND_INS)
    if path and (path, name) not in _noted:
        _noted.add((path, name))
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{name}\n")


def stand_ins_noted(path: Path) -> list[str]:
    if not path.exists():
        return []
    return sorted(set(path.read_text(encoding="utf-8").split()))
