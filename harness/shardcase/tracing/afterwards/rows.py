"""Finding one side's rows among the other's.

Ranks and micro-batches may divide a batch in any way and any order, so an output is a set of rows.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_QUERIES = 1024


@dataclass(frozen=True)
class Match:
    missed: float
    total: float
    factor: float = 1.0

    @property
    def error(self) -> float:
        if not self.total:
            return float(self.missed > 0)
        return math.sqrt(self.missed / self.total)


def nearest(queries: Tensor, rows: Tensor, *, scaled: bool = False) -> Match:
    """How far each query is from its nearest row. With `scaled`, all may differ by one factor."""
    queries = queries[:: -(-len(queries) // _QUERIES)]
    squares = rows.square().sum(1)
    chosen = []
    for part in queries.split(max(1, (1 << 23) // len(rows))):
        products = part @ rows.T
        if scaled:
            chosen.append(rows[(products / squares.sqrt().clamp_min(1e-30)).argmax(1)])
        else:
            chosen.append(rows[(2 * products - squares).argmax(1)])
    near = torch.cat(chosen)
    total, factor = float(near.square().sum()), 1.0
    if scaled and total:
        factor = float((queries * near).sum()) / total
    missed = float((queries - factor * near).square().sum())
    return Match(missed, max(total * factor**2, float(queries.square().sum())), factor)


def distance(ours: Tensor, theirs: Tensor) -> float:
    """A side that has more rows may have some of its own, such as padding."""
    forward = nearest(ours, theirs).error
    if len(ours) == len(theirs):
        return max(forward, nearest(theirs, ours).error)
    if forward < 1e-6:
        return forward
    return min(forward, nearest(theirs, ours).error)
