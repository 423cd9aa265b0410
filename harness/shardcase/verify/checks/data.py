"""Whether a run that reads other data than the reference does so rightly, and what follows.

A batch size for one rank, a seed for each rank and a shuffle that depends on the layout are all
right. The reference is then trained on the run's data: see `shardcase.tracing.replay`.
"""

import math
from collections.abc import Sequence
from typing import Literal

from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import DataDifference
from shardcase.tracing.trace import covered
from shardcase.verify.checks import settings
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.findings import Doubt, diverged

_BY_CHANCE = 0.3
"""Ranks that sample from a tiny data set may have this share of their rows in common."""
_SAME_SCALE = 1.4
_SAME_BATCH = (
    "Have both sides read the same global batch in each step, with your script's own option, as in "
    '--reference "1: --batch 16" --run "2: --batch 8".'
)


def is_rightly_other(step: Step, found: DataDifference) -> bool:
    """Ranks that read the same rows are a fault, as are rows of the batch that no rank reads."""
    if not found.is_first or found.is_a_part or found.shared > _BY_CHANCE:
        return False
    batches = len(set(step.leg.data(step.number)))
    return batches == step.leg.world_size or is_model_parallel(step.reference, step.leg)


def is_model_parallel(reference: Reference, leg: Trace) -> bool:
    """Ranks that each compute with a part of the model rightly read the same rows."""
    spans: dict[int, list[list[int]]] = {}
    for weight in leg.layouts[0].weights.values():
        for piece in weight.pieces:
            spans.setdefault(piece.parameter, []).extend(piece.intervals)
    sizes = {number: reference.parameters[number].size for number in reference.used}
    if any(covered(spans.get(number, [])) < size for number, size in sizes.items()):
        return True
    # Its values may be nowhere in the reference, if it drew its own.
    weights = (weight for weight in leg.layouts[0].weights.values() if weight.namesakes)
    return any(math.prod(w.shape) < reference.parameters[w.namesakes[0]].size for w in weights)


def distinct_ranks(kept: Trace) -> list[int]:
    """One rank for each batch that the run reads."""
    first: dict[tuple[int, ...], int] = {}
    for rank in kept.ranks.values():
        first.setdefault(tuple(rank.step(step).data for step in range(kept.steps)), rank.rank)
    return list(first.values())


def one_model(reference: Reference, leg: Trace) -> str | Doubt:
    """The module that all of the reference's data enters, and that every rank of the run calls."""
    names = {call.name for record in reference.records() for call in record.calls if call.outermost}
    called = [{call.name for call in record.calls} for record in leg.at(0).values()]
    if len(names) != 1 or not all(names <= own for own in called):
        return cannot_replay("the script calls several models, or the parts of one")
    return names.pop()


def not_replayable(*traces: Trace) -> Doubt | None:
    for layout in (layout for trace in traces for layout in trace.layouts):
        if layout.not_replayable:
            return cannot_replay(layout.not_replayable)
    return None


def cannot_replay(reason: str) -> Doubt:
    return Doubt(
        "The run reads other data than the reference, which may well be right. Its data cannot be "
        f"given to the reference, since {reason}. {_SAME_BATCH}"
    )


def reduction(
    reference: Reference, kept: Trace, ranks: Sequence[int]
) -> Literal["mean", "sum"] | Doubt:
    """How the ranks' gradients must be combined, to be those of the reference's loss.

    If each rank's loss is a mean over its own rows, it is as large as the reference's, and the
    gradients must be averaged. If it is divided by a global count, they must be summed.
    """
    steps = range(min(reference.steps, kept.steps))
    ours = sum(kept.ranks[rank].step(step).loss_size for rank in ranks for step in steps)
    theirs = sum(record.loss_size for step in steps for record in reference.at(step).values())
    if not ours or not theirs:
        return "mean"
    ratio = ours / theirs * reference.world_size
    from_mean, from_sum = abs(math.log(ratio / len(ranks))), abs(math.log(ratio))
    if from_mean <= min(from_sum, math.log(_SAME_SCALE)):
        return "mean"
    if from_sum <= math.log(_SAME_SCALE) and reference.world_size == 1:
        return "sum"
    return Doubt(
        f"The run reads other data than the reference, and each rank's loss has "
        f"{ratio / len(ranks):.2g} times the scale of the reference's. That may be a wrong "
        f"normalisation, or only the other data. {_SAME_BATCH}"
    )


def may_be_a_sum(own: Reference, ranks: Sequence[int], first: Divergence | None) -> Doubt | None:
    """A reference on several ranks may sum over them too, as is right where the loss is a sum."""
    if own.world_size == 1 or not first or first.kind != "gradient" or not first.factor:
        return None
    if not math.isclose(first.factor, len(ranks) / own.world_size, rel_tol=0.02):
        return None
    return Doubt(
        f"The gradients are {first.factor:.3g} times the reference's, and the run reads as many "
        "times the data. That is right if the loss is a sum over the batch, and wrong if it is a "
        f"mean. {_SAME_BATCH}"
    )


def rate_factors(own: Reference, kept: Trace) -> list[float]:
    """What turns the reference's learning rates into the run's, if the schedule counts epochs.

    A larger batch makes the same epochs fewer steps. Each of the run's rates must then be one that
    the reference has at about that point of its training, or else in that step, as in a warm-up.
    Without that, or with equal rates, the list is empty and the rates are compared as they are.
    """
    if own.stopped or kept.stopped or not 0 < kept.steps < own.steps:
        return []
    theirs, ours = _rates(own), _rates(kept)
    if ours == theirs[: len(ours)]:
        return []
    stretch, factors = own.steps / kept.steps, []
    for step, rate in enumerate(ours):
        first, last = max(0, math.floor((step - 1) * stretch)), math.ceil((step + 2) * stretch)
        nearby = [theirs[step], *theirs[first : last + 1]]
        if last >= len(theirs):  # a schedule may end one step later on one side
            nearby.append(2 * theirs[-1] - theirs[-2])
        is_nearby = min(nearby) * (1 - 1e-6) <= rate <= max(nearby) * (1 + 1e-6)
        if not is_nearby or (rate and not theirs[step]):
            return []
        factors.append(rate / theirs[step] if rate else 0.0)
    return factors


def _rates(trace: Trace) -> list[float]:
    """The largest learning rate of each step."""
    rates = []
    for step in range(trace.steps):
        updates = (update for record in trace.at(step).values() for update in record.recorded)
        found = (update.settings.values.get("lr") for update in updates)
        rates.append(max((rate for rate in found if isinstance(rate, float)), default=0.0))
    return rates


def other_schedule(
    own: Reference, kept: Trace, first: Divergence | None, step: Step | None
) -> Doubt | None:
    """`own` is the reference on its own data. A larger batch makes an epoch fewer steps."""
    if not first or not step or first.kind not in ("update", "setting") or step.missing:
        return None
    if not own.stopped and not kept.stopped and own.steps == kept.steps:
        return None
    samples = [sample for group in step.samples.values() for sample in group]
    if not all(settings.differing(sample.compared) == ["lr"] for sample in samples):
        return None
    return Doubt(
        f"The gradients agree, and at step {step.number} the learning rates differ. The run reads "
        "other batches, so a schedule that counts epochs rightly differs. Give the script a fixed "
        "number of steps, and few enough that it runs to its end."
    )


def resumed_on_other_data(reference: Reference, legs: Sequence[Trace]) -> Divergence | Doubt:
    """Only a reference that reads the same data can say where a resumed leg should go on."""
    first = legs[0]
    for leg in legs[1:]:
        theirs_repeats = reference.data(leg.start) == reference.data(0)
        if leg.steps and leg.start and leg.data(leg.start) == first.data(0) and not theirs_repeats:
            text = (
                "It reads the batch of its own step 0: data is repeated, because the position in "
                "it was not restored."
            )
            return diverged(leg.start, "input", [reference.model], leg.ranks, 1.0, 0.0, text)
    return Doubt(
        "The run reads other data than the reference, so where its resume should go on is not "
        f'known. Give the reference as many ranks, with --reference "{first.world_size}:".'
    )


def replayed(own: Reference, kept: Trace, ranks: Sequence[int]) -> str:
    """The note for a run whose data was given to the reference. `own` had data of its own."""
    theirs = _rows(own, list(own.ranks))
    how = "other batches than the reference"
    if theirs and (ratio := _rows(kept, ranks) / theirs) != 1:
        how = f"{ratio:.3g} times as many rows in a step as the reference"
    return (
        f"the data, and any loss that is computed outside the model. The ranks read {how}, so it "
        f"was trained on theirs. To test those too, {_SAME_BATCH[0].lower()}{_SAME_BATCH[1:]}"
    )


def _rows(trace: Trace, ranks: Sequence[int]) -> int:
    calls = (call for rank in ranks for call in trace.ranks[rank].step(0).calls if call.outermost)
    return sum(next(iter(call.inputs.values())).shape[0] for call in calls if call.inputs)
