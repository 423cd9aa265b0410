"""The gradients, as the optimizer gets them. A run's are then replaced by the reference's."""

from collections.abc import Sequence

from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.hooks import optimizers, randomness
from shardcase.tracing.placement.selections import Selection, assign, label
from shardcase.tracing.probes import InReference, InRun
from shardcase.tracing.scene import Update, unplaced
from shardcase.tracing.trace import Difference


def _name(update: Update) -> str:
    if len(update.pieces) == 1:
        return update.pieces[0].source.name
    return "a flat partition"


class RecordedGradients(InReference):
    def gradients_ready(self, updates: Sequence[Update]) -> None:
        for update in updates:
            gradient = update.gradient()
            if rest := unplaced(gradient, update.pieces):
                self.scene.record.unplaced[_name(update)] = rest
            for piece, record in self.side.pieces_of(update):
                ours = gradient[piece.local]
                record.gradient = self.scene.file.append(ours)
                record.has_gradient = not tensors.is_zero(ours)
                pulls = self.side.pulls.setdefault(piece.source, {})
                if self.scene.world_size > 1 and not any(pulls.get(label(piece.where), ())):
                    pulls[label(piece.where)] = tensors.sketch(ours)


class ComparedGradients(InRun):
    def gradients_ready(self, updates: Sequence[Update]) -> None:
        for update in updates:
            gradient, pieces = update.gradient(), self.side.pieces_of(update)
            if rest := unplaced(gradient, [piece for piece, _ in pieces]):
                self.scene.record.unplaced[_name(update)] = rest
            for piece, record in pieces:
                ours = gradient[piece.local]
                theirs = piece.source.stepped_at(self.scene.step, "gradient", piece.where)
                if theirs is None:
                    record.gradient = Difference(dd=tensors.square(ours))
                    continue
                record.gradient = tensors.difference(ours, theirs)
                if record.gradient.dd > 1e-10 * record.gradient.rr:
                    record.sketch = tensors.sketch(ours)
                    record.their_sketch = tensors.sketch(theirs)
                if not self.scene.options.own_gradients:
                    _replace(update, piece.local, self._moved(theirs))

    def _moved(self, gradient: Tensor) -> Tensor:
        """A twin's optimizer gets the gradient with a rounding, in the type that it computes in."""
        if not self.scene.options.jitter:
            return gradient
        own = max(rank.layout.optimizer_spacing for rank in self.side.recording.ranks.values())
        size = max(self.scene.options.jitter * tensors.spacing(gradient.dtype), own, key=abs) / 2
        return gradient + randomness.noise(gradient, size, by_row=False)


def _replace(update: Update, where: Selection, values: Tensor) -> None:
    attribute = optimizers.gradient_attribute(update.tensor)
    gradient = getattr(update.tensor, attribute)
    if update.scale != 1:
        values = values * update.scale
    if gradient.is_sparse:
        dense = gradient.to_dense()
        assign(dense, where, values)
        setattr(update.tensor, attribute, dense.to_sparse(gradient.sparse_dim()))
    else:
        assign(gradient, where, values)
