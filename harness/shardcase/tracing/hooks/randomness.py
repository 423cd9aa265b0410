"""Random numbers: dropout, the draws that initialise weights, and the noise of a twin."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol
from unittest.mock import patch

import torch
from torch import Tensor

from shardcase.tracing import tensors

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
_DRAWS = ("rand", "randn", "rand_like", "randn_like", "normal")
_PATTERN = 65_521


class Listener(Protocol):
    def dropout_applied(self, values: Tensor, rate: float) -> None: ...


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def random_state() -> int:
    """A checksum of the default generators."""
    state = tensors.checksum(torch.default_generator.get_state())
    if torch.cuda.is_initialized():
        state = tensors.checksum(torch.cuda.get_rng_state(), state)
    return state


def install_dropout(stack: ExitStack, listener: Listener | None, *, enabled: bool) -> None:
    """Tell the listener of each mask, and give it a rate of 0 unless dropout is `enabled`."""
    functional = torch.nn.functional
    places = [(functional, name, 1, "p") for name in _DROPOUTS]
    places.append((torch, "dropout", 1, "p"))
    places.append((functional, "scaled_dot_product_attention", 4, "dropout_p"))
    for home, name, position, keyword in places:
        wrapped = _watch_dropout(getattr(home, name), position, keyword, listener, enabled)
        stack.enter_context(patch.object(home, name, wrapped))


def _watch_dropout(
    original: Callable[..., Any],
    position: int,
    keyword: str,
    listener: Listener | None,
    enabled: bool,
) -> Callable[..., Any]:
    """`position` and `keyword` say where the function takes its rate."""
    is_attention = keyword == "dropout_p"

    def drop(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            rate = args[position]
        else:
            rate = kwargs.get(keyword, 0 if is_attention else 0.5)
        training = kwargs.get("training", kwargs.get("train", True))
        if len(args) > 2 and not is_attention:
            training = args[2]
        if not (rate and training):
            return original(*args, **kwargs)
        if listener is not None:
            listener.dropout_applied([*args, *kwargs.values()][0], float(rate))
        if not enabled and len(args) > position:
            args = (*args[:position], 0.0, *args[position + 1 :])
        elif not enabled:
            kwargs[keyword] = 0.0
        return original(*args, **kwargs)

    return _standing_in(drop, original)


def install_redrawing(stack: ExitStack) -> None:
    """Make every draw twice. What is random then changes, whichever generator it comes from."""

    def twice(original: Callable[..., Any]) -> Callable[..., Any]:
        def draw(*args: Any, **kwargs: Any) -> Any:
            original(*args, **kwargs)
            return original(*args, **kwargs)

        return _standing_in(draw, original)

    for name in _DRAWS:
        stack.enter_context(patch.object(torch, name, twice(getattr(torch, name))))
    for name in ("normal_", "uniform_"):
        stack.enter_context(patch.object(Tensor, name, twice(getattr(Tensor, name))))


def _standing_in(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    functools.update_wrapper(wrapper, original)
    # TorchScript would otherwise compile the wrapper, and refuse it.
    vars(wrapper)["__prepare_scriptable__"] = lambda: original
    return wrapper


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
    typical = magnitude
    if by_row and values.ndim:
        # On the CPU, since CUDA has no deterministic median along a dimension.
        typical = magnitude.cpu().median(-1, keepdim=True).values.to(values.device)
    pattern = _pattern().to(values.device).roll(salt % _PATTERN)
    pattern = pattern.repeat(-(-values.numel() // _PATTERN))[: values.numel()].view(values.shape)
    return torch.maximum(magnitude, typical).mul_(pattern).mul_(magnitude > 0).mul_(size)
