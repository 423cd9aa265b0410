"""Which build of torch to install, and whether an installed one can use this machine's GPUs."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardcase.environments import indexes, installer
from shardcase.launch.gpus import Driver
from shardcase.worker.cuda_driver import driver_version

_CUDA_PACKAGE = re.compile(r"cuda-(bindings|pathfinder|toolkit)|nvidia-(?!ml-py).*")


def is_cuda_package(name: str) -> bool:
    """Whether only a CUDA build of torch needs it. Each build needs its own release of these."""
    return bool(_CUDA_PACKAGE.fullmatch(name))


def is_torchs(name: str) -> bool:
    """Whether it is built for one build of torch."""
    return name == "torch" or name.endswith("triton") or is_cuda_package(name)


def choice() -> list[str]:
    """What decides the build, unless the user's indexes do. Machines that differ share none."""
    if named := os.environ.get("UV_TORCH_BACKEND"):
        return [named]
    if indexes.names_an_index():
        return []
    return ["auto", (driver_version() or "no driver").partition(".")[0]]


def arguments(torch: str | None, python: str) -> list[str]:
    """For `uv pip`, to get the build that fits this machine from PyTorch's own index."""
    if not torch:
        return []
    backend = next(iter(choice()), None)
    if backend == "auto":
        backend = _offered(torch, python)
    return [f"--torch-backend={backend}"] if backend else []


@functools.cache
def _offered(torch: str, python: str) -> str | None:
    """Settled before the install, in which `auto` would meet any conflict with the CPU build."""
    answer = installer.ask(torch, "--python-version", python, "--torch-backend=auto").stdout
    build = re.search(r"\+(cpu|cu\d+)$", answer, re.MULTILINE)
    return build[1] if build else None


@dataclass(frozen=True)
class TorchBuild:
    """Empty on a machine without a driver, where torch is not imported to ask."""

    cuda: str | None = None
    sees_gpu: bool = False
    architectures: list[str] = field(default_factory=list)
    nccl: str | None = None
    nvcc: bool = False

    def why_no_gpu(self, driver: Driver) -> str | None:
        """Completes "torch ..." where the driver has GPUs."""
        if not self.cuda:
            return "is a CPU build"
        if _numbers(self.cuda)[0] > _numbers(driver.cuda or self.cuda)[0]:
            return (
                f"is built for CUDA {self.cuda}, and driver {driver.version} is too old for that: "
                f"it runs CUDA {driver.cuda} at most. Upgrade the driver, or install another build"
            )
        if not self.sees_gpu:
            return "sees no GPU, although the driver does"
        for gpu in driver.gpus:
            if gpu.capability and not _has_kernels(self.architectures, _numbers(gpu.capability)):
                return (
                    f"has kernels for {', '.join(self.architectures)}, and {gpu.name} has compute "
                    f"capability {gpu.capability}. Install another build"
                )
        return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _has_kernels(architectures: Sequence[str], capability: tuple[int, ...]) -> bool:
    """Machine code runs on later GPUs of its generation, and PTX on all later ones."""
    built = [m for name in architectures if (m := re.match(r"(sm|compute)_(\d+)(\d)", name))]
    return not built or any(
        (int(m[2]), int(m[3])) <= capability and (m[1] == "compute" or int(m[2]) == capability[0])
        for m in built
    )
