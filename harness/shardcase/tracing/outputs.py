"""Comparing what a run's modules read and returned in one step with the reference's.

Ranks and micro-batches may divide a batch in any way and any order. So an output is a set of rows,
each of which is looked for on the other side, and data is compared by how often each value occurs.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from shardcase.tracing import records, shards, tensors
from shardcase.tracing.records import Record

_QUERIES = 1024
_LOOK_BACK = 200
_Use = tuple[str, int]
"""A module, and which of its calls in one forward pass."""


class _Side:
    """One step of one trace, under the reference's names."""

    def __init__(self, folder: str, step: int) -> None:
        self.ranks = records.read_ranks(folder)
        self._files = [tensors.TensorFile(rank.folder / "calls") for rank in self.ranks]
        self.calls: dict[_Use, dict[int, list[Record]]] = {}
        self.columns: dict[tuple[_Use, int], list[list[int]]] = {}
        self.data: dict[tuple[str, str], dict[int, list[Record]]] = {}
        self.cut_short = False
        for rank in self.ranks:
            mapped, record = rank.layout.get("modules"), rank.step(step)
            self.cut_short |= record.get("cut_short", False)
            earlier: Counter[str] = Counter()
            for call in record.get("calls", []):
                about = {"name": call["name"]} if mapped is None else mapped.get(call["name"])
                name = about["name"] if about else call["name"]
                if about:
                    use = name, earlier[name]
                    self.calls.setdefault(use, {}).setdefault(rank.rank, []).append(call)
                    self.columns[use, rank.rank] = about.get("columns", [])
                    earlier[name] += 1
                if call["outermost"]:
                    earlier.clear()
                for key, kept in call["inputs"].items():
                    if kept["data"] and (about or call["outermost"]):
                        self.data.setdefault((name, key), {}).setdefault(rank.rank, []).append(kept)

    def read(self, rank: int, kept: Record) -> Tensor:
        return self._files[rank].read(kept["stored"]).view(kept["shape"])

    def rows(self, use: _Use, what: str) -> dict[int, Tensor]:
        found = {}
        for rank, calls in self.calls.get(use, {}).items():
            kept = [
                c["output"] if what == "output" else next(iter(c["inputs"].values()), None)
                for c in calls
            ]
            parts = [self.read(rank, k).reshape(-1, k["shape"][-1]) for k in kept if k]
            if parts and all(part.shape[1] == parts[0].shape[1] for part in parts):
                # A mask of -inf is as good as one of -1e9, and must not drown the other values.
                rows = torch.cat(parts).double().nan_to_num(1e4, 1e4, 0)
                found[rank] = rows.masked_fill_(rows < -1e4, 0)
        return found

    def samples(self, key: tuple[str, str]) -> set[int]:
        batches = (self.read(rank, kept) for rank, own in self.data[key].items() for kept in own)
        return {tensors.checksum(row) for batch in batches for row in batch}

    def values(self, key: tuple[str, str]) -> dict[int, Tensor]:
        return {
            rank: torch.cat([self.read(rank, kept).reshape(-1) for kept in all_kept])
            for rank, all_kept in self.data.get(key, {}).items()
        }


def compare(reference: str, run: str, step: int) -> Record:
    theirs, ours = _Side(reference, step), _Side(run, step)
    modules = []
    for use in theirs.calls:
        if output := _compare_rows(theirs, ours, use, "output"):
            read = _compare_rows(theirs, ours, use, "input")
            modules.append(
                {"name": use[0], "use": use[1], **output, "input": read and read["error"]}
            )
    data = _compare_data(reference, theirs, ours, step)
    return {"data": data, "modules": modules, "cut_short": theirs.cut_short or ours.cut_short}


@dataclass(frozen=True)
class _Match:
    missed: float
    total: float
    factor: float = 1.0

    @property
    def error(self) -> float:
        return math.sqrt(self.missed / self.total) if self.total else float(self.missed > 0)


def _nearest(queries: Tensor, rows: Tensor, *, scaled: bool = False) -> _Match:
    queries = queries[:: -(-len(queries) // _QUERIES)]
    squares = rows.square().sum(1)
    chosen = []
    for part in queries.split(max(1, (1 << 23) // len(rows))):
        products = part @ rows.T
        score = products / squares.sqrt().clamp_min(1e-30) if scaled else 2 * products - squares
        chosen.append(rows[score.argmax(1)])
    near = torch.cat(chosen)
    total = float(near.square().sum())
    factor = float((queries * near).sum()) / total if scaled and total else 1.0
    missed = float((queries - factor * near).square().sum())
    return _Match(missed, max(total * factor**2, float(queries.square().sum())), factor)


def _distance(ours: Tensor, theirs: Tensor) -> float:
    """A side that has more rows may have some of its own, such as padding."""
    forward = _nearest(ours, theirs).error
    if len(ours) == len(theirs):
        return max(forward, _nearest(theirs, ours).error)
    return forward if forward < 1e-6 else min(forward, _nearest(theirs, ours).error)


def _compare_rows(theirs: _Side, ours: _Side, use: _Use, what: str) -> Record | None:
    expected, actual = list(theirs.rows(use, what).values()), ours.rows(use, what)
    widths = {rows.shape[1] for rows in expected}
    if len(widths) != 1 or not actual:
        return None
    wanted, width = torch.cat(expected), widths.pop()
    if all(rows.shape[1] == width for rows in actual.values()):
        pooled = torch.cat(list(actual.values()))
        found: Record = {"error": _distance(pooled, wanted), "certain": True}
        if found["error"] > 1e-6:
            found["ranks"] = {rank: _nearest(rows, wanted).error for rank, rows in actual.items()}
            # Each rank may have added the whole bias, which moves every row of the sum alike.
            sums = (s - s.mean(0) + wanted.mean(0) for s in _sums(actual))
            found["summed"] = min((_distance(s, wanted) for s in sums), default=None)
            scaled = _nearest(pooled, wanted, scaled=True)
            found["scaled"] = [scaled.factor, scaled.error]
        return found
    errors, certain = {}, True
    for rank, rows in actual.items():
        known = [c for c in ours.columns[use, rank] if len(c) == rows.shape[1] and max(c) < width]
        cuts = shards.even_cuts(rows.shape[1:], [width], rank, len(ours.ranks))
        options = [torch.tensor(c) for c in known] + [picks[0] for picks in cuts]
        if not options:
            return None
        certain &= bool(known) and what == "output"
        errors[rank] = min(_distance(rows, wanted[:, columns]) for columns in options)
    return {"error": max(errors.values()), "certain": certain, "ranks": errors}


def _sums(rows: dict[int, Tensor]) -> Iterator[Tensor]:
    """The ranks' rows added up, in groups of neighbours or of strided ranks."""
    parts = list(rows.values())
    for size in (n for n in range(2, len(parts) + 1) if len(parts) % n == 0):
        count = len(parts) // size
        neighbours = [parts[i * size : (i + 1) * size] for i in range(count)]
        for groups in (neighbours, [parts[i::count] for i in range(count)]):
            if all(part.shape == group[0].shape for group in groups for part in group):
                yield torch.cat([torch.stack(group).sum(0) for group in groups])


def _compare_data(reference: str, theirs: _Side, ours: _Side, step: int) -> Record | None:
    """The first input that differs, with what is wrong with it. None if all agree."""
    shared = [key for key in theirs.data if key in ours.data]
    outer = [key for key in shared if key[1] != "first"]
    for key in outer or shared[:1]:
        wanted, actual = list(theirs.values(key).values()), ours.values(key)
        if wanted[0].is_floating_point() != next(iter(actual.values())).is_floating_point():
            continue
        error = _mismatch(list(actual.values()), wanted)
        # A pipeline passes its first micro-batch twice, to learn the shapes.
        starting = step == ours.ranks[0].layout["start"]
        if error < 1e-3 or (starting and ours.samples(key) == theirs.samples(key)):
            continue
        found: Record = {"module": key[0], "error": error, "ranks": sorted(actual)}
        distinct = {tensors.checksum(values) for values in actual.values()}
        found["same_rows"] = len(actual) > 1 and len(distinct) == 1
        found["sizes"] = [_distinct_size(list(actual.values())), _distinct_size(wanted)]
        if len(ours.samples(key)) == len(theirs.samples(key)):  # and each has its own padding
            found["sizes"] = [1, 1]
        for other in sorted(range(step + _LOOK_BACK), key=lambda n: abs(n - step))[1:_LOOK_BACK]:
            earlier = list(_Side(reference, other).values(key).values())
            if earlier and _mismatch(list(actual.values()), earlier) < 1e-3:
                found["of_step"] = other
                break
        return found
    return None


def _distinct_size(parts: Sequence[Tensor]) -> int:
    return sum({tensors.checksum(part): len(part) for part in parts}.values())


def _mismatch(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """The share of values that one side has more often than the other."""
    one, other = torch.cat(list(ours)), torch.cat(list(theirs))
    if one.is_floating_point():
        dtype = torch.bfloat16 if one.dtype != other.dtype else one.dtype
        # Rounded, since a normalisation may sum in another order.
        one, other = (side.to(dtype).bfloat16().float() for side in (one, other))
    values, inverse = torch.cat([one, other.to(one.dtype)]).unique(return_inverse=True)
    if len(values) <= 2:  # a mask, which follows the padding
        return 0.0
    counts = [
        part.bincount(minlength=len(values)).double()
        for part in inverse.split([len(one), len(other)])
    ]
    # One value may be padding, of which each layout has its own amount.
    errors = []
    for skipped in (None, int(counts[0].argmax()), int(counts[1].argmax())):
        a, b = (count.clone() for count in counts)
        if skipped is not None:
            a[skipped] = b[skipped] = 0
        errors.append(float((a / a.sum().clamp_min(1) - b / b.sum().clamp_min(1)).abs().sum()) / 2)
    return min(errors)


if __name__ == "__main__":
    _reference, _run, _step, _answer = sys.argv[1:]
    Path(_answer).write_text(json.dumps(compare(_reference, _run, int(_step))), encoding="utf-8")
