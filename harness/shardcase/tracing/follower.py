"""What the probes of a run share: the reference's values, and where the run's tensors lie in them.

A run is measured against the reference, and then takes the reference's values. With the reference's
gradient in place of its own, an optimizer that differs has only itself to blame. With the
reference's weights, no rounding carries over, and each step is a test of its own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.placement.placement import Placement
from shardcase.tracing.placement.recording import Entry, Recording
from shardcase.tracing.placement.selections import (
    Piece,
    compose,
    count,
    intervals,
    label,
    to_elements,
    whole,
)
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.scene import Scene, Update
from shardcase.tracing.trace import (
    ComparedUpdate,
    Counterpart,
    HeldWeight,
    Link,
    PlacedPiece,
    Resemblance,
    Stored,
)

_LOOK_BACK = 200


class Follower:
    def __init__(self, scene: Scene) -> None:
        assert scene.options.reference is not None
        self.scene = scene
        self.recording = Recording(scene.options.reference)
        self.aliases = scene.options.aliases[scene.rank] if scene.options.aliases else {}
        self.placement: Placement | None = None
        """Made at the first optimizer step, since gradients help to place weights."""
        self.held: dict[Weight, list[Piece[Entry]]] = {}
        """Where this rank's elements of each weight lie."""
        self._pieces: dict[int, list[tuple[Piece[Entry], int]]] = {}
        self._compared: dict[int, ComparedUpdate] = {}
        self._counterparts: tuple[int, dict[str, Counterpart]] = 0, {}
        scene.weights.store = self._store

    def _store(self, name: str, values: Tensor) -> tuple[Stored, tensors.TensorFile]:
        """Writing is the largest cost of a trace, and a run mostly starts as the reference does."""
        known = self.recording.stored_copy(name, self.scene.step, values)
        return known or (self.scene.file.append(values), self.scene.file)

    def has_had_enough(self) -> bool:
        return self.scene.step >= self.recording.steps

    def prepare(self, updates: Sequence[Update]) -> list[Weight]:
        """Place the weights that are new, and return them. The step's number may change here."""
        scene = self.scene
        if self.placement is None:
            self.placement = self._begin()
        new = [weight for weight in scene.weights.all if weight not in self.held]
        if not new:
            return []
        current = dict(scene.names.weights())

        def gradients(weight: Weight) -> list[tuple[Piece[Weight], Tensor]]:
            found = [
                (p, u.gradient()[p.local]) for u in updates for p in u.pieces if p.source is weight
            ]
            held = current.get(weight.name)
            if not found and held is not None and held.is_leaf and held.grad is not None:
                values = tensors.flat(held.grad)
                if len(values) == weight.size:
                    return [(Piece(whole(weight.size), weight, whole(weight.size)), values)]
            return found

        self.placement.place(scene.weights.all, gradients, scene.step)
        for weight in new:
            own = Piece(whole(count(weight.share)), weight, weight.share)
            self.held[weight] = self.in_reference(own)
        return new

    def _begin(self) -> Placement:
        """A resumed run may rightly go back to a checkpoint that is older than its last step."""
        scene = self.scene
        entries = self.recording.entries(scene.step)
        expected = Placement(entries, scene.rank, scene.world_size, self.aliases)
        trained = [w for w in scene.weights.all if w.trainable and w.used and not w.constant]
        samples = sorted(trained, key=lambda weight: (weight.size < 256, weight.size))[:3]
        if not scene.step or not samples:
            return expected
        # A reference that has ended has no weights for the step after its last.
        last_recorded = self.recording.steps if self.recording.stopped else self.recording.steps - 1
        if scene.step <= last_recorded and any(map(expected.finds, samples)):
            return expected
        nearby = range(min(scene.step + 1, self.recording.steps - 1), 0, -1)
        for step in [*nearby[:_LOOK_BACK], 0]:
            placement = Placement(self.recording.entries(step), scene.rank, scene.world_size)
            if all(map(placement.finds, samples)):
                scene.layout.weights_of = step
                if 0 < step < scene.step:
                    scene.layout.start = scene.step = step
                return placement
        return expected

    def in_reference(self, own: Piece[Weight]) -> list[Piece[Entry]]:
        """Follow a piece of one of this rank's weights on into the reference's parameters."""
        if self.placement is None or own.source not in self.placement.placed:
            return []
        return compose(own, self.placement.placed[own.source].pieces)

    def counterparts(self) -> dict[str, Counterpart]:
        """For each module, the reference's that holds the same parameters."""
        modules = self.scene.names.modules
        known = len(self.held) + len(modules)
        if self.placement is not None and self._counterparts[0] != known:
            self._counterparts = known, self.placement.modules(list(modules))
        return self._counterparts[1]

    def open_records(self, updates: Sequence[Update]) -> None:
        """Add a record for each piece that is about to be stepped, for the probes to fill in."""
        for update in updates:
            if update.position not in self._pieces:
                self._pieces[update.position] = self._find_pieces(update)
            for _, number in self._pieces[update.position]:
                self._compared[number] = ComparedUpdate(number)
                self.scene.record.compared.append(self._compared[number])

    def pieces_of(self, update: Update) -> list[tuple[Piece[Entry], ComparedUpdate]]:
        return [(piece, self._compared[number]) for piece, number in self._pieces[update.position]]

    def _find_pieces(self, update: Update) -> list[tuple[Piece[Entry], int]]:
        """Each with its place in the layout's list of pieces."""
        assert self.placement is not None
        scene, found = self.scene, []
        for own in update.pieces:
            for piece in self.in_reference(own):
                described = _describe(piece)
                described.certain = self.placement.placed[own.source].certain
                described.inferred = own.source in scene.weights.inferred
                found.append((piece, len(scene.layout.pieces)))
                scene.layout.pieces.append(described)
        return found

    def describe(self) -> None:
        scene = self.scene
        for weight, pieces in self.held.items():
            scene.layout.weights[weight.name] = self._describe_weight(weight, pieces)
        scene.layout.counterparts = self.counterparts()
        if not scene.layout.compiled:
            return
        for position, found in self._pieces.items():
            for piece, _ in found:
                local, where = (to_elements(s, scene.file) for s in (piece.local, piece.where))
                scene.layout.links.append(Link(position, local, where))

    def _describe_weight(self, weight: Weight, pieces: Sequence[Piece[Entry]]) -> HeldWeight:
        assert self.placement is not None
        placed, namesakes = self.placement.placed[weight], self.placement.namesakes(weight)
        described = HeldWeight(
            shape=weight.shape,
            pieces=[_describe(piece) for piece in pieces],
            namesakes=[entry.number for entry in namesakes],
            share=label(weight.share),
            checksum=weight.checksum,
            found=placed.found,
            certain=placed.certain,
            constant=weight.constant,
            used=weight.used,
            loaded=self.scene.names.was_loaded(weight.name),
        )
        for piece in placed.pieces:
            if piece.source in namesakes and piece.source.shape == weight.shape:
                described.reordered |= label(piece.where) != label(piece.local)
        if namesakes and not placed.found:
            described.resemblance = _resemblance(weight, namesakes[0], self.scene.world_size)
        return described


def _describe(piece: Piece[Entry]) -> PlacedPiece:
    return PlacedPiece(piece.source.number, label(piece.where), intervals(piece.where))


def _resemblance(weight: Weight, entry: Entry, world_size: int) -> Resemblance:
    """Another draw from the same initialiser has the same mean and spread, and no correlation."""
    ours, theirs = weight.values(), entry.read()
    dtype = tensors.coarser(ours.dtype, theirs.dtype)
    ours, theirs = ours.to(dtype).float(), theirs.to(dtype).float()
    drawn, beside = ours, None
    if weight.shape == entry.shape:
        beside = theirs[weight.share]
        differs = ours != beside
        # Where each shard is drawn by itself, two layouts have some shards' numbers in common.
        if 4 * int(differs.sum()) >= len(ours):
            drawn, beside = ours[differs], beside[differs]
    found = Resemblance(
        size=len(drawn),
        spread=float(drawn.std(correction=0)),
        their_spread=float(theirs.std(correction=0)),
        shift=float(drawn.mean() - theirs.mean()),
    )
    if beside is not None and found.spread > 0 and found.their_spread > 0:
        found.correlation = float(torch.corrcoef(torch.stack([drawn, beside]))[0, 1])
    if not weight.constant and not _repeats(theirs.view(entry.shape), world_size):
        found.repeats = _repeats(ours.view(weight.local_shape), world_size)
    return found


def _repeats(values: Tensor, world_size: int) -> bool:
    for axis, length in enumerate(values.shape):
        for parts in range(2, world_size + 1):
            if world_size % parts == 0 and length % parts == 0:
                first, second, *_ = values.chunk(parts, axis)
                if first.numel() >= 4 and torch.equal(first, second):
                    return True
    return False
