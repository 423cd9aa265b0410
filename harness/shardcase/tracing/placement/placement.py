"""Which of the reference's elements each of a rank's weights holds.

Values decide where they can. Where several places have the same values, as norms and cloned layers
do, the weights beside it say which is meant: by their names, their order and their rows. A gradient
that fits another of those places far better overrules that.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.hooks import names
from shardcase.tracing.placement import partitions, shards
from shardcase.tracing.placement.recording import Entry
from shardcase.tracing.placement.selections import (
    Piece,
    block,
    compact,
    compose,
    holds,
    indices,
    take,
    whole,
)
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.trace import Counterpart

Pieces = list[Piece[Entry]]
Gradients = Callable[[Weight], list[tuple[Piece[Weight], Tensor]]]
"""What this rank has of a weight's gradient."""

_FITS = 0.1
"""Gradients within this angle, in radians, are not alike by chance."""


@dataclass
class Placed:
    pieces: Pieces = field(default_factory=list)
    """Their `local` counts in the weight's global shape."""
    found: bool = True
    """False if its values are nowhere in the reference. It then lies where its name says."""
    certain: bool = True


@dataclass(frozen=True)
class _Expected:
    """What the weights that are already placed say of another's place."""

    name: str | None
    numbers: list[int]
    """By its distance in the forward pass from the placed weight before it, and the one after."""
    ranks: set[int]
    """Those of the reference that hold its neighbour."""
    taken: set[Entry]
    rank: int

    def unlikeliness(self, entry: Entry) -> tuple[bool, bool, bool, bool, list[int]]:
        holders = entry.parameter.holders
        return (
            self.name not in entry.parameter.names,
            entry in self.taken,
            not self.ranks & holders.keys(),
            self.rank not in holders,
            sorted(abs(entry.number - number) for number in self.numbers),
        )


class Placement:
    def __init__(
        self,
        entries: Sequence[Entry],
        rank: int,
        world_size: int,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """`aliases` are the reference's names for this rank's weights, where those are known."""
        self._aliases = aliases or {}
        self.placed: dict[Weight, Placed] = {}
        self._entries, self._rank, self._world_size = entries, rank, world_size
        self._rows = shards.RowIndex(entries)
        self._weights: Sequence[Weight] = ()

    def finds(self, weight: Weight) -> bool:
        return next(self._options(weight, self._entries), None) is not None

    def place(self, weights: Sequence[Weight], gradients: Gradients, step: int) -> None:
        self._weights = weights
        new = [weight for weight in weights if weight not in self.placed]
        # Those that values can place go first, to guide the others.
        for weight in sorted(new, key=lambda w: (w.constant, len(w.shape) < 2)):
            self.placed[weight] = self._place(weight, gradients, step)

    def namesakes(self, weight: Weight) -> list[Entry]:
        own = {self._aliases.get(name, name) for name in weight.names}
        return [entry for entry in self._entries if own & set(entry.parameter.names)]

    def _place(self, weight: Weight, gradients: Gradients, step: int) -> Placed:
        """The likeliest place that has the weight's values, unless its gradient says otherwise."""
        expected = self._expectation(weight)
        ranked = sorted(self._entries, key=expected.unlikeliness)
        options = self._options(weight, ranked)
        first = next(options, None)
        named = [
            e for e in ranked if expected.name in e.parameter.names and e.shape == weight.shape
        ]
        if first is None or (named and _is_only_partly(weight, first, named[0])):
            pieces = [Piece(whole(weight.size), e, whole(e.size)) for e in named[:1]]
            return Placed(pieces, found=False)
        second = next(options, None)
        if second is None:
            return Placed(first)
        ours = gradients(weight)
        angle = _angle(ours, first, step)
        if angle > 1e-3:
            others = itertools.chain([second], options) if ours else ()
            angles = ((_angle(ours, option, step), option) for option in others)
            least, best = min(angles, key=lambda pair: pair[0], default=(angle, first))
            if least < min(_FITS, angle / 4):
                return Placed(best)
        entry = first[0].source
        known = expected.name in entry.parameter.names or set(expected.numbers) == {entry.number}
        known &= entry.size == weight.size or not weight.constant
        return Placed(
            first, certain=angle < _FITS or known or bool(self._beside(weight, weight.values()))
        )

    def _expectation(self, weight: Weight) -> _Expected:
        position = self._weights.index(weight)
        anchors = [
            (number, other, placed.pieces)
            for number, other in enumerate(self._weights)
            if (placed := self.placed.get(other))
            and placed.pieces
            and placed.found
            and placed.certain
        ]
        taken = {
            p.source
            for w, placed in self.placed.items()
            for p in placed.pieces
            if p.source.size == w.size
        }
        if not anchors or weight.name in self._aliases:
            name: str | None = self._aliases.get(weight.name, weight.name)
            return _Expected(name, [], {self._rank}, taken, self._rank)
        _, other, pieces = max(
            anchors, key=lambda a: (_shared(a[1].name, weight.name), -abs(a[0] - position))
        )
        name = renamed(weight.name, other.name, counterpart(other.name, pieces[0].source))
        # A tied weight has one number for its several places.
        order = [
            (n, p.source.number)
            for n, _, own in anchors
            for p in own
            if len(p.source.parameter.names) == 1
        ]
        before, after = [o for o in order if o[0] < position], [o for o in order if o[0] > position]
        numbers = [
            nearest(theirs for _, theirs in side) + position - nearest(ours for ours, _ in side)
            for side, nearest in ((before, max), (after, min))
            if side
        ]
        return _Expected(name, numbers, set(pieces[0].source.parameter.holders), taken, self._rank)

    def _options(self, weight: Weight, ranked: Sequence[Entry]) -> Iterator[Pieces]:
        """Every place that has the weight's values, the likeliest first."""
        values, any_found = weight.values(), False
        everything = whole(len(values))
        if beside := self._beside(weight, values):
            any_found = True
            yield _globally(weight, beside)
        for entry in ranked:
            if entry.size == weight.size and holds(
                values, [Piece(everything, entry, weight.share)]
            ):
                any_found = True
                yield [Piece(whole(weight.size), entry, whole(entry.size))]
            for picks in shards.even_cuts(
                weight.local_shape, entry.shape, self._rank, self._world_size
            ):
                if tensors.same(values[:1], entry.read(shards.first_of(entry.shape, picks))):
                    pieces = [Piece(everything, entry, block(entry.shape, picks))]
                    if entry.size != weight.size and holds(values, pieces):
                        any_found = True
                        yield _globally(weight, pieces)
        if any_found:
            return
        if len(weight.shape) > 1 and not weight.constant:
            found = {piece.source: piece for piece in self._rows.find(values, weight.local_shape)}
            pieces = [found[entry] for entry in ranked if entry in found]
            yield from (_globally(weight, option) for option in _combinations(pieces, len(values)))
        elif len(weight.shape) == 1:
            yield from (_globally(weight, option) for option in self._flat(values, ranked))

    def _flat(self, values: Tensor, ranked: Sequence[Entry]) -> Iterator[Pieces]:
        """A module may keep its share of several parameters as one vector."""
        lists = [*partitions.usual_lists(self._entries), *([entry] for entry in ranked)]
        orders = [partitions.packed(members) for members in lists]
        found = False
        for pieces in partitions.readings(values, orders, self._rank, self._world_size):
            found = True
            yield pieces
        if not found and (pieces := partitions.search(values, self._entries)):
            yield pieces

    def _beside(self, weight: Weight, values: Tensor) -> Pieces:
        """A bias is split, fused and permuted as the rows of its matrix are."""
        module, _, attribute = weight.name.rpartition(".")
        if len(weight.shape) != 1 or weight.distributed:
            return []
        for other, placed in self.placed.items():
            if names.parent(other.name) != module or not placed.found:
                continue
            if (
                len(placed.pieces) == 1
                and placed.pieces[0].source.shape == other.shape
                and isinstance(placed.pieces[0].where, slice)
            ):
                continue
            for axis in (a for a, size in enumerate(other.shape) if size == weight.size):
                pieces = [self._rows_of(p, other, axis, attribute) for p in placed.pieces]
                if pieces and all(pieces) and holds(values, found := [p for p in pieces if p]):
                    return found
        return []

    def _rows_of(
        self, piece: Piece[Entry], matrix: Weight, axis: int, attribute: str
    ) -> Piece[Entry] | None:
        name = names.join(names.parent(counterpart(matrix.name, piece.source)), attribute)
        ranks = piece.source.parameter.holders.keys()
        for entry in self._entries:
            if name in entry.parameter.names and ranks & entry.parameter.holders.keys():
                rows = shards.positions(piece, matrix.shape, axis)
                if rows and entry.shape == [piece.source.shape[axis]]:
                    return Piece(compact(rows[0]), entry, compact(rows[1]))
        return None

    def modules(self, paths: Sequence[str]) -> dict[str, Counterpart]:
        """Each module's counterpart in the reference, if it holds the same parameters."""
        pairs = [
            (name, counterpart(name, piece.source), weight, piece)
            for weight, placed in self.placed.items()
            for name in weight.names
            for piece in placed.pieces
        ]
        theirs = {name for entry in self._entries for name in entry.parameter.names}
        mapped: dict[str, Counterpart] = {}
        homes: dict[str, str] = {"": ""}
        for path in paths:
            inside = [pair for pair in pairs if not path or pair[0].startswith(f"{path}.")]
            if not inside:
                if (home := homes.get(names.parent(path))) is not None:
                    homes[path] = names.join(home, path.rpartition(".")[2])
                    mapped[path] = Counterpart(homes[path])
                continue
            home = ".".join(_common([names.parent(pair[1]) for pair in inside]))
            kept: str | None = ""
            if path:
                kept = renamed(f"{path}.", *inside[0][:2])
            if kept is not None and all(pair[1].startswith(kept) for pair in inside):
                home = kept.rstrip(".")
            homes[path] = home
            below = {name for name in theirs if not home or name.startswith(f"{home}.")}
            if below == {pair[1] for pair in inside}:
                own = [pair[2:] for pair in inside if names.parent(pair[0]) == path]
                mapped[path] = Counterpart(home, _columns(own))
        return mapped


def _is_only_partly(weight: Weight, pieces: Pieces, namesake: Entry) -> bool:
    """Two layouts that draw a weight shard by shard may have some of its rows in common."""
    if weight.distributed or any(piece.source is not namesake for piece in pieces):
        return False
    return sum(piece.size for piece in pieces) < weight.size


def _columns(own: Sequence[tuple[Weight, Piece[Entry]]]) -> list[list[int]]:
    """Which of the reference's features a layer that is split by its outputs may be returning."""
    options = []
    for weight, piece in own:
        if len(weight.shape) == 2 and not weight.distributed and weight.shape != piece.source.shape:
            found = (shards.positions(piece, weight.shape, axis) for axis in (0, 1))
            options += [rows[1].tolist() for rows in found if rows]
    return options


def counterpart(name: str, entry: Entry) -> str:
    if name in entry.parameter.names:
        return name
    return entry.name


def renamed(name: str, ours: str, theirs: str) -> str | None:
    """`name` in the reference, given that `ours` is called `theirs` there."""
    before, after = ours.split("."), theirs.split(".")
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    parts = name.split(".")
    shared = _shared(name, ours)
    if shared >= len(before):
        return ".".join([*after, *parts[len(before) :]])
    # The two differ further in as well, as a fused `qkv` and a `q` do.
    inner = len(before) - shared
    if _shared(ours, theirs) >= shared > 0 or (not shared and _shared(ours, theirs)):
        return name
    if shared and inner < len(after):
        return ".".join([*after[:-inner], *parts[shared:]])
    return None


def _shared(one: str, other: str) -> int:
    return len(_common([one, other]))


def _common(paths: Sequence[str]) -> list[str]:
    levels = zip(*(path.split(".") for path in paths), strict=False)
    return [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]


def _globally(weight: Weight, pieces: Pieces) -> Pieces:
    return [Piece(take(weight.share, p.local), p.source, p.where) for p in pieces]


def _combinations(pieces: Pieces, size: int) -> Iterator[Pieces]:
    """Sets of pieces that do not overlap. Each begins with one that the earlier ones left out."""
    left = sorted(pieces, key=lambda piece: -piece.size)
    most = 0
    while left:
        taken = torch.zeros(size, dtype=torch.bool, device="cpu")
        option = []
        for piece in left:
            if not taken[piece.local].any():
                taken[piece.local] = True
                option.append(piece)
        left = [piece for piece in left if piece not in option]
        if int(taken.sum()) >= most:
            most = int(taken.sum())
            yield option


def _angle(gradients: Sequence[tuple[Piece[Weight], Tensor]], option: Pieces, step: int) -> float:
    """The sine between our gradient and the reference's in that place, which no factor changes."""
    dd = dr = rr = 0.0
    for piece, values in gradients:
        for inner in compose(Piece(whole(piece.size), piece.source, piece.where), option):
            theirs = inner.source.stepped_at(step, "gradient", inner.where)
            if theirs is not None:
                sums = tensors.difference(values[indices(inner.local)], theirs)
                dd, dr, rr = dd + sums.dd, dr + sums.dr, rr + sums.rr
    ours = dd + 2 * dr + rr
    if min(rr, ours) <= 0 or dr + rr <= 0:
        return 1.0
    return float(max(0.0, 1 - (dr + rr) ** 2 / (rr * ours)) ** 0.5)
