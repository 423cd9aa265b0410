"""Catching each optimizer step at the moment when its gradients are final."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Protocol
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer

from shardcase.tracing import tensors
from shardcase.tracing.records import Record

_SETTINGS = ("lr", "weight_decay", "betas", "eps", "momentum", "amsgrad", "nesterov", "maximize")


class Listener(Protocol):
    def grouped(self, parameters: list[Tensor]) -> None: ...
    def clipped(self, coefficient: float) -> None: ...
    def loading(self) -> None: ...
    def before_update(self, optimizer: Optimizer) -> None: ...
    def after_update(self, *, communicated: bool) -> None: ...


def install(stack: ExitStack, listener: Listener) -> None:
    """Wrap `step` itself: torch's global hooks run before a closure, and before the user's."""
    prepare, add_group = Optimizer._patch_step_function, Optimizer.add_param_group
    watched: set[type] = set()
    busy: list[Optimizer] = []

    def patch_step(optimizer: Optimizer) -> None:
        for kind in type(optimizer).__mro__:
            if "step" in vars(kind) and kind is not Optimizer and kind not in watched:
                watched.add(kind)
                kind.step = _watch(vars(kind)["step"], listener, busy)  # type: ignore[attr-defined]
        prepare(optimizer)

    def add_param_group(optimizer: Optimizer, group: dict[str, Any]) -> None:
        add_group(optimizer, group)
        listener.grouped(list(group["params"]))

    stack.enter_context(patch.object(Optimizer, "_patch_step_function", patch_step))
    stack.enter_context(patch.object(Optimizer, "add_param_group", add_param_group))
    for owner in (Optimizer, torch.nn.Module):
        load = _watch_loading(owner.load_state_dict, listener)
        stack.enter_context(patch.object(owner, "load_state_dict", load))
    clip = _watch_clipping(torch.nn.utils.clip_grad_norm_, listener)
    for home in (torch.nn.utils, torch.nn.utils.clip_grad):
        stack.enter_context(patch.object(home, "clip_grad_norm_", clip))


def _watch(step: Callable[..., Any], listener: Listener, busy: list[Optimizer]) -> Any:
    names = getattr(getattr(inspect.unwrap(step), "__code__", None), "co_names", ())

    @functools.wraps(step)
    def watched(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        inner = any(isinstance(value, Optimizer) for value in vars(optimizer).values())
        delegates = ("super" in names and "step" in names) or inner
        # A fused optimizer is called even when the loss scale has overflowed, and does nothing.
        overflowed = getattr(optimizer, "found_inf", None)
        if delegates or busy or (overflowed is not None and bool(overflowed)):
            return step(optimizer, *args, **kwargs)
        began: list[int] = []

        def begin() -> None:
            if not began:
                listener.before_update(optimizer)
                began.append(_collectives())

        closure = args[0] if args else kwargs.get("closure")

        def evaluate() -> Any:
            loss = closure()  # type: ignore[misc]
            begin()
            return loss

        if not callable(closure):
            begin()
        elif args:
            args = (evaluate, *args[1:])
        else:
            kwargs["closure"] = evaluate
        busy.append(optimizer)
        try:
            result = step(optimizer, *args, **kwargs)
        finally:
            busy.pop()
        if began:
            listener.after_update(communicated=_collectives() != began[0])
        return result

    return watched


def _collectives() -> int:
    """How many this rank has begun, in all its process groups."""
    total = 0
    for group in list(dist.distributed_c10d._world.pg_map) if dist.is_initialized() else []:
        try:
            total += group._get_sequence_number_for_group()  # type: ignore[attr-defined]
        except RuntimeError:  # not every backend counts
            continue
    return total


def _watch_loading(load: Callable[..., Any], listener: Listener) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_state_dict(*args: Any, **kwargs: Any) -> Any:
        listener.loading()
        return load(*args, **kwargs)

    return load_state_dict


def _watch_clipping(clip: Callable[..., Any], listener: Listener) -> Callable[..., Any]:
    """Clipping hides a wrongly scaled gradient for as long as both sides are clipped."""

    @functools.wraps(clip)
    def clip_grad_norm_(parameters: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        gradients = (p.grad for p in parameters if p.grad is not None)
        sizes = ((g, tensors.square(tensors.flat(g))) for g in gradients)
        probe, before = next((pair for pair in sizes if pair[1] > 0), (None, 0.0))
        norm = clip(parameters, *args, **kwargs)
        if probe is not None:
            listener.clipped((tensors.square(tensors.flat(probe)) / before) ** 0.5)
        return norm

    return clip_grad_norm_


def stepped(optimizer: Optimizer) -> Iterator[tuple[Tensor, Record]]:
    """Each tensor that this step will update, and the settings that it is updated with."""
    for group in optimizer.param_groups:
        settings = {key: _plain(group[key]) for key in _SETTINGS if group.get(key) is not None}
        for tensor in group["params"]:
            if tensor.grad is None:
                continue
            _settle(tensor)
            if tensors.local(tensor).numel():
                state = optimizer.state.get(tensor, {})
                taken = state.get("step", group.get("step", 0))
                yield tensor, {**settings, "step": _plain(taken), "state": _remembers(state)}


def _settle(tensor: Any) -> None:
    """A DTensor's gradient may be a pending sum, which the optimizer's first operation takes."""
    if tensors.is_distributed(tensor.grad) and tensor.grad.placements != tensor.placements:
        tensor.grad = tensor.grad.redistribute(placements=tensor.placements)


def _remembers(state: dict[str, Any]) -> bool:
    moments = (v for key, v in state.items() if isinstance(v, Tensor) and key != "step")
    locals_ = [tensors.local(moment) for moment in moments if tensors.readable(moment)]
    return any(bool(m.reshape(-1)[:64].any() or m.any()) for m in locals_)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    return float(tensors.local(value) if torch.is_tensor(value) else value)


def loss_scale(optimizer: Optimizer) -> float:
    """What the gradients are still multiplied by. A fused optimizer divides by it itself."""
    scale = getattr(optimizer, "grad_scale", None)
    return float(scale) if isinstance(scale, Tensor) else 1.0
