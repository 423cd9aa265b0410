"""Telling a script's steps apart, and calling every probe at each moment of them.

A step is one or more forward passes and the optimizer calls that follow them. So two optimizers
for one loss make one step, as does ZeRO's call for each parameter group. In a script that has no
optimizer, each forward pass is a step.
"""

import contextlib
import errno
import functools
import gc
import itertools
import json
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._python_dispatch import _disable_current_modes

from shardcase.tracing import probes, storage, tensors
from shardcase.tracing.adoption import Adopter
from shardcase.tracing.compiled import CompiledFollower
from shardcase.tracing.follower import Follower
from shardcase.tracing.hooks import optimizers, randomness
from shardcase.tracing.hooks.files import WrittenFiles
from shardcase.tracing.hooks.modules import Forward, Inputs, ModuleCall, Modules
from shardcase.tracing.hooks.names import Names
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.recorder import Recorder
from shardcase.tracing.replay import Replay
from shardcase.tracing.scene import Scene, Update
from shardcase.tracing.trace import STRAY, DiskFull, Options, StepRecord, TracingError

_PROBES = probes.classes()
_MOST_EVALUATIONS = 1000
"""After this many passes and no optimizer, a script that is to be stopped is taken to have none."""


class _Enough(BaseException):
    """Ends the script once the steps that were asked for are taken."""


class Tracer:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._names = Names()
        self._modules = Modules(self, self._names, options)
        self._written = WrittenFiles(options.folder, lambda: self._acted("save"))
        self._probes: list[probes.Probe] = []
        self._adopter: Adopter | None = None
        self._place = _place()
        self._compiled = False
        self._real_compile: Any = None
        self._evaluations = 0
        self._weights_before = 0
        """How many weights had been seen as this step began."""
        self._groups: list[list[weakref.ref[Tensor]]] = []
        self._positions: dict[int, tuple[int, Tensor]] = {}
        self._order = itertools.count(1)
        self._used: set[Weight] = set()
        self._stepped: set[int] | None = None
        """The optimizers' tensors that this step has updated. None until the first has been."""
        self._updates: list[Update] = []
        """Those that an optimizer is stepping at this moment."""
        self._one_update = contextlib.ExitStack()

    @functools.cached_property
    def _side(self) -> Recorder | Follower:
        """Made at the first event, since a process may become a rank long after it has started."""
        options = self._options
        self._place = _, rank, world_size = _place()
        scene = Scene(options, self._names, rank, world_size)
        scene.weights.groups = self._groups
        side: Recorder | Follower
        if options.reference is None:
            side = Recorder(scene)
        elif options.compiled_after is None:
            side = Follower(scene)
        else:
            side = CompiledFollower(scene)
        if options.adopt and isinstance(side, Follower):
            self._adopter = Adopter(side)
        self._replay = Replay(scene)
        self._probes = [kind(side) for kind in _PROBES if isinstance(side, kind.sides)]
        for probe in self._probes:
            probe.record_opened()
        return side

    def _follow_the_process(self) -> None:
        """Begin again if what ran so far did so before a fork, or before this rank joined."""
        if not self._has_begun or self._positions:
            return
        if os.getpid() != self._place[0] or (dist.is_initialized() and _place() != self._place):
            del self._side
            self._used.clear()
            self._modules.begin_step()

    @property
    def _scene(self) -> Scene:
        return self._side.scene

    @property
    def _has_begun(self) -> bool:
        return bool(self._probes)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        modules_before = {id(module) for module in sys.modules.copy().values()}
        ended = stopped = False
        with contextlib.ExitStack() as stack:
            self._install(stack)
            try:
                yield
                ended = True
            except _Enough:
                stopped = True
            except SystemExit as exiting:
                ended = exiting.code in (None, 0)
                raise
            finally:
                with self.guarded():
                    self._note_written_files()
                    if self._has_begun:
                        self._scene.layout.stopped = stopped
                        self._finish(ended=ended)
                        self._scene.layout.imported = _imported_since(modules_before)
                        storage.write(self._scene.folder / "layout.json", self._scene.layout)

    def _install(self, stack: contextlib.ExitStack) -> None:
        options, compiled = self._options, self._options.compiled_after is not None
        # Modules are found by going through every object. This leaves only the script's own.
        gc.freeze()
        stack.callback(gc.unfreeze)
        optimizers.install(stack, self, compiled=compiled)
        if options.forward_only or options.replay or not compiled:
            self._modules.install(stack)
        if compiled:
            if not options.dropout:
                randomness.install_dropout(stack, None, enabled=False)
            return
        self._written.install(stack)
        randomness.install_dropout(stack, self, enabled=options.dropout)
        if options.redraw:
            randomness.install_redrawing(stack)
        self._real_compile = torch.compile  # Lightning has wrapped it, if a template imported that
        stack.enter_context(patch.object(torch, "compile", self._compile))
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.config.disable = True  # a library may have called torch.compile already

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Hide our operations from autograd and selective checkpointing, and own our errors."""
        try:
            with torch.no_grad(), _disable_current_modes():
                yield
        except Exception as error:
            full = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            if isinstance(error, OSError) and error.errno in full:
                raise DiskFull(error.strerror) from None
            raise TracingError(f"{type(error).__name__}: {error}") from error

    def _compile(self, model: Any = None, **options: Any) -> Any:
        """Compiled code would skip the hooks, so it gets a launch of its own."""
        # Libraries decorate helpers of their own as they are imported, used or not.
        by_the_user = "site-packages" not in sys._getframe(1).f_code.co_filename
        is_module = isinstance(getattr(model, "__self__", model), nn.Module)
        if (by_the_user or is_module) and not options.get("disable"):
            self._compiled = True
        torch._dynamo.config.disable = True
        return self._real_compile(model, backend="eager")

    # The forward pass.

    def evaluating(self) -> None:
        self._acted("evaluate")
        self._evaluations += 1
        may_stop = self._options.steps is not None or self._options.stops_by_itself
        if may_stop and not self._groups and self._evaluations > _MOST_EVALUATIONS:
            raise _Enough

    def evaluated(self, call: ModuleCall) -> None:
        if self._positions:
            with self.guarded():
                for probe in self._probes:
                    probe.evaluated(call)

    def module_called(self, call: ModuleCall) -> None:
        if call.outermost:
            self._begin_pass()
        if self._has_begun:
            for probe in self._probes:
                probe.module_called(call)

    def replay(self, module: nn.Module, inputs: Inputs, traced: Forward, unseen: Forward) -> Any:
        with self.guarded():
            self._end_a_finished_step()
        return self._replay.call(module, inputs, traced, unseen)

    def _end_a_finished_step(self) -> None:
        """A forward pass is about to begin."""
        self._follow_the_process()
        if self._scene.record.passes and self._options.forward_only:
            self._end_step()
            if self._side.has_had_enough():
                raise _Enough
        # An optimizer that evaluates its closure several times is still in its one step.
        if self._stepped is not None and not self._updates:
            self._end_step()

    def _begin_pass(self) -> None:
        self._end_a_finished_step()
        scene = self._scene
        if self._adopter and not self._positions:
            self._adopter.take_initial_weights()
        if not scene.record.passes:
            self._weights_before = len(scene.weights.all)
            for probe in self._probes:
                probe.step_begins()
        self._acted("evaluate")  # unless an update follows
        scene.record.passes += 1

    def dropout_applied(self, values: Tensor, rate: float) -> None:
        if not self._modules.evaluating:
            for probe in self._probes:
                probe.dropout_applied(self._modules.current(), values, rate)

    def weight_used(self, name: str, tensor: Tensor, *, called: bool) -> None:
        weights = self._scene.weights
        weight = weights.by_name.get(name) or weights.add(name, tensor)
        if not weight.trainable:
            weight.used |= called
        if weight in self._used or list(tensors.local(tensor).shape) != weight.local_shape:
            return
        self._used.add(weight)
        if tensor.requires_grad and not weight.used:
            tensor.register_hook(lambda _: self._reach(weight))
        for probe in self._probes:
            probe.weight_used(weight, tensor)

    def _reach(self, weight: Weight) -> None:
        weight.used, weight.reached = True, weight.reached or next(self._order)

    def module_returned(self, call: ModuleCall) -> None:
        for probe in self._probes:
            probe.module_returned(call)

    # The optimizer.

    def grouped(self, parameters: list[Tensor]) -> None:
        self._groups.append([weakref.ref(parameter) for parameter in parameters])
        if self._options.adopt and not self._positions:
            with self.guarded():
                if self._side and self._adopter:  # making the side makes the adopter
                    self._adopter.take_for({id(parameter) for parameter in parameters})

    def clipped(self, coefficient: float, limit: float) -> None:
        with self.guarded():
            self._scene.record.clipped.append(coefficient)
            self._scene.record.clip_limits.append(limit)

    @property
    def _resuming(self) -> bool:
        """Whether this leg continues another, and has made no update yet."""
        return self._options.start > 0 and not self._positions

    def loading(self) -> None:
        """What ran before the checkpoint is loaded was a dry run, on other weights."""
        self._acted("load")
        if self._resuming and self._has_begun:
            self._scene.weights.forget()
            self._open_record()

    def before_update(self, optimizer: Optimizer) -> None:
        with self.guarded():
            self._follow_the_process()
            stepped = list(optimizers.stepped(optimizer))
            if self._stepped and any(id(tensor) in self._stepped for tensor, _ in stepped):
                self._end_step()
            if self._scene.step < len(factors := self._options.rate_factors):
                self._one_update.enter_context(
                    optimizers.with_rates(optimizer, factors[self._scene.step])
                )
                stepped = list(optimizers.stepped(optimizer))
            updates = self._as_updates(optimizer, stepped)
            if updates is None:
                return
            if placed := self._side.prepare(updates):
                for probe in self._probes:
                    probe.weights_placed(placed)
            if self._side.has_had_enough():
                raise _Enough
            self._stepped = (self._stepped or set()) | {id(tensor) for tensor, _ in stepped}
            self._updates = updates
            self._side.open_records(updates)
            for probe in self._probes:
                probe.gradients_ready(updates)

    def _as_updates(
        self, optimizer: Optimizer, stepped: Sequence[tuple[Tensor, Any]]
    ) -> list[Update] | None:
        """None for a step on zeros, which libraries take only to make the optimizer's state.

        They do so before any forward pass, or with no learning rate just before they load it.
        """
        scene = self._scene
        rates = [settings.values.get("lr") for _, settings in stepped]
        idle = self._resuming and rates and not any(rates)
        if idle or not scene.record.passes:
            gradients = (getattr(t, optimizers.gradient_attribute(t)) for t, _ in stepped)
            if all(tensors.is_zero(tensors.flat(gradient)) for gradient in gradients):
                return None
        for group in optimizer.param_groups:
            for tensor in group["params"]:
                self._positions.setdefault(id(tensor), (len(self._positions), tensor))
        if self._options.compiled_after is None:
            self._locate([tensor for tensor, _ in stepped if id(tensor) not in scene.located])
        scale, updates = optimizers.loss_scale(optimizer), []
        for tensor, settings in stepped:
            position, _ = self._positions[id(tensor)]
            _, pieces = scene.located.get(id(tensor), (tensor, []))
            updates.append(Update(tensor, position, pieces, settings, scale))
        return updates

    def _locate(self, new: Sequence[Tensor]) -> None:
        """Find tensors that an optimizer steps for the first time, in this rank's weights."""
        if not new:
            return
        names, weights, located = self._names, self._scene.weights, self._scene.located
        if strangers := {id(t) for t in new} - {id(held) for _, held in names.weights()}:
            names.add_owners(strangers)
        current = list(names.weights())
        for name, held in current:
            if name not in weights.by_name and any(held is tensor for tensor in new):
                self.weight_used(name, held, called=False)
        for tensor in new:
            pieces = weights.locate(tensor, current)
            if not pieces:
                # It belongs to no module, or to none that we saw whole.
                self.weight_used(f"{STRAY}{len(located)}", tensor, called=False)
                pieces = weights.locate(tensor, current)
                pieces[0].source.trainable = True
            for piece in pieces:
                piece.source.used = True
            located[id(tensor)] = tensor, pieces

    def after_update(self, *, communicated: bool, spacing: float) -> None:
        with self.guarded():
            scene = self._scene
            self._one_update.close()
            scene.layout.last_acts.clear()
            scene.record.communicated |= communicated
            scene.layout.optimizer_spacing = max(scene.layout.optimizer_spacing, spacing)
            for probe in self._probes:
                probe.updated(self._updates)
            self._updates = []

    # The end of a step, and of the script.

    @property
    def _step_is_taken(self) -> bool:
        if self._options.forward_only:
            return any(call.outermost for call in self._scene.record.calls)
        return self._stepped is not None and not self._updates

    def _end_step(self) -> None:
        scene = self._scene
        for probe in self._probes:
            probe.step_ends()
        storage.write(scene.folder / f"{scene.step}.json", scene.record)
        if self._step_is_taken:
            scene.step += 1
            scene.layout.steps += 1
        self._open_record()

    def _open_record(self) -> None:
        self._scene.record, self._stepped = StepRecord(), None
        self._used.clear()
        self._scene.weights.end_step()
        self._modules.begin_step()
        for probe in self._probes:
            probe.record_opened()

    def _finish(self, *, ended: bool) -> None:
        """The record after the last step holds the end, and any forward pass with no update."""
        if self._step_is_taken:
            self._end_step()
        elif ended and self._positions and self._scene.record.passes:
            # Passes that no update followed were an evaluation, perhaps of other weights.
            self._scene.weights.forget(self._weights_before)
            self._open_record()
        if ended:
            for probe in self._probes:
                probe.script_ended()
        self._end_step()
        layout = self._scene.layout
        layout.compiled = self._compiled
        layout.model = layout.model or type(self._names.modules.get("")).__name__
        self._side.describe()

    def _acted(self, act: Literal["evaluate", "load", "save"]) -> None:
        if self._positions:
            self._scene.layout.last_acts.append(act)

    def _note_written_files(self) -> None:
        _, rank, _ = self._place if self._has_begun else _place()
        if lines := [json.dumps([rank, path]) + "\n" for path in sorted(self._written.paths)]:
            with Path(self._options.folder, storage.WRITTEN).open("a", encoding="utf-8") as file:
                file.write("".join(lines))


def _place() -> tuple[int, int, int]:
    """This process's id, its rank and the world size."""
    if dist.is_available() and dist.is_initialized():
        return os.getpid(), dist.get_rank(), dist.get_world_size()
    return os.getpid(), int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))


def _imported_since(before: set[int]) -> list[str]:
    ours = {*sys.stdlib_module_names, "torch", "shardcase", "shardcase_fixtures"}
    files = []
    for name, module in sys.modules.copy().items():
        if id(module) not in before and name.partition(".")[0] not in ours:
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.endswith(".py"):
                files.append(file)
    return files
