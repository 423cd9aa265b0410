"""Custom kernels whose mathematics is standard, written with torch's operators.

A stand-in is a shim: each call of one is noted, and the result lists it. Any other kernel of the
same library raises `MissingKernel`.
"""

import sys
from types import ModuleType

from shardcase.emulation.stand_ins import flash_attention, fused_adam
from shardcase.emulation.stand_ins.unbuilt import Unbuilt


def watch() -> None:
    sys.meta_path.insert(0, flash_attention.Finder())


def extension(name: str) -> ModuleType:
    """What a library gets when it compiles this CUDA extension."""
    module = Unbuilt(name)
    if name == "fused_adam":
        vars(module)["multi_tensor_adam"] = fused_adam.multi_tensor_adam
    return module
