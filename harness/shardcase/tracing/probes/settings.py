"""Settings and modes, which may differ long before their effect is larger than a rounding."""

import functools
from collections.abc import Sequence

from torch import Tensor, nn

from shardcase.tracing.hooks.modules import ModuleCall
from shardcase.tracing.probes import InReference, InRun, Probe
from shardcase.tracing.scene import Update


class RecordedSettings(InReference):
    def gradients_ready(self, updates: Sequence[Update]) -> None:
        for update in updates:
            for _, record in self.side.pieces_of(update):
                record.settings = update.settings


class ComparedSettings(InRun):
    def gradients_ready(self, updates: Sequence[Update]) -> None:
        for update in updates:
            for piece, record in self.side.pieces_of(update):
                theirs = piece.source.settings_at(self.scene.step)
                if theirs is not None and theirs != update.settings:
                    record.settings, record.their_settings = update.settings, theirs


class Modes(Probe):
    """Training or eval mode, and the rate of each dropout."""

    def module_called(self, call: ModuleCall) -> None:
        drops_nothing = isinstance(call.module, nn.modules.dropout._DropoutNd) and not call.module.p
        kind: type = type(call.module)
        if _reads_mode(kind) and not drops_nothing and not call.recomputed:
            modes = self.scene.record.modes
            modes[call.name] = modes.get(call.name, False) or call.module.training

    def dropout_applied(self, module: str, values: Tensor, rate: float) -> None:
        rates = self.scene.record.dropout_rates.setdefault(module, [])
        if rate not in rates:
            rates.append(rate)


@functools.cache
def _reads_mode(kind: type) -> bool:
    """The mode of any other module means nothing, as that of a new layer in a loaded model."""
    for base in kind.__mro__:
        if base is nn.Module:
            break
        code = getattr(vars(base).get("forward"), "__code__", None)
        if code is not None and "training" in code.co_names:
            return True
    return False
