"""The ways in which a shard may have been cut from a parameter, and finding it by its rows."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.placement.partitions import likeliest_shares
from shardcase.tracing.placement.recording import Entry
from shardcase.tracing.placement.selections import (
    Piece,
    Selection,
    block,
    compact,
    holds,
    indices,
    whole,
)

_FUSED = (1, 2, 3)
"""How many projections one matrix may hold, each of which is split by itself."""
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def chunk(full: int, parts: int, share: int, fused: int = 1) -> Tensor:
    return indices(whole(full)).view(fused, parts, -1)[:, share].reshape(-1)


def even_cuts(
    shape: Sequence[int], full: Sequence[int], rank: int, world_size: int
) -> Iterator[dict[int, Tensor]]:
    """The positions that an even split gives a shard on each axis that it is shorter in."""
    if len(shape) != len(full) or any(n % m for m, n in zip(shape, full, strict=True)):
        return
    options = {}
    for axis, (ours, theirs) in enumerate(zip(shape, full, strict=True)):
        if (parts := theirs // ours) > world_size:
            return
        if parts > 1:
            shares = likeliest_shares(parts, rank, world_size)
            fusings = [fused for fused in _FUSED if ours % fused == 0]
            options[axis] = [chunk(theirs, parts, s, fused) for fused in fusings for s in shares]
    if options:
        for picks in itertools.product(*options.values()):
            yield dict(zip(options, picks, strict=True))


def fused_in(name: str) -> int:
    """How many projections a parameter of this name usually holds."""
    if re.search("qkv|query_key_value|c_attn|in_proj", name):
        return 3
    if re.search("gate_up|kv|w13", name):
        return 2
    return 1


def usual_cut(shape: Sequence[int], full: Sequence[int], rank: int, fused: int) -> Selection | None:
    """A shard as Megatron cuts it, among neighbouring ranks. Its first axis may end in padding."""
    axes = [
        axis for axis, sizes in enumerate(zip(shape, full, strict=False)) if sizes[0] != sizes[1]
    ]
    if len(shape) != len(full) or len(axes) != 1:
        return None
    ours, theirs = shape[axes[0]], full[axes[0]]
    parts = -(-theirs // ours)
    if theirs % ours == 0:
        if ours % fused:
            fused = 1
        return block(full, {axes[0]: chunk(theirs, parts, rank % parts, fused)})
    if axes != [0]:
        return None
    rows = indices(whole(theirs))[rank % parts * ours :][:ours]
    return block(full, {0: rows})


def first_of(full: Sequence[int], picks: dict[int, Tensor]) -> slice:
    start = sum(
        int(positions[0]) * math.prod(full[axis + 1 :]) for axis, positions in picks.items()
    )
    return slice(start, start + 1)


def _views(shape: Sequence[int]) -> list[tuple[tuple[int, ...], int]]:
    """The shapes and axes along which to slice. Heads may be an axis of their own on one side."""
    views = [(tuple(shape), axis) for axis in range(len(shape))]
    if len(shape) > 2:
        views.append(((math.prod(shape[:-1]), shape[-1]), 0))
        views.append(((shape[0], math.prod(shape[1:])), 1))
    return [(view, axis) for view, axis in views if math.prod(view) // view[axis] > 1]


def _slices(values: Tensor, shape: Sequence[int], axis: int) -> Tensor:
    return values.view(*shape).movedim(axis, 0).reshape(shape[axis], -1)


@functools.cache
def _multipliers(length: int) -> Tensor:
    generator = torch.Generator().manual_seed(length)
    return torch.randint(1 << 62, (length,), generator=generator, device="cpu")


def _hashes(rows: Tensor) -> list[int | None]:
    """None for a constant row, which could be anyone's."""
    found: list[int | None] = []
    for part in rows.split(max(1, (1 << 20) // rows.shape[1])):
        bits = part.contiguous().view(_INTEGERS[part.element_size()]).long()
        sums = (bits * _multipliers(rows.shape[1])).sum(1).tolist()
        varied = (bits != bits[:, :1]).any(1).tolist()
        found += [total if varies else None for total, varies in zip(sums, varied, strict=True)]
    return found


class RowIndex:
    """Every row and column of the reference, by its values.

    A shard keeps whole rows or whole columns, in any order and fused with any others. Unlike single
    values, these are unique even in half precision. A transposed shard's rows are found as columns.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._tables: dict[
            tuple[Entry, torch.dtype, tuple[int, ...], int], dict[int | None, int]
        ] = {}

    def _table(
        self, entry: Entry, dtype: torch.dtype, shape: tuple[int, ...], axis: int
    ) -> dict[int | None, int]:
        key = entry, dtype, shape, axis
        if key not in self._tables:
            table: dict[int | None, int] = {}
            for row, value in enumerate(_hashes(_slices(entry.read().to(dtype), shape, axis))):
                table[value] = -1 if value is None or value in table else row
            self._tables[key] = table
        return self._tables[key]

    def find(self, values: Tensor, shape: Sequence[int]) -> list[Piece[Entry]]:
        """Each entry's part of the shard. They overlap where entries have the same values."""
        best: dict[Entry, Piece[Entry]] = {}
        for view, axis in _views(shape):
            length = math.prod(view) // view[axis]
            hashes: dict[torch.dtype, list[int | None]] = {}
            for entry in self._entries:
                for full, along in _views(entry.shape):
                    if entry.size // full[along] != length:
                        continue
                    dtype = tensors.coarser(values.dtype, entry.read(whole(1)).dtype)
                    if dtype not in hashes:
                        hashes[dtype] = _hashes(_slices(values.to(dtype), view, axis))
                    table = self._table(entry, dtype, full, along)
                    rows = [table.get(value, -1) for value in hashes[dtype]]
                    if max(rows) < 0:
                        continue
                    piece = _piece(values, view, axis, entry, full, along, rows)
                    if holds(values, [piece]) and piece.size > getattr(best.get(entry), "size", 0):
                        best[entry] = piece
        return list(best.values())


def _piece(
    values: Tensor,
    view: Sequence[int],
    axis: int,
    entry: Entry,
    full: Sequence[int],
    along: int,
    rows: list[int],
) -> Piece[Entry]:
    if min(rows) < 0:
        _follow_neighbours(rows, _slices(values, view, axis), _slices(entry.read(), full, along))
    found = torch.tensor(rows, device="cpu")
    kept = (found >= 0).nonzero()[:, 0]
    if axis == along and len(view) == len(full):
        return Piece(block(view, {axis: kept}), entry, block(full, {along: found[kept]}))
    ours = _slices(indices(whole(len(values))), view, axis)[kept].reshape(-1)
    theirs = _slices(indices(whole(entry.size)), full, along)[found[kept]].reshape(-1)
    ours, order = ours.sort()
    return Piece(compact(ours), entry, compact(theirs[order]))


def _follow_neighbours(rows: list[int], ours: Tensor, theirs: Tensor) -> None:
    """A row that is not unique, as a padding token's zeros, lies next to its neighbour's."""
    taken = set(rows)
    for direction in (1, -1):
        for row in range(1, len(rows)) if direction == 1 else range(len(rows) - 2, -1, -1):
            guess = rows[row - direction] + direction
            free = rows[row - direction] >= 0 and 0 <= guess < len(theirs) and guess not in taken
            if rows[row] < 0 and free and tensors.same(ours[row], theirs[guess]):
                rows[row] = guess
                taken.add(guess)


def positions(piece: Piece[Entry], shape: Sequence[int], axis: int) -> tuple[Tensor, Tensor] | None:
    """Which positions on a matrix's `axis` are which on the same axis of the entry."""
    full = piece.source.shape
    if len(shape) != len(full) or len(shape) < 2:
        return None
    ours = indices(piece.local) // math.prod(shape[axis + 1 :]) % shape[axis]
    theirs = indices(piece.where) // math.prod(full[axis + 1 :]) % full[axis]
    table = torch.full((shape[axis],), -1, dtype=torch.int32, device="cpu")
    table[ours] = theirs
    if not torch.equal(table[ours], theirs):
        return None
    kept = (table >= 0).nonzero()[:, 0]
    return kept, table[kept]
