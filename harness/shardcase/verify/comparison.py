"""Going through a run's steps in order, to the first divergence or the first doubt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardcase._support.wording import counted, some
from shardcase.results.verification import Divergence, rank_list
from shardcase.verify import gradients, updates, weights
from shardcase.verify.evidence import Reference, Step, Trace, steps_of
from shardcase.verify.tolerance import Tolerance

_BLIND = 0.5
"""With a tolerance above this, a missing reduction would pass."""
_MOSTLY = 0.1


@dataclass
class Comparison:
    first: Divergence | None = None
    step: Step | None = None
    """The one in which `first` was seen."""
    doubts: list[str] = field(default_factory=list)
    """Why the run cannot be called equal, though nothing was seen to differ."""
    missing: dict[int, int] = field(default_factory=dict)
    """For each parameter, the most elements that were not compared in some step."""
    noisy: set[int] = field(default_factory=set)


def compare(reference: Reference, legs: Sequence[Trace], tolerance: Tolerance) -> Comparison:
    result = Comparison()
    for leg in legs:
        for step in steps_of(leg):
            result.first, result.step = _check(reference, step, tolerance, result), step
            if result.first or result.doubts:
                return result
        if leg.steps:
            # A script that is stopped has made one more forward pass, after its last update.
            step = Step.read(leg, leg.stop)
            if found := weights.after_update(reference, step, tolerance):
                result.first, result.step = found, step
                return result
        if behind := leg.behind:
            result.doubts.append(
                f"Fewer optimizer steps were taken on {rank_list(behind)} than on the others."
            )
    return result


def _check(
    reference: Reference, step: Step, tolerance: Tolerance, result: Comparison
) -> Divergence | None:
    missing = step.missing(reference)
    for number, size in missing.items():
        result.missing[number] = max(size, result.missing.get(number, 0))
    check_weights = weights.at_start if step.number == step.leg.start else weights.after_update
    if found := check_weights(reference, step, tolerance):
        return found
    if not step.reference_is_finite:
        result.doubts.append(f"The reference's own gradients are not finite at step {step.number}.")
        return None
    found = gradients.check(reference, step, tolerance)
    if found and (unsure := _rests_on_order(reference, step, found)):
        result.doubts.append(weights.alike(unsure))
        return None
    if missing and not step.unplaced and not found:
        return updates.never_made(reference, step, missing)
    found = (
        found
        or gradients.unequal_copies(reference, step, tolerance)
        or gradients.hidden_by_clipping(reference, step, tolerance)
        or updates.check(reference, step, tolerance)
    )
    if step.unplaced and not found:
        result.doubts.append(
            f"The run trains {counted(sum(step.unplaced.values()), 'element')} of "
            f"{some(list(step.unplaced))} that could not be found in the reference. Build both "
            "from the same full weights."
        )
    blind = {
        n for n in step.gradients if tolerance.gradient(step, n) > _BLIND and not step.is_slight(n)
    }
    result.noisy |= blind
    if not found and sum(reference.parameters[n].size for n in blind) > _MOSTLY * reference.size:
        result.doubts.append(
            f"At step {step.number}, one rounding changes much of the reference's own gradient "
            "beyond recognition. Verify in a higher precision, or with fewer layers."
        )
    return found


def _rests_on_order(reference: Reference, step: Step, found: Divergence) -> list[str]:
    """The names, if all that differs may only have been put in the wrong place by us.

    A master copy that was given another parameter's update shows that in the next forward pass.
    """
    following = Step.read(step.leg, step.number + 1)
    every = [(number, s.about) for number, samples in step.samples.items() for s in samples]
    unsure = {number for number, about in every if not about["certain"]}
    inferred = {number for number, about in every if about["inferred"]}
    if inferred & {record["parameter"] for _, record, _ in following.weights}:
        unsure |= inferred
    return found.names if set(found.names) <= set(reference.names(unsure)) else []


def share_compared(reference: Reference, legs: Sequence[Trace], result: Comparison) -> float:
    if not any(leg.steps for leg in legs) or not reference.size:
        return 0.0
    share = 1 - sum(result.missing.values()) / reference.size
    return math.floor(share * 1e6) / 1e6
