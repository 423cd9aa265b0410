"""The emulated GPU: `cuda` tensors in the host's memory, and NCCL over gloo.

It is added to a CPU build of torch. To the dispatcher, autograd and autocast the tensors are
CUDA's, so a program takes the path that it would on a GPU. Every operator runs the CPU's kernel.

    native/         The device, its one kernel for all operators, and the backend. In C++.
    library.py      Loads that, once `environments/emulator.py` has compiled it.
    bindings.py     What a CUDA build adds to `torch._C`, so that `torch.cuda` runs unchanged.
    tensors.py      CUDA's storages, and types such as `torch.cuda.FloatTensor`.
    copies.py       Scatter and gather within a process, for `nn.DataParallel`.
    nccl.py         `ProcessGroupNCCL`.
    kernels/        torch's operators that only CUDA has.
    custom.py       Other people's GPU code, which cannot run: extensions, Triton, Inductor.
    stand_ins/      The few custom kernels whose mathematics is standard.
    limits.py       How a rank tells the controller about both. It alone needs no torch.

This module is a start-up hook. It imports nothing of torch, and each part is added as the module
that it completes is imported.
"""

import importlib
import os
import sys
from functools import partial
from typing import Any

from shardcase.worker.startup import after_import, reach_children

CUDA_VERSION = "12.8"
"""What it claims to be. Libraries of many years know this release."""

# After the first module is imported, the function of the second is called.
_STEPS = [
    ("torch._C", "bindings", "add"),
    ("torch.cuda", "bindings", "answer_for_nvml"),
    ("torch.distributed.constants", "nccl", "add"),
    ("torch", "tensors", "add"),
    ("torch", "copies", "add"),
    ("torch", "kernels", "register"),
    ("torch", "custom", "watch"),
]


def before_torch(options: dict[str, Any]) -> None:
    """`folder` holds the compiled library. `cpu_build` holds a torch to use in place of ours."""
    from shardcase.emulation import library

    reach_children()
    if options["cpu_build"]:
        sys.meta_path.insert(0, library.CpuBuild(options["cpu_build"]))
    # Libraries ask this toolkit for its version. The machine's own, if it has one, is of no use.
    os.environ["CUDA_HOME"] = options["folder"]
    # torch would otherwise replace some of its operators with Triton's.
    os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"
    # This is among the first modules that torch imports, well before its own C++.
    after_import("torch.version", partial(library.load, options["folder"], CUDA_VERSION))
    for trigger, module, function in _STEPS:
        after_import(trigger, partial(_call, module, function))


def _call(module: str, function: str) -> None:
    getattr(importlib.import_module(f"{__name__}.{module}"), function)()
