"""What an interpreter has, as JSON on the last line of stdout."""

import ctypes
import importlib.metadata
import json
import os
import platform
import re
import shutil
from pathlib import Path

from shardcase.worker.channel import Message


def driver_version() -> str | None:
    """The NVIDIA driver's version, or None without one. Costs no import of torch."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    try:
        found = re.search(r"\d+\.\d+(\.\d+)?", Path("/proc/driver/nvidia/version").read_text())
    except OSError:
        found = None
    return found[0] if found else "unknown"


def _free_memory(index: int) -> int:
    import torch

    try:
        return int(torch.cuda.mem_get_info(index)[0])
    except RuntimeError:  # too full for even a context, or held exclusively
        return 0


def _cuda() -> Message | None:
    driver = driver_version()
    if driver is None:
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    from torch.utils.cpp_extension import CUDA_HOME

    gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    has_nccl = torch.distributed.is_nccl_available()
    return {
        "driver": driver,
        "cuda": torch.version.cuda,
        "nccl": ".".join(map(str, torch.cuda.nccl.version())) if has_nccl else None,
        "nvcc": bool(CUDA_HOME and shutil.which("nvcc", path=os.path.join(CUDA_HOME, "bin"))),
        "gpus": [
            {"name": gpu.name, "memory": gpu.total_memory, "free_memory": _free_memory(index)}
            for index, gpu in enumerate(gpus)
        ],
    }


def main() -> None:
    packages: dict[str, str] = {}
    for found in importlib.metadata.distributions():
        metadata = found.metadata
        if metadata and "Name" in metadata:
            packages.setdefault(
                re.sub(r"[-_.]+", "-", metadata["Name"]).lower(), metadata["Version"]
            )
    cuda = _cuda() if "torch" in packages else None
    print(
        "\n" + json.dumps({"python": platform.python_version(), "packages": packages, "cuda": cuda})
    )
