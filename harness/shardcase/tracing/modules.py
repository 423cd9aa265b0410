"""Catching each module's call: the weights that it used, what it read and what it returned."""

import inspect
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol
from unittest.mock import patch

import torch
from torch import Tensor, nn

from shardcase.tracing import names, randomness, tensors
from shardcase.tracing.records import MAX_PARAMETERS, ModelTooLarge, Record

_STEP_BYTES = 128 << 20
_TRACE_BYTES = 2 << 30


class Listener(Protocol):
    def guarded(self) -> AbstractContextManager[None]: ...
    def before_forward(self, module: nn.Module) -> None: ...
    def saw(self, name: str, weight: Tensor, *, called: bool) -> None: ...


class Modules:
    """`jitter` moves each innermost module's output by so many roundings, of at least `spacing`."""

    def __init__(
        self, listener: Listener, file: tensors.TensorFile, jitter: float, spacing: float
    ) -> None:
        self.names = names.Names()
        self.spacing = 0.0
        """The coarsest precision that any module has computed in."""
        self._listener, self._file = listener, file
        self._jitter, self._least_spacing = jitter, spacing
        self._stack: list[str] = []
        self._training = False
        self._reset()

    def _reset(self) -> None:
        self._calls: list[Record] = []
        self._called: set[int] = set()
        self._kept: dict[int, tuple[weakref.ref[Tensor], int, Record]] = {}
        self._sums: dict[str, list[float]] = {}
        self._began = self._file.size
        self._summary: Record = {"passes": 0, "data": 0, "draws": [], "recomputed": []}

    def take(self) -> Record:
        """The forward passes since the last call."""
        record = {**self._summary, "calls": self._calls}
        self._reset()
        return record

    @property
    def passes(self) -> int:
        return int(self._summary["passes"])

    def current(self) -> str:
        return self._stack[-1] if self._stack else ""

    def install(self, stack: ExitStack) -> None:
        original = nn.Module._call_impl

        def _call_impl(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return self._call(original, module, args, kwargs)

        # Outputs are read after the module's own hooks, which may reduce them. Weights are read
        # before those, which may free them.
        stack.enter_context(patch.object(nn.Module, "_call_impl", _call_impl))
        stack.enter_context(nn.modules.module.register_module_forward_hook(self._read_weights))
        stack.enter_context(_refuse_large_models())

    def _call(self, call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        again = randomness.in_backward()
        outermost = not self._stack and not again
        if outermost:
            # TensorBoard's add_graph traces the model, and shapes are then tensors.
            self._training = torch.is_grad_enabled() and not torch._C._is_tracing()
        with self._listener.guarded():
            name = self.names.of(module) if self._training else None
            if name is not None and outermost:
                self._listener.before_forward(module)
                self._summary["passes"] += 1
            if name is not None and not again:
                inputs, state = self._inputs(module, args, kwargs), randomness.random_state()
                self._summary.setdefault("random", state)
        if name is None and (self._training or not outermost):
            return call(module, *args, **kwargs)
        self._stack.append(name or "")
        try:
            result = call(module, *args, **kwargs)
        finally:
            self._stack.pop()
        if name is None:
            return result
        if self._jitter and isinstance(result, Tensor) and not names.children(module):
            result = self._moved(result, name)
        with self._listener.guarded():
            output = next((t for _, t in _tensors(result, "") if t.is_floating_point()), None)
            if output is not None:
                self._check_recomputation(name, output, again)
                self.spacing = max(self.spacing, tensors.working_spacing(output))
            if not again:
                kept = None if output is None else self._keep(output)
                self._calls.append({"name": name, "inputs": inputs, "output": kept})
                self._calls[-1]["outermost"] = outermost
                if not self._summary["draws"] and randomness.random_state() != state:
                    self._summary["draws"] = [name]
        return result

    def _inputs(self, module: nn.Module, args: Any, kwargs: Any) -> dict[str, Record]:
        if self._stack:
            first = next(_tensors((args, kwargs), ""), None)
            kept = first and self._keep(first[1])
            return {"first": kept} if kept else {}
        inputs = {}
        named = {**dict(zip(_argument_names(module, len(args)), args, strict=False)), **kwargs}
        for key, tensor in _tensors(named, ""):
            if not tensor.requires_grad:
                self._summary["data"] = tensors.checksum(
                    tensors.flat(tensor), self._summary["data"]
                )
            if kept := self._keep(tensor, always=not tensor.requires_grad):
                inputs[key] = kept
        return inputs

    def _keep(self, tensor: Tensor, *, always: bool = False) -> Record | None:
        """One module's output is the next one's input, and is written once."""
        version = 0 if tensor.is_inference() else tensor._version
        known = self._kept.get(id(tensor))
        if known and known[0]() is tensor and known[1] == version:
            return known[2]
        values = tensors.local(tensor)
        end = self._file.size + values.numel() * values.element_size()
        if end - self._began > _STEP_BYTES or (end > _TRACE_BYTES and not always):
            self._summary["cut_short"] = True
            return None
        stored = self._file.append(tensors.flat(tensor))
        kept = {"stored": stored, "shape": list(values.shape), "data": not tensor.requires_grad}
        self._kept[id(tensor)] = weakref.ref(tensor), version, kept
        return kept

    def _check_recomputation(self, name: str, output: Tensor, again: bool) -> None:
        total = float(tensors.local(output).abs().sum(dtype=torch.float32))
        earlier = self._sums.setdefault(name, [])
        if not again:
            earlier.append(total)
        elif earlier and all(abs(total - other) > 1e-5 * total for other in earlier):
            self._summary["recomputed"] = self._summary["recomputed"] or [name]

    def _moved(self, output: Tensor, name: str) -> Tensor:
        if not (output.is_floating_point() and tensors.readable(output)):
            return output
        with self._listener.guarded():
            size = self._jitter * max(tensors.spacing(output.dtype), self._least_spacing) / 2
            shift = torch.empty_like(output)
            salt = zlib.crc32(name.encode())
            tensors.local(shift).copy_(randomness.noise(tensors.local(output), size, salt))
        return output + shift

    def _read_weights(self, module: nn.Module, *_: object) -> None:
        if self._training and self._stack and not randomness.in_backward():
            with self._listener.guarded():
                self._read(module, called=True)

    def _read(self, module: nn.Module, *, called: bool) -> None:
        """With those of its children that it did not call, which it may have used directly."""
        if id(module) in self._called or (path := self.names.of(module)) is None:
            return
        if called:
            self._called.add(id(module))
        for name, weight in names.own_weights(module):
            if tensors.readable(weight):
                self._listener.saw(names.join(path, name), weight, called=called)
        for child in names.children(module).values():
            self._read(child, called=False)


def _tensors(value: object, key: str, depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        if tensors.readable(value) and value.ndim:
            yield key, value
    elif isinstance(value, Mapping | list | tuple) and depth < 3:
        for inner, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, names.join(key, str(inner)), depth + 1)


def _argument_names(module: nn.Module, count: int) -> list[str]:
    try:
        parameters = inspect.signature(module.forward).parameters.values()
        named = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        named = []
    return [*named, *map(str, range(len(named), count))]


def _refuse_large_models() -> AbstractContextManager[Any]:
    """Count parameters as they are registered, before the time is spent to initialise them."""
    sizes: weakref.WeakKeyDictionary[nn.Module, dict[str, int]] = weakref.WeakKeyDictionary()
    registered = 0

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal registered
        if nn.parameter.is_lazy(parameter) or type(module).__hash__ is None:
            return
        sizes.setdefault(module, {})[name] = parameter.numel()
        registered += parameter.numel()
        if registered > MAX_PARAMETERS:
            registered = sum(sum(own.values()) for own in sizes.values())
            if registered > MAX_PARAMETERS:
                raise ModelTooLarge(registered)

    return nn.modules.module.register_module_parameter_registration_hook(count)
