"""Comparing what a run's modules read and returned in one step with the reference's."""

from collections.abc import Iterator

import torch
from torch import Tensor

from shardcase.tracing.afterwards import data
from shardcase.tracing.afterwards.answers import ModuleComparison, StepComparison
from shardcase.tracing.afterwards.calls import Activations, StepCalls, Use
from shardcase.tracing.afterwards.rows import distance, nearest
from shardcase.tracing.placement import shards

_AGREES = 1e-6
_ALIKE = 1e-2
_NEAREST_MODULES = 8


def compare(reference: str, run: str, step: int, run_step: int) -> StepComparison:
    theirs, ours = StepCalls(Activations(reference), step), StepCalls(Activations(run), run_step)
    by_weights = any(rank.layout.weights for rank in ours.trace.ranks.values())
    renamed = []
    if not by_weights:
        renamed = [use for use in ours.calls if use not in theirs.calls]
    modules = []
    for use in theirs.calls:
        own = use
        if use not in ours.calls and renamed:
            own = _most_alike(theirs, ours, use, renamed)
        found = _compare_rows(use, theirs.outputs(use), ours.outputs(own), ours, own)
        if found is None:
            continue
        if read := _compare_rows(use, theirs.inputs(use), ours.inputs(own), ours, own):
            found.input_error = read.error
        if by_weights:  # which have already said how the features are ordered
            found.reordered_error = None
        elif own != use:
            # Without a close match, the run may have fused the module with another.
            reads_alike = found.input_error is not None and found.input_error < _ALIKE
            found.certain &= found.error < _ALIKE or reads_alike
        modules.append(found)
    cut_short = theirs.cut_short or ours.cut_short
    return StepComparison(data.compare(theirs, ours, step), modules, cut_short)


def _most_alike(theirs: StepCalls, ours: StepCalls, use: Use, renamed: list[Use]) -> Use:
    """After a conversion, a module is found among those that return at about the same time."""
    progress = list(theirs.calls).index(use) / len(theirs.calls)
    order = {own: number / len(ours.calls) for number, own in enumerate(ours.calls)}
    wanted = next(iter(theirs.outputs(use).values()), None)
    errors = {}
    for own in sorted(renamed, key=lambda own: abs(order[own] - progress))[:_NEAREST_MODULES]:
        rows = next(iter(ours.outputs(own).values()), None)
        if wanted is not None and rows is not None and rows.shape[1] == wanted.shape[1]:
            errors[own] = distance(rows.sort(1).values, wanted.sort(1).values)
    return min(errors, key=errors.__getitem__, default=use)


def _compare_rows(
    use: Use, expected: dict[int, Tensor], actual: dict[int, Tensor], ours: StepCalls, own: Use
) -> ModuleComparison | None:
    """`own` is the run's name for it. None if the two sides' rows cannot be lined up."""
    widths = {rows.shape[1] for rows in expected.values()}
    if len(widths) != 1 or not actual:
        return None
    wanted, width = torch.cat(list(expected.values())), widths.pop()
    found = ModuleComparison(*use)
    if all(rows.shape[1] == width for rows in actual.values()):
        pooled = torch.cat(list(actual.values()))
        found.error = distance(pooled, wanted)
        if found.error > _AGREES:
            _explain(found, actual, pooled, wanted)
        return found
    # Each rank returns some of the features.
    for rank, rows in actual.items():
        known = [c for c in ours.columns[own, rank] if len(c) == rows.shape[1] and max(c) < width]
        cuts = shards.even_cuts(rows.shape[1:], [width], rank, len(ours.trace.ranks))
        options = [torch.tensor(columns) for columns in known] + [picks[0] for picks in cuts]
        if not options:
            return None
        found.certain &= bool(known)
        found.ranks[str(rank)] = min(distance(rows, wanted[:, columns]) for columns in options)
    found.error = max(found.ranks.values())
    return found


def _explain(
    found: ModuleComparison, actual: dict[int, Tensor], pooled: Tensor, wanted: Tensor
) -> None:
    """Measure the error again under each simple story of how the outputs came to differ."""
    found.ranks = {str(rank): nearest(rows, wanted).error for rank, rows in actual.items()}
    # Each rank may have added the whole bias, which moves every row of the sum alike.
    sums = (total - total.mean(0) + wanted.mean(0) for total in _sums(actual))
    found.summed_error = min((distance(total, wanted) for total in sums), default=None)
    found.reordered_error = distance(pooled.sort(1).values, wanted.sort(1).values)
    scaled = nearest(pooled, wanted, scaled=True)
    found.factor, found.scaled_error = scaled.factor, scaled.error


def _sums(rows: dict[int, Tensor]) -> Iterator[Tensor]:
    """The ranks' rows added up, in groups of neighbours or of strided ranks."""
    parts = list(rows.values())
    for size in (n for n in range(2, len(parts) + 1) if len(parts) % n == 0):
        count = len(parts) // size
        neighbours = [parts[i * size : (i + 1) * size] for i in range(count)]
        for groups in (neighbours, [parts[i::count] for i in range(count)]):
            if all(part.shape == group[0].shape for group in groups for part in group):
                yield torch.cat([torch.stack(group).sum(0) for group in groups])
