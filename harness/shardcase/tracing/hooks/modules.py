"""Catching each module's call, and the weights that it used."""

import weakref
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Protocol
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake

from shardcase.tracing import tensors
from shardcase.tracing.hooks import names, randomness
from shardcase.tracing.trace import MAX_PARAMETERS, ModelTooLarge, Options

Inputs = tuple[tuple[Any, ...], dict[str, Any]]
Forward = Callable[[Inputs], Any]


@dataclass(eq=False)
class ModuleCall:
    module: nn.Module
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outermost: bool
    recomputed: bool
    """Whether the backward pass is running it again, under activation checkpointing."""
    result: Any = None
    drew: bool = False
    """For an outermost call, whether it drew random numbers."""


class Listener(Protocol):
    def guarded(self) -> AbstractContextManager[None]: ...
    def evaluating(self) -> None: ...
    def evaluated(self, call: ModuleCall) -> None: ...
    def replay(
        self, module: nn.Module, inputs: Inputs, traced: Forward, unseen: Forward
    ) -> Any: ...
    def module_called(self, call: ModuleCall) -> None: ...
    def module_returned(self, call: ModuleCall) -> None: ...
    def weight_used(self, name: str, tensor: Tensor, *, called: bool) -> None: ...


class Modules:
    """Passes without gradients are an evaluation, and count only where nothing is trained."""

    def __init__(self, listener: Listener, named: names.Names, options: Options) -> None:
        self._listener, self._names, self._options = listener, named, options
        self._stack: list[str] = []
        self._counts = False
        self._compiled = options.compiled_after is not None
        """Then only the outermost call is seen, since the compiler takes all that is inside it."""
        self._called: set[int] = set()

    def begin_step(self) -> None:
        self._called.clear()

    def current(self) -> str:
        """The name of the innermost module that is running."""
        if self._stack:
            return self._stack[-1]
        return ""

    @property
    def evaluating(self) -> bool:
        return bool(self._stack) and not self._counts

    def install(self, stack: ExitStack) -> None:
        original: Callable[..., Any] = nn.Module._call_impl
        load: Callable[..., None] = nn.Module._load_from_state_dict

        def _call_impl(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if self._compiled and (torch.compiler.is_compiling() or self._stack):
                return original(module, *args, **kwargs)
            return self._call(original, module, args, kwargs)

        def _load(module: nn.Module, state: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
            for name, _ in names.own_weights(module):
                if prefix + name in state:
                    self._names.note_loaded(module, name)
            load(module, state, prefix, *args, **kwargs)

        # Outputs are read after the module's own hooks, which may reduce them. Weights are read
        # before those, which may free them.
        stack.enter_context(patch.object(nn.Module, "_call_impl", _call_impl))
        stack.enter_context(patch.object(nn.Module, "_load_from_state_dict", _load))
        if not self._options.forward_only and not self._compiled:
            stack.enter_context(nn.modules.module.register_module_forward_hook(self._read_weights))
        stack.enter_context(_refuse_large_models())

    def _call(self, run: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        recomputed = randomness.in_backward()
        outermost = not self._stack and not recomputed
        if outermost and not self._compiled and _has_only_shapes(args, kwargs):
            return self._unseen(run, module, args, kwargs)
        if outermost:
            wanted = torch.is_grad_enabled() or self._options.forward_only
            # TensorBoard's add_graph traces the model, and shapes are then tensors.
            self._counts = wanted and not torch._C._is_tracing()
            if not self._counts:
                self._listener.evaluating()
                call = ModuleCall(module, "", args, kwargs, outermost=True, recomputed=False)
                self._run(run, call)
                if not torch._C._is_tracing():
                    self._listener.evaluated(call)
                return call.result
        if not self._counts:
            return run(module, *args, **kwargs)
        with self._listener.guarded():
            if outermost and self._options.forward_only:
                self._names.forget_if_changed()
            name = self._names.of(module)
            if self._compiled and hasattr(module, "_orig_mod"):
                name = self._names.of(module._orig_mod) or ""  # type: ignore[arg-type]
        if name is None:  # a wrapper, whose model is then the outermost
            return run(module, *args, **kwargs)
        if recomputed or name != self._options.replay_module:
            return self._traced(run, ModuleCall(module, name, args, kwargs, outermost, recomputed))
        return self._listener.replay(
            module,
            (args, kwargs),
            lambda inputs: self._traced(run, ModuleCall(module, name, *inputs, outermost, False)),
            lambda inputs: self._unseen(run, module, *inputs),
        )

    def _unseen(self, run: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        self._counts = False
        try:
            return self._inside("", run, module, args, kwargs)
        finally:
            self._counts = True

    def _traced(self, run: Callable[..., Any], call: ModuleCall) -> Any:
        module, name = call.module, call.name
        with self._listener.guarded():
            self._listener.module_called(call)
        self._run(run, call)
        if self._options.jitter and isinstance(call.result, Tensor) and not names.children(module):
            call.result = self._moved(call.result, name)
        with self._listener.guarded():
            self._listener.module_returned(call)
        return call.result

    def _run(self, run: Callable[..., Any], call: ModuleCall) -> None:
        state = call.outermost and self._random_state()
        call.result = self._inside(call.name, run, call.module, call.args, call.kwargs)
        call.drew = call.outermost and self._random_state() != state

    def _random_state(self) -> int:
        if torch._C._is_tracing():
            return 0
        with self._listener.guarded():
            return randomness.random_state()

    def _inside(
        self, name: str, run: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any
    ) -> Any:
        self._stack.append(name)
        try:
            return run(module, *args, **kwargs)
        finally:
            self._stack.pop()

    def _moved(self, output: Tensor, name: str) -> Tensor:
        """The output with a rounding's worth of noise, to see what a rounding can change."""
        if not (output.is_floating_point() and tensors.readable(output)):
            return output
        with self._listener.guarded():
            rounding = max(tensors.spacing(output.dtype), self._options.spacing) / 2
            salt = zlib.crc32(name.encode())
            noise = randomness.noise(tensors.local(output), self._options.jitter * rounding, salt)
            shift = torch.empty_like(output)
            tensors.local(shift).copy_(noise)
        return output + shift

    def _read_weights(self, module: nn.Module, *_: object) -> None:
        if self._counts and self._stack and not randomness.in_backward():
            with self._listener.guarded():
                self._read(module, called=True)

    def _read(self, module: nn.Module, *, called: bool) -> None:
        """With those of its children that it did not call, which it may have used directly."""
        if id(module) in self._called or (path := self._names.of(module)) is None:
            return
        if called:
            self._called.add(id(module))
        for name, weight in names.own_weights(module):
            if tensors.readable(weight):
                self._listener.weight_used(names.join(path, name), weight, called=called)
        for child in names.children(module).values():
            self._read(child, called=False)


def _has_only_shapes(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Trainers count a model's operations, or find its shapes, with inputs that hold no values."""
    given = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    return any(value.is_meta or is_fake(value) for value in given)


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
