"""What the reference and a run share: telling steps apart, and writing a record of each.

A step is one or more forward passes and the optimizer calls that follow them. So two optimizers
for one loss make one step, as does ZeRO's call for each parameter group.
"""

import contextlib
import errno
import itertools
import json
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._python_dispatch import _disable_current_modes

from shardcase.tracing import optimizers, tensors
from shardcase.tracing.modules import Modules
from shardcase.tracing.randomness import Dropout
from shardcase.tracing.records import STRAY, DiskFull, Record, TracingError
from shardcase.tracing.selections import Piece
from shardcase.tracing.weights import Weight, Weights


class _Enough(BaseException):
    """Ends the script once the steps that were asked for are taken."""


@dataclass(frozen=True)
class Update:
    """One of an optimizer's tensors, about to be stepped."""

    tensor: Tensor
    pieces: list[Piece[Weight]]
    settings: Record
    scale: float

    def gradient(self) -> Tensor:
        assert self.tensor.grad is not None
        values = tensors.flat(self.tensor.grad)
        return values if self.scale == 1 else values / self.scale


class Tracer:
    def __init__(self, options: Record) -> None:
        self.rank, self.world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.folder = Path(options["folder"], str(self.rank))
        self.step: int = options.get("start", 0)
        self.limit: int | None = options.get("steps")
        self.record: Record = {}
        self.layout: Record = {
            "start": self.step,
            "expected": self.step,
            "steps": 0,
            "stopped": False,
            "compiled": False,
        }
        with self.guarded():
            self.folder.mkdir(parents=True)
            self.file = tensors.TensorFile(self.folder / "weights", "w+b")
            calls = tensors.TensorFile(self.folder / "calls", "w+b")
        self.weights = Weights(self.file, self.rank, self.world_size)
        self.modules = Modules(self, calls, options.get("jitter", 0), options.get("spacing", 0))
        self._dropout = Dropout(enabled=options.get("dropout", True), place=self.modules.current)
        self._located: dict[int, tuple[Tensor, list[Piece[Weight]]]] = {}
        self._seen: set[Weight] = set()
        self._stepped: set[int] | None = None
        self._updates: list[Update] = []
        self._order = itertools.count(1)

    def on_weight(self, weight: Weight, tensor: Tensor) -> None:
        """A weight is used for the first time in this step."""
        raise NotImplementedError

    def on_gradients(self, updates: Sequence[Update]) -> None:
        raise NotImplementedError

    def on_updated(self, updates: Sequence[Update]) -> None:
        raise NotImplementedError

    def describe(self) -> Record:
        """What to add to `layout.json`."""
        raise NotImplementedError

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self.modules.install(stack)
            self._dropout.install(stack)
            optimizers.install(stack, self)
            stack.enter_context(patch.object(torch, "compile", self._compile))
            try:
                yield
            except _Enough:
                self.layout["stopped"] = True
            finally:
                with self.guarded():
                    self._end_step()
                    self.layout["spacing"] = self.modules.spacing
                    self.layout["model"] = type(self.modules.names.modules.get("")).__name__
                    self._write("layout", self.layout | self.describe())

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Hide our operations from autograd and selective checkpointing, and own our errors."""
        try:
            with torch.no_grad(), _disable_current_modes():
                yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (
                errno.ENOSPC,
                errno.EDQUOT,
                errno.EFBIG,
            ):
                raise DiskFull(error.strerror) from None
            raise TracingError(f"{type(error).__name__}: {error}") from error

    def _compile(self, model: Any = None, _real: Any = torch.compile, **options: Any) -> Any:
        """Compiled code would skip the hooks, or trace through them."""
        # Libraries decorate helpers of their own as they are imported, which is not worth a note.
        self.layout["compiled"] |= "site-packages" not in sys._getframe(
            1
        ).f_code.co_filename or isinstance(model, nn.Module)
        torch._dynamo.config.disable = True
        return _real(model, backend="eager")

    def grouped(self, parameters: list[Tensor]) -> None:
        self.weights.groups.append([weakref.ref(parameter) for parameter in parameters])

    def clipped(self, coefficient: float) -> None:
        self.record.setdefault("clipped", []).append(coefficient)

    @property
    def _resuming(self) -> bool:
        """Whether this leg continues another, and has made no update yet."""
        return self.step > 0 and not self._located

    def loading(self) -> None:
        """What ran before the checkpoint is loaded was a dry run, on other weights."""
        if self._resuming:
            self.weights.forget()
            self.modules.take()
            self._dropout.take()

    def before_forward(self, module: nn.Module) -> None:
        # An optimizer that evaluates its closure several times is still in its one step.
        if self._stepped is not None and not self._updates:
            self._end_step()

    def saw(self, name: str, tensor: Tensor, *, called: bool) -> None:
        weight = self.weights.by_name.get(name)
        if weight is None:
            weight = self.weights.add(name, tensor)
        if not weight.trainable:
            weight.used |= called
        if weight in self._seen or list(tensors.local(tensor).shape) != weight.local_shape:
            return
        self._seen.add(weight)
        if tensor.requires_grad and not weight.used:
            tensor.register_hook(lambda _: self._reach(weight))
        self.on_weight(weight, tensor)

    def _reach(self, weight: Weight) -> None:
        weight.used, weight.reached = True, weight.reached or next(self._order)

    def before_update(self, optimizer: Optimizer) -> None:
        with self.guarded():
            stepped = list(optimizers.stepped(optimizer))
            if self._stepped and any(id(tensor) in self._stepped for tensor, _ in stepped):
                self._end_step()
            # Libraries step on zeros to make the optimizer's state: before any forward pass, or
            # with no learning rate just before they load it.
            idle = self._resuming and not any(settings.get("lr") for _, settings in stepped)
            moving = (tensors.flat(t.grad).any() for t, _ in stepped if t.grad is not None)
            if (idle or not self.modules.passes) and not any(moving):
                return
            self._locate([tensor for tensor, _ in stepped if id(tensor) not in self._located])
            scale = optimizers.loss_scale(optimizer)
            updates = [
                Update(t, self._located[id(t)][1], settings, scale) for t, settings in stepped
            ]
            self.prepare(updates)
            if self.limit is not None and self.step >= self.limit:
                raise _Enough
            self._stepped = (self._stepped or set()) | {id(tensor) for tensor, _ in stepped}
            self._updates = updates
            self.on_gradients(updates)

    def prepare(self, updates: Sequence[Update]) -> None:
        """The last moment at which the step's number can change."""

    def after_update(self, *, communicated: bool) -> None:
        with self.guarded():
            self.record["communicated"] = self.record.get("communicated") or communicated
            self.on_updated(self._updates)
            self._updates = []

    def _locate(self, new: Sequence[Tensor]) -> None:
        if not new:
            return
        names = self.modules.names
        if strangers := {id(t) for t in new} - {id(held) for _, held in names.weights()}:
            names.add_owners(strangers)
        current = list(names.weights())
        for name, held in current:
            if name not in self.weights.by_name and any(held is tensor for tensor in new):
                self.saw(name, held, called=False)
        for tensor in new:
            pieces = self.weights.locate(tensor, current)
            if not pieces:
                # It belongs to no module, or to none that we saw whole.
                self.saw(f"{STRAY}{len(self._located)}", tensor, called=False)
                pieces = self.weights.locate(tensor, current)
                pieces[0].source.trainable = True
            for piece in pieces:
                piece.source.used = True
            self._located[id(tensor)] = tensor, pieces

    def _end_step(self) -> None:
        forward = self.modules.take()
        if self._stepped is not None or forward["passes"]:
            taken = self._stepped is not None and not self._updates
            forward |= {"taken": taken, "dropout": self._dropout.take()}
            self._write(str(self.step), self.record | forward)
            self.step += taken
            self.layout["steps"] += taken
        self.record, self._stepped = {}, None
        self._seen.clear()
        self.weights.end_step()

    def _write(self, name: str, record: Record) -> None:
        (self.folder / f"{name}.json").write_text(json.dumps(record), encoding="utf-8")


def unplaced(gradient: Tensor, pieces: Sequence[Piece[Any]]) -> int:
    """How many elements outside the pieces are being trained. Padding has no gradient."""
    if sum(piece.size for piece in pieces) == len(gradient):
        return 0
    rest = gradient != 0
    for piece in pieces:
        rest[piece.local] = False
    return int(rest.sum())
