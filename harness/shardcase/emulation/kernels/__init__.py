"""torch's operators that only CUDA has, written with those that the CPU has too.

torch itself chooses them for a CUDA tensor. Each gives what the CPU's way to the same result gives,
which tests/emulation/test_training.py checks.
"""

from collections.abc import Callable

import torch

from shardcase.emulation.kernels import attention, normalisation, products, recurrent

_library = torch.library.Library("aten", "IMPL")
# Each asks whether a faster way is open. It is not, and torch then takes the plain one.
_QUESTIONS = (
    "_use_cudnn_ctc_loss",
    "_use_cudnn_ctc_loss.Tensor",
    "_use_miopen_ctc_loss",
    "_use_miopen_ctc_loss.Tensor",
    "_nested_tensor_from_mask_left_aligned",
)


def register() -> None:
    kernels: dict[str, Callable[..., object]] = dict.fromkeys(_QUESTIONS, lambda *_: False)
    for module in (attention, normalisation, products, recurrent):
        kernels |= module.KERNELS
    for name, kernel in kernels.items():
        operator, _, overload = name.partition(".")
        # An older torch lacks some.
        if hasattr(getattr(torch.ops.aten, operator, None), overload or "default"):
            _library.impl(name, kernel, "CUDA")
