"""What the optimizer made of the gradients. A run then takes the reference's result."""

from collections.abc import Sequence

from shardcase.tracing import tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.placement.selections import assign
from shardcase.tracing.probes import InReference, InRun
from shardcase.tracing.recorder import Recorder
from shardcase.tracing.scene import Update
from shardcase.tracing.trace import Difference


class RecordedUpdates(InReference):
    def updated(self, updates: Sequence[Update]) -> None:
        for update in updates:
            values = tensors.flat(update.tensor)
            for piece, record in self.side.pieces_of(update):
                ours = values[piece.local]
                record.after = self.side.store_weight(piece.source, piece.where, ours)


class ComparedUpdates(InRun):
    def __init__(self, side: Recorder | Follower) -> None:
        super().__init__(side)
        self._waiting: list[Update] = []

    def updated(self, updates: Sequence[Update]) -> None:
        if self.scene.options.own_gradients:
            # The ranks may go on to average their weights, so wait until the step is over.
            self._waiting += updates
            return
        for update in updates:
            self._compare(update)

    def step_ends(self) -> None:
        while self._waiting:
            self._compare(self._waiting.pop())

    def _compare(self, update: Update) -> None:
        values, step = tensors.flat(update.tensor), self.scene.step
        for piece, record in self.side.pieces_of(update):
            after = piece.source.stepped_at(step, "after", piece.where)
            if after is None:
                continue
            ours, dtype = values[piece.local], tensors.coarser(values.dtype, after.dtype)
            record.update, record.spacing = Difference(), tensors.spacing(dtype)
            if tensors.identical(ours, after):
                continue
            if not tensors.same(ours, after):
                before = piece.source.stepped_at(step, "before", piece.where)
                record.update = tensors.difference(ours.to(dtype), after.to(dtype), before)
                record.square = tensors.square(after)
            assign(update.tensor, piece.local, after)
