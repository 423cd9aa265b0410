"""Dropout, which two layouts rightly draw differently, and the noise that a twin is given."""

import functools
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from shardcase.tracing import tensors

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
_PATTERN = 65_521


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def random_state() -> int:
    """A checksum of the default generators."""
    state = tensors.checksum(torch.default_generator.get_state())
    if torch.cuda.is_initialized():
        state = tensors.checksum(torch.cuda.get_rng_state(), state)
    return state


class Dropout:
    """Notes the shape and the random state of each mask in a step, or turns dropout off."""

    def __init__(self, *, enabled: bool, place: Callable[[], str]) -> None:
        self._enabled, self._place = enabled, place
        self._reset()

    def _reset(self) -> None:
        self._shapes = 0
        self._states: list[int] = []
        self._redrawn: list[str] = []

    def take(self) -> dict[str, Any] | None:
        """What happened since the last call. `redrawn` has where a recomputation drew anew."""
        record = {"shapes": self._shapes, "state": self._states[:1], "redrawn": self._redrawn}
        self._reset()
        return record if record["state"] else None

    def install(self, stack: ExitStack) -> None:
        functional = torch.nn.functional
        for name in _DROPOUTS:
            stack.enter_context(
                patch.object(functional, name, self._wrap(functional, name, 1, "p"))
            )
        stack.enter_context(patch.object(torch, "dropout", self._wrap(torch, "dropout", 1, "p")))
        name = "scaled_dot_product_attention"
        stack.enter_context(
            patch.object(functional, name, self._wrap(functional, name, 4, "dropout_p"))
        )

    def _wrap(self, home: object, name: str, position: int, keyword: str) -> Callable[..., Any]:
        original = getattr(home, name)

        @functools.wraps(original)
        def drop(*args: Any, **kwargs: Any) -> Any:
            given = len(args) > position
            rate = args[position] if given else kwargs.get(keyword, 0.5 if keyword == "p" else 0)
            training = args[2] if keyword == "p" and len(args) > 2 else kwargs.get("training", True)
            if rate and training and self._enabled:
                self._note(args[0] if args else next(iter(kwargs.values())))
            elif rate and training and given:
                args = (*args[:position], 0.0, *args[position + 1 :])
            elif rate and training:
                kwargs[keyword] = 0.0
            return original(*args, **kwargs)

        # TorchScript would otherwise compile the wrapper, and refuse it.
        vars(drop)["__prepare_scriptable__"] = lambda: original
        return drop

    def _note(self, values: Tensor) -> None:
        state = random_state()
        if not in_backward():
            self._shapes = zlib.crc32(str(getattr(values, "shape", "")).encode(), self._shapes)
            self._states.append(state)
        elif state not in self._states and self._place() not in self._redrawn:
            self._redrawn.append(self._place())


@functools.cache
def _pattern() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.rand(_PATTERN, generator=generator, device="cpu", dtype=torch.float32) * 2 - 1


def noise(values: Tensor, size: float, salt: int = 0, *, by_row: bool = True) -> Tensor:
    """Up to `size` of each value or of its row, whichever is larger. Zeros stay zero.

    It depends on position alone, so that replicas and recomputations get the same. The row's scale
    is that of the terms of a sum, whose rounding can carry a small result across a ReLU's kink.
    """
    magnitude = values.float().abs().nan_to_num(0, 0, 0)
    typical = magnitude.median(-1, keepdim=True).values if by_row and values.ndim else magnitude
    pattern = _pattern().to(values.device).roll(salt % _PATTERN)
    pattern = pattern.repeat(-(-values.numel() // _PATTERN))[: values.numel()].view(values.shape)
    return torch.maximum(magnitude, typical).mul_(pattern).mul_(magnitude > 0).mul_(size)
