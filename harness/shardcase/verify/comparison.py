"""Going through a run's steps in order, to the first divergence or the first doubt."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from shardcase._support.wording import rank_list
from shardcase.results.verification import Divergence
from shardcase.verify.checks import gradients, settings, tensors, updates, weights
from shardcase.verify.evidence import Reference, Step, Trace, steps_of
from shardcase.verify.findings import Doubt, Finding
from shardcase.verify.judge import Coverage
from shardcase.verify.tolerance import Tolerance

Check = Callable[[Step, Tolerance], Iterable[Divergence | Doubt]]

_BEFORE_A_STEP: tuple[Check, ...] = (weights.check, tensors.check)
_IN_A_STEP: tuple[Check, ...] = (
    settings.check_modes,
    gradients.check,
    updates.check_all_made,
    gradients.check_copies,
    gradients.check_clipping,
    updates.check,
    settings.check_optimizer,
    settings.check_clipping,
    weights.check_all_placed,
    gradients.check_noise,
)
"""In the order of cause and effect, since the first finding is the one that is reported."""
_OF_GRADIENTS = (gradients.check, gradients.check_copies, gradients.check_clipping)


@dataclass
class Comparison:
    findings: list[Finding] = field(default_factory=list)
    step: Step | None = None
    """The one in which the first was seen."""
    missing: dict[int, int] = field(default_factory=dict)
    """For each parameter, the most elements that were not compared in some step."""
    noisy: set[int] = field(default_factory=set)
    """The parameters whose gradient is mostly rounding noise in some step."""

    @property
    def first(self) -> Divergence | None:
        """The divergence, unless a doubt comes before it."""
        if self.findings and isinstance(self.findings[0], Divergence):
            return self.findings[0]
        return None


def compare(reference: Reference, legs: Sequence[Trace], tolerance: Tolerance) -> Comparison:
    result = Comparison()
    for leg in legs:
        checks = [*_BEFORE_A_STEP, *_IN_A_STEP]
        if leg.options.own_gradients:
            checks = [check for check in checks if check not in _OF_GRADIENTS]
        for step in steps_of(reference, leg):
            for number, size in step.missing.items():
                result.missing[number] = max(size, result.missing.get(number, 0))
            result.noisy |= gradients.mostly_noise(step, tolerance)
            if _found(checks, step, tolerance, result):
                return result
        # After the last update come the script's end, or one more forward pass if we stopped it.
        if leg.steps and _found(_BEFORE_A_STEP, Step(reference, leg, leg.stop), tolerance, result):
            return result
        if behind := leg.behind:
            reason = f"Fewer optimizer steps were taken on {rank_list(behind)} than on the others."
            result.findings.append(Doubt(reason))
            return result
    return result


def _found(checks: Sequence[Check], step: Step, tolerance: Tolerance, result: Comparison) -> bool:
    for check in checks:
        for finding in check(step, tolerance):
            result.findings.append(finding)
            result.step = step
            return True
    return False


def coverage(reference: Reference, legs: Sequence[Trace], result: Comparison) -> Coverage:
    if not any(leg.steps for leg in legs) or not reference.size:
        return Coverage()
    share = math.floor((1 - sum(result.missing.values()) / reference.size) * 1e6) / 1e6
    if any(reference.updated(step) for step in range(reference.steps)):
        return Coverage(share)
    return Coverage(
        share,
        "Every gradient of the reference is zero in every step, so a missing reduction or any "
        "other fault would go unseen. Use a loss that depends on the weights.",
    )
