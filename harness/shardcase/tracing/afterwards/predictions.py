"""Whether a model that is not trained returns what the reference's does, in each forward pass.

Where a rank was given the reference's very inputs, its outputs must agree element by element.
Otherwise the ranks have divided the batch, the sequence or the vocabulary, and each of the
reference's rows must be found among theirs.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.afterwards.answers import Evaluations, PassComparison, Predictions
from shardcase.tracing.afterwards.calls import Activations, as_rows
from shardcase.tracing.afterwards.rows import Match, nearest
from shardcase.tracing.trace import Activation, Call


@dataclass(eq=False)
class _Pass:
    trace: Activations
    rank: int
    step: int
    data: int
    call: Call
    result: Activation
    handed_on: bool = False
    """Whether its result is another rank's input, as that of a pipeline's earlier stage is."""

    def read(self, kept: Activation) -> Tensor:
        return self.trace.read(self.rank, kept)

    @property
    def width(self) -> int:
        return (self.result.shape or [1])[-1]

    def rows(self) -> Tensor:
        """Without those that its mask calls padding."""
        rows = as_rows(self.read(self.result))
        for argument, kept in self.call.inputs.items():
            if argument.endswith("attention_mask") and kept.shape == self.result.shape[:-1]:
                is_real = self.read(kept).flatten() != 0
                if is_real.any():
                    return rows[is_real]
        return rows

    @cached_property
    def samples(self) -> set[int]:
        """A checksum of each row of its first input."""
        for kept in self.call.inputs.values():
            return {tensors.checksum(row) for row in self.read(kept)}
        return set()


def _passes(folder: str) -> list[_Pass]:
    trace, found = Activations(folder), []
    for rank in trace.ranks.values():
        for step, record in rank.steps.items():
            for call in record.calls:
                result = call.output or next(iter(call.more_outputs.values()), None)
                if call.outermost and result:
                    found.append(_Pass(trace, rank.rank, step, record.data, call, result))
    if len(trace.ranks) > 1:
        readers: dict[int, set[int]] = {}
        for one in found:
            for kept in one.call.inputs.values():
                readers.setdefault(tensors.checksum(one.read(kept)), set()).add(one.rank)
        for one in found:
            ranks = readers.get(tensors.checksum(one.read(one.result)), set())
            one.handed_on = bool(ranks) and one.rank not in ranks
    return [one for one in found if not one.handed_on]


def compare(reference: str, run: str) -> Predictions:
    theirs, ours = _passes(reference), _passes(run)
    in_step = {one.step for one in theirs} == {one.step for one in ours}
    worst: dict[int, PassComparison] = {}
    for wanted in theirs:
        alike = [p for p in ours if p.data == wanted.data and p.result.shape == wanted.result.shape]
        if in_step:
            alike = [one for one in alike if one.step == wanted.step] or alike
        elif len({one.step for one in theirs if one.data == wanted.data}) == 1:
            # A script may call its model before it converts it, so each rank's last pass counts.
            alike = list({one.rank: one for one in alike}.values())
        found = _same_inputs(wanted, alike) or _as_rows(wanted, ours, theirs)
        values = wanted.read(wanted.result).flatten()
        found.varies = bool(values.isfinite().any())
        found.varies &= len(values) == 1 or not tensors.is_constant(values)
        other = worst.setdefault(wanted.step, found)
        if found.error is None or (other.error is not None and found.error > other.error):
            worst[wanted.step] = found
    return Predictions([worst[step] for step in sorted(worst)])


def _same_inputs(wanted: _Pass, alike: list[_Pass]) -> PassComparison | None:
    """Where a rank has several such passes, they are of several models, and the nearest counts."""
    best: dict[int, tuple[float, int]] = {}
    for one in alike:
        candidate = _error(one, wanted), one.step
        best[one.rank] = min(candidate, best.get(one.rank, candidate))
    if not best:
        return None
    error, run_step = max(best.values())
    ranks = {str(rank): own for rank, (own, _) in best.items()}
    return PassComparison(wanted.step, error, ranks, run_step)


def _error(ours: _Pass, theirs: _Pass) -> float:
    """The largest over the model's results. A nested one, such as a cache, is its own business."""
    if not theirs.read(theirs.result).is_floating_point():
        return float((ours.read(ours.result) != theirs.read(theirs.result)).double().mean())
    pairs = [(ours.rows(), theirs.rows())]
    for key, kept in theirs.call.more_outputs.items():
        own, values = ours.call.more_outputs.get(key), theirs.read(kept)
        if own and own.shape == kept.shape and "." not in key and values.is_floating_point():
            pairs.append((as_rows(ours.read(own)), as_rows(values)))
    return max(_relative(*pair) for pair in pairs)


def _as_rows(wanted: _Pass, ours: list[_Pass], theirs: list[_Pass]) -> PassComparison:
    related = [one for one in ours if one.samples & wanted.samples]
    read = set().union(*(one.samples for one in related))
    found = PassComparison(wanted.step, None, same_inputs=wanted.samples <= read)
    found.run_step = min((one.step for one in related), default=wanted.step)
    # A pipeline's last stage, or a rank that has a part of each sequence, shares no sample.
    if found.same_inputs and (pool := _of_width(related, wanted.width)):
        candidates = pool
    else:
        candidates = _of_width(ours, wanted.width)
    if not candidates:
        return found
    found.error = nearest(wanted.rows(), torch.cat([rows for _, rows in candidates])).error
    # One rank's right rows must not stand in for another's wrong ones.
    for one, rows in candidates:
        sources = [p for p in theirs if p.samples & one.samples and p.width == wanted.width]
        if one in related and one.samples <= set().union(*(p.samples for p in sources)):
            own = nearest(rows, torch.cat([source.rows() for source in sources])).error
            found.ranks[str(one.rank)] = max(own, found.ranks.get(str(one.rank), 0.0))
    found.error = max([found.error, *found.ranks.values()])
    return found


def _of_width(passes: list[_Pass], width: int) -> list[tuple[_Pass, Tensor]]:
    """Their rows. Failing that, neighbouring ranks' side by side, less a vocabulary's padding."""
    if whole := [(one, one.rows()) for one in passes if one.width == width]:
        return whole
    found, parts = [], list[Tensor]()
    for one in sorted(passes, key=lambda one: (one.step, one.rank)):
        rows = one.rows()
        if parts and len(parts[0]) != len(rows):
            parts = []
        parts.append(rows)
        if sum(part.shape[1] for part in parts) >= width:
            found.append((one, torch.cat(parts, 1)[:, :width]))
            parts = []
    return found


def compare_evaluations(reference: str, run: str) -> Evaluations:
    """For each input that both sides gave a model in the end, the last result of each."""
    theirs, ours, found = Activations(reference), Activations(run), Evaluations()
    rank = max(theirs.ranks.values(), key=lambda rank: len(rank.layout.evaluations))
    for wanted in {one.data: one for one in rank.layout.evaluations}.values():
        last = {
            own.rank: one
            for own in ours.ranks.values()
            for one in own.layout.evaluations
            if one.data == wanted.data and one.output.shape == wanted.output.shape
        }
        if not last:
            continue
        target = as_rows(theirs.read(rank.rank, wanted.output))
        rows = {own: as_rows(ours.read(own, one.output)) for own, one in last.items()}
        errors = {str(own): _relative(values, target) for own, values in rows.items()}
        # The script may add up the ranks' results itself.
        summed = _relative(torch.stack(list(rows.values())).sum(0), target)
        if len(rows) > 1 and summed < max(errors.values()):
            errors = dict.fromkeys(errors, summed)
        found.compared += 1
        found.of_a_new_model = all(one.is_new for one in last.values())
        if max(errors.values()) >= max(found.ranks.values(), default=0.0):
            found.model, found.ranks = wanted.model, errors
    return found


def _relative(ours: Tensor, theirs: Tensor) -> float:
    return Match(float((ours - theirs).square().sum()), float(theirs.square().sum())).error
