"""Where a forward pass draws random numbers, and from which state."""

import zlib

from torch import Tensor

from shardcase.tracing.hooks import randomness
from shardcase.tracing.hooks.modules import ModuleCall
from shardcase.tracing.probes import Probe
from shardcase.tracing.trace import Masks


class Draws(Probe):
    def record_opened(self) -> None:
        self._before: dict[ModuleCall, int] = {}
        self._mask_states: set[int] = set()

    def module_called(self, call: ModuleCall) -> None:
        record = self.scene.record
        if call.recomputed or record.draws is not None:
            return
        self._before[call] = randomness.random_state()
        if record.random is None:
            record.random = self._before[call]

    def module_returned(self, call: ModuleCall) -> None:
        before, record = self._before.pop(call, None), self.scene.record
        if before is not None and record.draws is None and randomness.random_state() != before:
            record.draws = call.name

    def dropout_applied(self, module: str, values: Tensor, rate: float) -> None:
        if not self.scene.options.dropout:
            return
        state, record = randomness.random_state(), self.scene.record
        if not randomness.in_backward():
            record.masks = masks = record.masks or Masks(state=state)
            masks.shapes = zlib.crc32(str(getattr(values, "shape", "")).encode(), masks.shapes)
            self._mask_states.add(state)
        elif record.masks and state not in self._mask_states and module not in record.masks.redrawn:
            record.masks.redrawn.append(module)
