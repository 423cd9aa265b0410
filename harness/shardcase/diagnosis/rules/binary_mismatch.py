"""Compiled code does not fit the installed torch, CUDA libraries, driver or system."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 102

_REBUILD = (
    "Reinstall that package for this torch and CUDA: take the matching wheel, or build it with "
    "`pip install --no-build-isolation --no-cache-dir`. If it is torch's own library, take other "
    "CUDA and NCCL installations off LD_LIBRARY_PATH."
)
_SIGNS = (
    Sign(
        r"(?P<file>[\w.+-]+\.so[\d.]*): undefined symbol",
        "{file} was built against another release of a library that it links to.",
        _REBUILD,
        Weight.CERTAIN,
    ),
    Sign(
        r"version mismatch! DeepSpeed ops were compiled",
        "DeepSpeed's extensions were built for another torch or CUDA.",
        "Reinstall DeepSpeed in this environment.",
        Weight.CERTAIN,
    ),
    Sign(
        r"operator torchvision::nms does not exist"
        r"|compiled with different CUDA (?:major )?versions",
        "torchvision or torchaudio was built for another torch.",
        "Install torch, torchvision and torchaudio together, from one index.",
        Weight.CERTAIN,
    ),
    Sign(
        r"version [`'](?P<name>(?:GLIBCXX|GLIBC|CXXABI)_[\d.]+)' not found",
        "A compiled package needs {name}, which the loaded C or C++ library lacks.",
        "Use a newer libstdc++ (conda brings its own) or system, or build the package here.",
        Weight.CERTAIN,
    ),
    Sign(
        r"(?P<file>lib[\w+-]+\.so[\d.]*): cannot open shared object",
        "The shared library {file} is not on the loader's path.",
        "Install it and put its folder on LD_LIBRARY_PATH, or reinstall the importing package for "
        "the CUDA release that is here.",
    ),
    Sign(
        r"driver on your system is too old|driver version is insufficient|unsupported toolchain"
        r"|unsupported display driver / cuda driver|forward compatibility was attempted",
        "The NVIDIA driver does not fit the CUDA release that the code was built with.",
        "Upgrade the driver, or install builds for the CUDA release that nvidia-smi shows.",
        Weight.CERTAIN,
    ),
    Sign(
        r"no kernel image is available for execution",
        "torch or an extension was not compiled for this GPU's architecture.",
        "Install a build that has it (see torch.cuda.get_arch_list()), or rebuild the extension "
        "with TORCH_CUDA_ARCH_LIST set.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Torch not compiled with CUDA enabled|has no attribute '_cuda_setDevice'",
        "This is a CPU build of torch.",
        "Install a CUDA build, or keep the job on the CPU.",
        Weight.CERTAIN,
    ),
    Sign(
        r"CUDA Setup failed despite",
        "bitsandbytes found no binary or CUDA runtime that fits this machine.",
        "Upgrade bitsandbytes, and see what `python -m bitsandbytes` reports.",
    ),
    Sign(
        r"DLL load failed while importing (?P<name>\w+)",
        "{name} was built against libraries that are not here.",
        _REBUILD,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
