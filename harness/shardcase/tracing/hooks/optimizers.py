"""Catching each optimizer step at the moment when its gradients are final."""

import contextlib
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
from torch.overrides import TorchFunctionMode

from shardcase.tracing import tensors
from shardcase.tracing.trace import OVERFLOW, Settings

_SETTINGS = (
    *("lr", "weight_decay", "decoupled_weight_decay", "maximize"),
    *("betas", "eps", "amsgrad", "bias_correction"),
    *("momentum", "dampening", "nesterov"),
    *("alpha", "centered", "rho", "lr_decay", "ns_steps"),
)
"""The keys of a parameter group that change an update. Libraries add many that do not."""
_IN_THE_WEIGHTS_TYPE = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)


class Listener(Protocol):
    def grouped(self, parameters: list[Tensor]) -> None: ...
    def clipped(self, coefficient: float, limit: float) -> None: ...
    def loading(self) -> None: ...
    def before_update(self, optimizer: Optimizer) -> None: ...
    def after_update(self, *, communicated: bool, spacing: float) -> None: ...


def install(stack: ExitStack, listener: Listener, *, compiled: bool) -> None:
    """Wrap `step` itself: torch's global hooks run before a closure, and before the user's."""
    prepare, add_group = Optimizer._patch_step_function, Optimizer.add_param_group
    watched: set[type] = set()
    busy: list[Optimizer] = []

    def patch_step(optimizer: Optimizer) -> None:
        for kind in type(optimizer).__mro__:
            if "step" in vars(kind) and kind is not Optimizer and kind not in watched:
                watched.add(kind)
                step = _watch(vars(kind)["step"], listener, busy)
                if compiled:
                    step = torch.compiler.disable(step)
                kind.step = step  # type: ignore[attr-defined]
        prepare(optimizer)

    def add_param_group(optimizer: Optimizer, group: dict[str, Any]) -> None:
        add_group(optimizer, group)
        listener.grouped(list(group["params"]))

    stack.enter_context(patch.object(Optimizer, "_patch_step_function", patch_step))
    stack.enter_context(patch.object(Optimizer, "add_param_group", add_param_group))
    for owner in (Optimizer, torch.nn.Module):
        load = _watch_loading(owner.load_state_dict, listener)
        stack.enter_context(patch.object(owner, "load_state_dict", load))
    for home in (torch.nn.utils, torch.nn.utils.clip_grad):
        for name in ("clip_grad_norm_", "clip_grads_with_norm_"):
            if hasattr(home, name) and not compiled:
                clip = _watch_clipping(getattr(home, name), listener)
                stack.enter_context(patch.object(home, name, clip))


def _watch(step: Callable[..., Any], listener: Listener, busy: list[Optimizer]) -> Any:
    """Only the innermost optimizer is watched: one around it may still change the gradients."""
    names = getattr(getattr(inspect.unwrap(step), "__code__", None), "co_names", ())

    @functools.wraps(step)
    def watched(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        delegates = ("super" in names and "step" in names) or _holds_optimizers(optimizer)
        # A fused optimizer is called even when the loss scale has overflowed, and does nothing.
        overflowed = getattr(optimizer, "found_inf", None)
        if delegates or busy or (overflowed is not None and bool(overflowed)):
            return step(optimizer, *args, **kwargs)
        began: list[int] = []

        def begin() -> None:
            if not began:
                listener.before_update(optimizer)
                began.append(_collectives())

        closure = next(iter(args), kwargs.get("closure"))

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
        precision = _Precision()
        with contextlib.ExitStack() as stack:
            busy.append(optimizer)
            stack.callback(busy.pop)
            if type(optimizer) not in _IN_THE_WEIGHTS_TYPE:
                stack.enter_context(precision)
            result = step(optimizer, *args, **kwargs)
        if began:
            communicated = _collectives() != began[0]
            listener.after_update(communicated=communicated, spacing=precision.spacing)
        return result

    return watched


class _Precision(TorchFunctionMode):
    """Notes the coarsest type in which matrices are multiplied. Muon does that in bfloat16."""

    spacing = 0.0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        multiplies = name.endswith(("mm", "matmul", "matmul__")) and not torch.is_grad_enabled()
        if multiplies and isinstance(result, Tensor):
            self.spacing = max(self.spacing, tensors.spacing(result.dtype))
        return result


def _holds_optimizers(optimizer: Optimizer) -> bool:
    """Whether it only wraps others, which it may keep in a list or a dict."""
    for value in vars(optimizer).values():
        members = [value]
        if isinstance(value, dict):
            members = list(value.values())
        elif isinstance(value, list | tuple):
            members = list(value)
        if any(isinstance(member, Optimizer) and member is not optimizer for member in members):
            return True
    return False


def _collectives() -> int:
    """How many this rank has begun, in all its process groups."""
    if not dist.is_initialized():
        return 0
    total = 0
    for group in list(dist.distributed_c10d._world.pg_map):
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
    def clipping(parameters: Any, max_norm: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(parameters, Tensor):
            parameters = [parameters]
        parameters = list(parameters)
        gradients = (p.grad for p in parameters if p.grad is not None)
        sizes = ((g, tensors.square(tensors.flat(g))) for g in gradients)
        sample, before = next((pair for pair in sizes if pair[1] > 0), (None, 0.0))
        norm = clip(parameters, max_norm, *args, **kwargs)
        if sample is not None:
            after = tensors.square(tensors.flat(sample))
            listener.clipped((after / before) ** 0.5, min(_plain(max_norm), OVERFLOW))
        return norm

    return clipping


@contextlib.contextmanager
def with_rates(optimizer: Optimizer, factor: float) -> Iterator[None]:
    """Multiply its learning rates, and then put them back, since a schedule may build on them."""
    rates = [(group, group["lr"]) for group in optimizer.param_groups if "lr" in group]
    for group, rate in rates:
        group["lr"] = rate * factor
    yield
    for group, rate in rates:
        group["lr"] = rate


def gradient_attribute(tensor: Tensor) -> str:
    """Megatron's precision-aware optimizer keeps a gradient of another type beside `grad`."""
    if getattr(tensor, "decoupled_grad", None) is not None:
        return "decoupled_grad"
    return "grad"


def stepped(optimizer: Optimizer) -> Iterator[tuple[Tensor, Settings]]:
    """Each tensor that this step will update, and the settings that it is updated with."""
    for group in optimizer.param_groups:
        values = {key: _plain(group[key]) for key in _SETTINGS if _is_numeric(group.get(key))}
        for tensor in group["params"]:
            if getattr(tensor, gradient_attribute(tensor)) is None:
                continue
            _settle(tensor)
            if not tensors.local(tensor).numel():
                continue
            state = optimizer.state.get(tensor, {})
            taken = _plain(state.get("step", group.get("step")) or 0)
            dtype = tensors.dtype_name(_master(tensor, state).dtype)
            yield tensor, Settings(values, taken, _remembers(state), dtype)


def _master(tensor: Tensor, state: dict[str, Any]) -> Tensor:
    """An optimizer may keep the master copy in its state, as Transformer Engine's does."""
    for key, value in state.items():
        if "master" in str(key) and isinstance(value, Tensor) and value.is_floating_point():
            return value
    return tensor


def _settle(tensor: Any) -> None:
    """A DTensor's gradient may be a pending sum, which the optimizer's first operation takes."""
    if tensors.is_distributed(tensor.grad) and tensor.grad.placements != tensor.placements:
        tensor.grad = tensor.grad.redistribute(placements=tensor.placements)


def _remembers(state: dict[str, Any]) -> bool:
    for key, value in state.items():
        if key != "step" and isinstance(value, Tensor) and tensors.readable(value):
            moment = tensors.local(value)
            if moment.reshape(-1)[:64].any() or moment.any():
                return True
    return False


def _is_numeric(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(isinstance(item, int | float | Tensor) for item in value)
    return isinstance(value, int | float | Tensor)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, bool):
        return value
    if isinstance(value, Tensor):
        return float(tensors.local(value))
    return float(value)


def loss_scale(optimizer: Optimizer) -> float:
    """What the gradients are still multiplied by. A fused optimizer divides by it itself."""
    scale = getattr(optimizer, "grad_scale", None)
    if isinstance(scale, Tensor):
        return float(scale)
    return 1.0
