"""Finding a flat partition or a master copy in the tensors that it was made from.

Values cannot place a norm's weights, which are all alike. Order can: a partition is a stretch of
some list of tensors laid end to end, or the same share of each. Every such reading is checked
against every value.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.hooks import names
from shardcase.tracing.placement.selections import Piece, S, holds

Order = Sequence[tuple[S, int]]
"""Tensors, each with its offset in a buffer."""

_WINDOW = 6


def packed(sources: Iterable[S]) -> list[tuple[S, int]]:
    order, offset = [], 0
    for source in sources:
        order.append((source, offset))
        offset += source.size
    return order


def usual_lists(weights: Sequence[S]) -> list[list[S]]:
    """All, in either order; those with and without weight decay; and those of each module."""
    below: dict[str, list[S]] = {}
    for weight in weights:
        path = weight.name
        while path := names.parent(path):
            below.setdefault(path, []).append(weight)
    matrices = [w for w in weights if len(w.shape) > 1]
    vectors = [w for w in weights if len(w.shape) < 2]
    lists = [list(weights), list(weights[::-1]), matrices, vectors, *below.values()]
    return [members for members in lists if len(members) > 1]


def likeliest_shares(parts: int, rank: int, world_size: int) -> list[int]:
    """Which of `parts` shares a rank may have. Groups are mostly neighbours, or else strided."""
    return list(dict.fromkeys([rank % parts, rank * parts // world_size, *range(parts)]))


def readings(
    values: Tensor,
    orders: Sequence[Order[S]],
    rank: int,
    world_size: int,
    cuts: Sequence[Callable[..., Iterator[list[Piece[S]]]]] = (),
) -> Iterator[list[Piece[S]]]:
    """Each way to account for all of `values` but zero padding, the likeliest first."""
    divisors = [n for n in range(world_size, 0, -1) if world_size % n == 0]
    for choice, cut in itertools.product(range(world_size), cuts or (_even_cuts, _aligned_cuts)):
        for parts in (n for n in divisors if n > choice):
            share = likeliest_shares(parts, rank, world_size)[choice]
            for order in orders:
                for pieces in cut(order, len(values), share, parts):
                    if pieces and holds(values, pieces) and _rest_is_zero(values, pieces):
                        yield pieces


def of_each(
    values: Tensor, orders: Sequence[Order[S]], rank: int, world_size: int
) -> Iterator[list[Piece[S]]]:
    """Only the readings with a share of each tensor. A group of norms fits a stretch as well."""
    return readings(values, orders, rank, world_size, cuts=(_share_of_each,))


def _aligned_cuts(order: Order[S], size: int, share: int, parts: int) -> Iterator[list[Piece[S]]]:
    """A buffer may be padded by up to a few hundred elements, which its last part may leave off."""
    total = order[-1][1] + order[-1][0].size
    if 0 < size - total / parts <= min(256, size // 3 + 4):
        yield _stretch(order, share * size, size)
    if share == parts - 1 and 0 < total / parts - size <= min(256, size // 3 + 4):
        yield _stretch(order, total - size, size)


def _even_cuts(order: Order[S], size: int, share: int, parts: int) -> Iterator[list[Piece[S]]]:
    total = order[-1][1] + order[-1][0].size
    even = -(-total // parts)
    if size in (even, total - share * even) and size <= even:
        yield _stretch(order, share * even, size)
    uneven = share * (total // parts) + min(share, total % parts)
    if total % parts and size == total // parts + (share < total % parts):
        yield _stretch(order, uneven, size)
    yield from _share_of_each(order, size, share, parts)


def _share_of_each(order: Order[S], size: int, share: int, parts: int) -> Iterator[list[Piece[S]]]:
    if parts > 1 and len(order) > 1:
        pieces, offset = [], 0
        for source, _ in order:
            each = -(-source.size // parts)
            start, stop = share * each, min((share + 1) * each, source.size)
            if start < stop:
                pieces.append(
                    Piece(slice(offset, offset + stop - start), source, slice(start, stop))
                )
            offset += each
        if offset == size:
            yield pieces


def _stretch(order: Order[S], start: int, size: int) -> list[Piece[S]]:
    pieces = []
    for source, offset in order:
        low, high = max(start, offset), min(start + size, offset + source.size)
        if low < high:
            where = slice(low - offset, high - offset)
            pieces.append(Piece(slice(low - start, high - start), source, where))
    return pieces


def _rest_is_zero(values: Tensor, pieces: Sequence[Piece[S]]) -> bool:
    edges = [0, *(e for p in pieces for e in (p.local.start, p.local.stop)), len(values)]  # type: ignore[union-attr]
    return not any(values[a:b].any() for a, b in zip(edges[::2], edges[1::2], strict=True))


def shares_of_some(
    values: Tensor, sources: Sequence[S], rank: int, world_size: int
) -> list[Piece[S]]:
    """This rank's share of each of some tensors, as ZeRO-3 keeps a group that it has split."""
    pieces, offset = [], 0
    for source in sources:
        each = -(-source.size // world_size)
        start, stop = rank * each, min((rank + 1) * each, source.size)
        piece = Piece(slice(offset, offset + stop - start), source, slice(start, stop))
        if start < stop and offset + each <= len(values) and holds(values, [piece]):
            pieces.append(piece)
            offset += each
    return pieces if offset == len(values) and _rest_is_zero(values, pieces) else []


def search(values: Tensor, sources: Sequence[S]) -> list[Piece[S]]:
    """For any other layout: whole tensors in any order, of which the outer two may be cut short.

    Those that are found by their values come first. A gap between two of them is then filled if
    exactly the tensors that are listed between the two fit it.
    """
    found: list[tuple[int, Piece[S]]] = []
    for number, source in enumerate(sources):
        theirs = source.read(slice(0, source.size))
        if len(theirs) < _WINDOW or tensors.is_constant(theirs):
            continue
        starts = _occurrences(values, theirs[:_WINDOW])
        starts += [-at for at in _occurrences(theirs, values[:_WINDOW])]
        for start in starts:
            pieces = _stretch([(source, start)], 0, len(values))
            taken = any(_overlap(pieces[0], other) for _, other in found)
            if not taken and holds(values, pieces):
                found.append((number, pieces[0]))
                break
    found.sort(key=lambda pair: pair[1].local.start)  # type: ignore[union-attr]
    pieces = [piece for _, piece in found]
    for before, after in zip([None, *found], [*found, None], strict=True):
        pieces += _fill(values, sources, before, after) if found else []
    return pieces


def _fill(
    values: Tensor,
    sources: Sequence[S],
    before: tuple[int, Piece[S]] | None,
    after: tuple[int, Piece[S]] | None,
) -> list[Piece[S]]:
    low = before[1].local.stop if before else 0  # type: ignore[union-attr]
    high = after[1].local.start if after else len(values)  # type: ignore[union-attr]
    order = packed(sources[before[0] + 1 if before else 0 : after[0] if after else None])
    total = sum(source.size for source, _ in order)
    if low == high or (before and after and total != high - low):
        return []
    shift = low if before else high - total
    pieces = _stretch([(source, offset + shift) for source, offset in order], 0, high)
    return pieces if holds(values, pieces) else []


def _overlap(one: Piece[S], other: Piece[S]) -> bool:
    return bool(one.local.start < other.local.stop and other.local.start < one.local.stop)  # type: ignore[union-attr]


def _occurrences(values: Tensor, window: Tensor) -> list[int]:
    if len(values) < _WINDOW or len(window) < _WINDOW or tensors.is_constant(window):
        return []
    dtype = tensors.coarser(values.dtype, window.dtype)
    values, window = values.to(dtype), window.to(dtype)
    starts = torch.nonzero(values[: len(values) - _WINDOW + 1] == window[0])[:, 0]
    for offset in range(1, _WINDOW):
        starts = starts[values[starts + offset] == window[offset]]
    return starts[:8].tolist()
