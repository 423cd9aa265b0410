"""A run's tracer: it measures each step against the reference's, then takes the reference's values.

With the reference's gradient in place of its own, an optimizer that differs has only itself to
blame. With the reference's weights, no rounding carries over, and each step is a test of its own.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from shardcase.tracing import randomness, shards, tensors
from shardcase.tracing.placement import Placement
from shardcase.tracing.recording import Entry, Recording
from shardcase.tracing.records import Record
from shardcase.tracing.selections import (
    Piece,
    assign,
    compose,
    count,
    intervals,
    label,
    share_of,
    whole,
)
from shardcase.tracing.tracer import Tracer, Update, unplaced
from shardcase.tracing.weights import Weight

_LOOK_BACK = 200


class Follower(Tracer):
    def __init__(self, options: Record) -> None:
        super().__init__(options)
        with self.guarded():
            self._recording = Recording(options["reference"])
        self._resumed: bool = self.step > 0
        self._jitter: float = options.get("jitter", 0)
        self._adopt: str | None = options.get("adopt")
        self._adopted: set[int] = set()
        self._placement: Placement | None = None
        self._held: dict[Weight, list[Piece[Entry]]] = {}
        self._stepped_pieces: dict[int, list[tuple[str, Piece[Entry]]]] = {}
        self._pieces: Record = {}
        self.limit = min(self._recording.steps, math.inf if self.limit is None else self.limit)  # type: ignore[assignment]

    def grouped(self, parameters: list[Tensor]) -> None:
        super().grouped(parameters)
        if self._adopt and self._placement is None:
            with self.guarded():
                self.modules.names.add_owners({id(parameter) for parameter in parameters})
                self._take_initial_weights()

    def before_forward(self, module: nn.Module) -> None:
        super().before_forward(module)
        if self._adopt and self._placement is None:
            self._take_initial_weights()

    def _take_initial_weights(self) -> None:
        """Start from the reference's weights, by name, before a library has copied or cut them.

        How a plain shard was cut is an assumption here, which only an agreement confirms.
        """
        entries = self._recording.entries(0)
        for name, tensor in self.modules.names.weights():
            named = [entry for entry in entries if name in entry.parameter.names]
            named = [entry for entry in named if self.rank in entry.parameter.holders] or named
            if id(tensor) in self._adopted or len(named) != 1 or not tensors.readable(tensor):
                continue
            self._adopted.add(id(tensor))
            entry, where = named[0], share_of(tensor)
            if list(tensor.shape) != entry.shape:
                fused = shards.fused_in(name) if self._adopt == "fused" else 1
                cut = shards.usual_cut(tensor.shape, entry.shape, self.rank, fused)
                if cut is None or tensors.is_distributed(tensor):
                    continue
                where, self.layout["assumed"] = cut, True
            assign(tensor, whole(count(where)), entry.read(where))

    def prepare(self, updates: Sequence[Update]) -> None:
        if self._placement is None:
            self._placement = self._begin()
        new = [weight for weight in self.weights.all if weight not in self._held]
        if not new:
            return
        current = dict(self.modules.names.weights())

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

        self._placement.place(self.weights.all, gradients, self.step)
        for weight in new:
            own = Piece(whole(count(weight.share)), weight, weight.share)
            self._held[weight] = compose(own, self._placement.placed[weight].pieces)
            self._compare_weight(weight, weight.values())

    def _begin(self) -> Placement:
        """A resumed run may rightly go back to a checkpoint that is older than its last step."""
        expected = Placement(self._recording.entries(self.step), self.rank, self.world_size)
        trained = [w for w in self.weights.all if w.trainable and w.used and not w.constant]
        probes = sorted(trained, key=lambda weight: (weight.size < 256, weight.size))[:3]
        if not self._resumed or not probes:
            return expected
        if self.step <= self._recording.steps and any(map(expected.finds, probes)):
            return expected
        nearby = range(min(self.step + 1, self._recording.steps - 1), 0, -1)
        for step in [*nearby[:_LOOK_BACK], 0]:
            placement = Placement(self._recording.entries(step), self.rank, self.world_size)
            if all(map(placement.finds, probes)):
                self.layout["weights_of"] = step
                if 0 < step < self.step:
                    self.layout["start"] = self.step = step
                return placement
        return expected

    def on_weight(self, weight: Weight, tensor: Tensor) -> None:
        if weight in self._held and weight.used and weight.trainable:
            self._compare_weight(weight, tensors.flat(tensor))

    def _compare_weight(self, weight: Weight, values: Tensor) -> None:
        for piece in self._held[weight] if weight.used else []:
            theirs = piece.source.seen_at(self.step, piece.where)
            if theirs is not None:
                self._note_weights("used", piece, values[piece.local], theirs)

    def _note_weights(self, stage: str, piece: Piece[Entry], ours: Tensor, theirs: Tensor) -> None:
        dtype = tensors.coarser(ours.dtype, theirs.dtype)
        if not tensors.same(ours, theirs):
            found = {
                "stage": stage,
                "parameter": piece.source.number,
                "label": label(piece.where),
                "sums": tensors.difference(ours.to(dtype), theirs.to(dtype)),
                "spacing": tensors.spacing(dtype),
            }
            self.record.setdefault("weights", []).append(found)

    def _pieces_of(self, update: Update) -> list[tuple[str, Piece[Entry]]]:
        assert self._placement is not None
        if id(update.tensor) not in self._stepped_pieces:
            found = self._stepped_pieces[id(update.tensor)] = []
            for own in update.pieces:
                placed = self._placement.placed[own.source]
                for piece in compose(own, placed.pieces):
                    found.append((str(len(self._pieces)), piece))
                    self._pieces[found[-1][0]] = _describe(piece) | {
                        "certain": placed.certain,
                        "inferred": own.source in self.weights.inferred,
                    }
        return self._stepped_pieces[id(update.tensor)]

    def on_gradients(self, updates: Sequence[Update]) -> None:
        for update in updates:
            values, gradient = tensors.flat(update.tensor), update.gradient()
            pieces = self._pieces_of(update)
            if rest := unplaced(gradient, [piece for _, piece in pieces]):
                name = (
                    update.pieces[0].source.name if len(update.pieces) == 1 else "a flat partition"
                )
                self.record.setdefault("unplaced", {})[name] = rest
            for number, piece in pieces:
                found = self._compare_gradient(
                    update, piece, values[piece.local], gradient[piece.local]
                )
                self.record.setdefault("pieces", {})[number] = found

    def _compare_gradient(
        self, update: Update, piece: Piece[Entry], values: Tensor, ours: Tensor
    ) -> Record:
        entry, step = piece.source, self.step
        theirs = entry.stepped_at(step, "gradient", piece.where)
        before = entry.stepped_at(step, "before", piece.where)
        if theirs is None or before is None:
            return {"gradient": [tensors.square(ours), 0.0, 0.0]}
        self._note_weights("stepped", piece, values, before)
        found: Record = {"gradient": tensors.difference(ours, theirs)}
        if found["gradient"][0] > 1e-10 * found["gradient"][2]:
            found["sketches"] = [tensors.sketch(ours), tensors.sketch(theirs)]
        if update.settings != entry.settings_at(step):
            found["settings"] = [update.settings, entry.settings_at(step)]
        if self._jitter:
            size = self._jitter * tensors.spacing(theirs.dtype) / 2
            theirs = theirs + randomness.noise(theirs, size, by_row=False)
        gradient = update.tensor.grad
        assert gradient is not None
        if gradient.is_sparse:
            dense = gradient.to_dense()
            assign(dense, piece.local, theirs)
            update.tensor.grad = dense.to_sparse(gradient.sparse_dim())
        else:
            assign(gradient, piece.local, theirs if update.scale == 1 else theirs * update.scale)
        assign(update.tensor, piece.local, before)
        return found

    def on_updated(self, updates: Sequence[Update]) -> None:
        for update in updates:
            values = tensors.flat(update.tensor)
            for number, piece in self._pieces_of(update):
                after = piece.source.stepped_at(self.step, "after", piece.where)
                if after is None:
                    continue
                ours, dtype = values[piece.local], tensors.coarser(values.dtype, after.dtype)
                sums, size = [0.0, 0.0, 0.0], 0.0
                if not tensors.same(ours, after):
                    before = piece.source.stepped_at(self.step, "before", piece.where)
                    sums = tensors.difference(ours.to(dtype), after.to(dtype), before)
                    size = tensors.square(after)
                found = {"update": sums, "square": size, "spacing": tensors.spacing(dtype)}
                self.record["pieces"][number] |= found
                assign(update.tensor, piece.local, after)

    def describe(self) -> Record:
        if self._placement is None:
            return {"weights": {}, "pieces": {}, "modules": {}}
        weights = {}
        for weight, pieces in self._held.items():
            placed, namesakes = self._placement.placed[weight], self._placement.namesakes(weight)
            about: Record = {
                "pieces": [_describe(piece) for piece in pieces],
                "namesakes": [entry.number for entry in namesakes],
                "found": placed.found,
                "certain": placed.certain,
                "reordered": any(
                    p.source in namesakes
                    and p.source.shape == weight.shape
                    and label(p.where) != label(p.local)
                    for p in placed.pieces
                ),
                "shape": weight.shape,
                "share": label(weight.share),
                "checksum": weight.checksum,
                "constant": weight.constant,
                "used": weight.used,
            }
            if namesakes and not placed.found:
                about["resemblance"] = _resemblance(weight, namesakes[0])
            weights[weight.name] = about
        modules = self._placement.modules(list(self.modules.names.modules))
        return {"weights": weights, "pieces": self._pieces, "modules": modules}


def _describe(piece: Piece[Entry]) -> Record:
    where = piece.where
    return {"parameter": piece.source.number, "label": label(where), "intervals": intervals(where)}


def _resemblance(weight: Weight, entry: Entry) -> Record:
    """Another draw from the same initialiser has the same spread, and no correlation."""
    ours, theirs = weight.values().float(), entry.read().float()
    spreads = [float(values.std(correction=0)) for values in (ours, theirs)]
    correlation = 0.0
    if weight.shape == entry.shape and min(spreads) > 0:
        correlation = float(torch.corrcoef(torch.stack([ours, theirs[weight.share]]))[0, 1])
    return {"spreads": spreads, "correlation": correlation, "size": len(ours)}
