"""Whether a run read the reference's data in one step, judged by how often each value occurs."""

from collections.abc import Collection, Sequence, Set

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.afterwards.answers import DataDifference
from shardcase.tracing.afterwards.calls import Input, StepCalls

_LOOK_BACK = 200
_SAME = 1e-3


def compare(theirs: StepCalls, ours: StepCalls, step: int) -> DataDifference | None:
    """The first input that differs, with what is wrong with it. None if all agree."""
    shared = [key for key in theirs.data if key in ours.data]
    keys = [key for key in shared if key[1] != "first"] or shared[:1]
    starting = step == min(rank.layout.start for rank in ours.trace.ranks.values())
    for key in keys:
        wanted, by_rank = list(theirs.values(key).values()), ours.values(key)
        actual = list(by_rank.values())
        if wanted[0].is_floating_point() != actual[0].is_floating_point():
            continue
        error = _mismatch(actual, wanted)
        # A pipeline passes its first micro-batch twice, to learn the shapes.
        if error < _SAME or (starting and ours.samples(key) == theirs.samples(key)):
            continue
        found = DataDifference(key[0], key[1], key == keys[0], error, sorted(by_rank))
        distinct = {tensors.checksum(values) for values in actual}
        found.same_rows = len(actual) > 1 and len(distinct) == 1
        is_larger = _distinct_size(actual) > _distinct_size(wanted)
        found.is_a_part = ours.samples(key) <= theirs.samples(key) and not is_larger
        found.shared = _in_common({frozenset(ours.samples(key, rank)) for rank in by_rank})
        # Toy data may hold a row many times, and the reference's own batches then share rows too.
        following = StepCalls(theirs.trace, step + 1)
        if key in following.data:
            found.shared -= _in_common([theirs.samples(key), following.samples(key)])
        # With as many rows on each side, only the padding makes their sizes differ.
        if len(ours.samples(key)) != len(theirs.samples(key)):
            found.size, found.their_size = _distinct_size(actual), _distinct_size(wanted)
        found.of_step = _step_that_read(theirs, key, actual, step)
        return found
    return None


def _in_common(batches: Collection[Set[int]]) -> float:
    """The share of their rows that another of these batches has too."""
    return 1 - len({row for batch in batches for row in batch}) / sum(map(len, batches))


def _step_that_read(
    theirs: StepCalls, key: Input, actual: Sequence[Tensor], step: int
) -> int | None:
    nearby = sorted(range(step + _LOOK_BACK), key=lambda other: abs(other - step))
    for other in nearby[1:_LOOK_BACK]:
        read = list(StepCalls(theirs.trace, other).values(key).values())
        if read and _mismatch(actual, read) < _SAME:
            return other
    return None


def _distinct_size(parts: Sequence[Tensor]) -> int:
    return sum({tensors.checksum(part): len(part) for part in parts}.values())


def _mismatch(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """The share of values that one side has more often than the other."""
    one, other = torch.cat(list(ours)), torch.cat(list(theirs))
    if one.is_floating_point():
        # Rounded, since a normalisation may sum in another order.
        one, other = one.bfloat16().float(), other.bfloat16().float()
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
