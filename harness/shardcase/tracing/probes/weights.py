"""The weights that each forward pass uses, and the optimizer's own copy of them."""

from collections.abc import Sequence

from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.placement.recording import Entry
from shardcase.tracing.placement.selections import Piece, Selection, assign, label
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.probes import InReference, InRun
from shardcase.tracing.recorder import Recorder
from shardcase.tracing.scene import Update
from shardcase.tracing.trace import WeightDifference


class RecordedWeights(InReference):
    def __init__(self, side: Recorder | Follower) -> None:
        super().__init__(side)
        self._expected: dict[Weight, list[tuple[Selection, Tensor]]] = {}

    def weight_used(self, weight: Weight, tensor: Tensor) -> None:
        values = tensors.flat(tensor)
        stored = self.side.store_weight(weight, weight.share, values)
        self.scene.record.weights[weight.name] = self.side.last_used[weight] = stored
        for where, expected in self._expected.pop(weight, []):
            misplaced = self.scene.layout.misplaced
            if not tensors.same(values[where], expected) and weight.name not in misplaced:
                misplaced.append(weight.name)

    def gradients_ready(self, updates: Sequence[Update]) -> None:
        for update in updates:
            values = tensors.flat(update.tensor)
            for piece, record in self.side.pieces_of(update):
                ours = values[piece.local]
                record.before = self.side.store_weight(piece.source, piece.where, ours)

    def updated(self, updates: Sequence[Update]) -> None:
        """Where a master copy's place is only inferred, the next forward pass must bear it out."""
        for update in updates:
            for piece in update.pieces:
                weight = piece.source
                if weight in self.scene.weights.inferred and not weight.distributed:
                    after = tensors.flat(update.tensor)[piece.local].clone()
                    self._expected.setdefault(weight, []).append((piece.where, after))


class ComparedWeights(InRun):
    def weight_used(self, weight: Weight, tensor: Tensor) -> None:
        if weight in self.side.held and weight.used and weight.trainable:
            self._compare_used(weight, tensors.flat(tensor))

    def weights_placed(self, weights: Sequence[Weight]) -> None:
        for weight in weights:
            if weight.used:
                self._compare_used(weight, weight.values())

    def _compare_used(self, weight: Weight, values: Tensor) -> None:
        for piece in self.side.held[weight]:
            theirs = piece.source.seen_at(self.scene.step, piece.where)
            if theirs is not None:
                self._compare(piece, values[piece.local], theirs, in_optimizer=False)

    def gradients_ready(self, updates: Sequence[Update]) -> None:
        """The optimizer then starts from the reference's copy, which may be finer than ours."""
        for update in updates:
            values = tensors.flat(update.tensor)
            for piece, _ in self.side.pieces_of(update):
                theirs = piece.source.stepped_at(self.scene.step, "before", piece.where)
                if theirs is not None and not tensors.identical(values[piece.local], theirs):
                    self._compare(piece, values[piece.local], theirs, in_optimizer=True)
                    assign(update.tensor, piece.local, theirs)

    def _compare(
        self, piece: Piece[Entry], ours: Tensor, theirs: Tensor, *, in_optimizer: bool
    ) -> None:
        if tensors.same(ours, theirs):
            return
        dtype = tensors.coarser(ours.dtype, theirs.dtype)
        found = WeightDifference(
            parameter=piece.source.number,
            label=label(piece.where),
            difference=tensors.difference(ours.to(dtype), theirs.to(dtype)),
            spacing=tensors.spacing(dtype),
            in_optimizer=in_optimizer,
        )
        self.scene.record.weight_differences.append(found)
