"""One file for each thing that is compared. Every probe that a file here defines is used.

To compare one more tensor, derive from `TensorProbe` and write `capture`. Recording it, finding the
run's part in the reference's, measuring its noise and judging it are shared.

A probe that needs more derives from `Probe`, and overrides the moments that it needs. It runs in
the reference if it derives from `InReference`, in a run if from `InRun`, and otherwise in both.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Iterable, Sequence
from typing import ClassVar

from torch import Tensor

from shardcase.tracing import measuring, tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.hooks.modules import ModuleCall
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.recorder import Recorder
from shardcase.tracing.scene import Captured, Update
from shardcase.tracing.trace import ProbeInfo


class Probe:
    """Each method is a moment, in the order in which they come. Autograd sees none of them."""

    sides: ClassVar[tuple[type, ...]] = (Recorder, Follower)

    def __init__(self, side: Recorder | Follower) -> None:
        self.side, self.scene = side, side.scene

    def record_opened(self) -> None:
        """`scene.record` is new: a step has ended, or what ran so far was only a dry run."""

    def step_begins(self) -> None:
        """The first forward pass of a step is about to run."""

    def module_called(self, call: ModuleCall) -> None:
        """A module is about to run."""

    def dropout_applied(self, module: str, values: Tensor, rate: float) -> None:
        """A mask is about to be drawn, unless dropout is turned off."""

    def weight_used(self, weight: Weight, tensor: Tensor) -> None:
        """A module has used a weight, for the first time in this step."""

    def module_returned(self, call: ModuleCall) -> None:
        """A module has run, and so have its hooks."""

    def weights_placed(self, weights: Sequence[Weight]) -> None:
        """A run has found where these lie in the reference."""

    def gradients_ready(self, updates: Sequence[Update]) -> None:
        """An optimizer is about to step."""

    def updated(self, updates: Sequence[Update]) -> None:
        """It has stepped."""

    def evaluated(self, call: ModuleCall) -> None:
        """A model has run without gradients. Nothing inside it was watched."""

    def step_ends(self) -> None:
        """The record is about to be written."""

    def script_ended(self) -> None:
        """The script has run to its own end, after the last step."""


class InReference(Probe):
    sides = (Recorder,)
    side: Recorder


class InRun(Probe):
    sides = (Follower,)
    side: Follower


class TensorProbe(Probe):
    """Compares the tensors that `capture` gives, between steps and as the script ends."""

    kind: ClassVar[str]
    """What a divergence is called, such as "buffer"."""
    info: ClassVar[ProbeInfo]
    only_at_the_end: ClassVar[bool] = False

    def __init__(self, side: Recorder | Follower) -> None:
        super().__init__(side)
        self.scene.layout.probes[self.kind] = self.info
        self._waiting: list[Captured] = []

    def capture(self) -> Iterable[Captured]:
        raise NotImplementedError

    def record_opened(self) -> None:
        self._waiting = []

    def step_begins(self) -> None:
        if not self.only_at_the_end and not self.scene.options.forward_only:
            self._take()

    def weights_placed(self, weights: Sequence[Weight]) -> None:
        if self._waiting and isinstance(self.side, Follower):
            self._measure(self.side, self._waiting)
            self._waiting = []

    def script_ended(self) -> None:
        if not self.scene.located:
            return
        if isinstance(self.side, Follower):
            # A leg that ends early has no end of the reference's to be compared with.
            recording = self.side.recording
            if recording.stopped or self.scene.step != recording.steps:
                return
        self._take()

    def _take(self) -> None:
        captured = [one for one in self.capture() if tensors.readable(one.tensor)]
        if isinstance(self.side, Recorder):
            self.side.capture(self.kind, captured)
        elif self.side.placement is not None:
            self._measure(self.side, captured)
        else:
            # Until its first optimizer step, a run does not know its place in the reference.
            self._waiting = [
                dataclasses.replace(one, tensor=one.tensor.detach().clone()) for one in captured
            ]

    def _measure(self, follower: Follower, captured: Sequence[Captured]) -> None:
        record = self.scene.record
        record.measurements = [m for m in record.measurements if m.probe != self.kind]
        if captured:
            record.measurements += measuring.measure(follower, self.kind, captured)


def classes() -> list[type[Probe]]:
    """Every probe in this folder."""
    found = []
    for listed in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{listed.name}")
        for value in vars(module).values():
            is_own = isinstance(value, type) and value.__module__ == module.__name__
            if is_own and issubclass(value, Probe):
                found.append(value)
    return found
