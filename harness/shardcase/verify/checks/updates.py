"""Whether the optimizer, given the reference's gradient, made the reference's update."""

import math
from collections.abc import Iterator

from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.tracing.trace import ComparedUpdate, Settings
from shardcase.verify.checks import settings
from shardcase.verify.evidence import Sample, Step
from shardcase.verify.findings import Doubt, diverged
from shardcase.verify.tolerance import Tolerance

_BLIND = 0.2


def check(step: Step, tolerance: Tolerance) -> Iterator[Divergence | Doubt]:
    allowed = {number: _allowed(step, number, tolerance) for number in step.updates}
    errors = {number: difference.error() for number, difference in step.updates.items()}
    ranked = sorted((n for n in errors if errors[n] > allowed[n]), key=lambda n: -errors[n])
    if not ranked:
        if step.leg.options.own_gradients and min(allowed.values(), default=1.0) > _BLIND:
            yield Doubt(f"The updates of step {step.number} are too small to be compared.")
        return
    first = ranked[0]
    off = [s for number in ranked for s in step.samples[number] if _error(s) > allowed[number]]
    off = off or step.samples[first]
    names, ranks = step.reference.names(ranked), (sample.rank for sample in off)
    found = diverged(step.number, "update", names, ranks, errors[first], allowed[first])
    own = step.updates[first].factor
    if own and all(
        step.updates[n].error(own) <= max(1e-3, allowed[n] / min(1, abs(own))) for n in ranked
    ):
        found.factor = own
    verb = "does" if len(ranked) == 1 else "do"
    found.explanation = [
        f"The gradients agree, and {len(ranked)} of {counted(len(errors), 'update')} {verb} not.",
        *_causes(off[0].compared, resumed=step.resumed),
    ]
    yield found


def _allowed(step: Step, number: int, tolerance: Tolerance) -> float:
    allowed = tolerance.update(step, number)
    # Half-precision weights round a wrong rate's effect down into the noise. The rate is exact.
    if any("lr" in settings.differing(sample.compared, 1e-3) for sample in step.samples[number]):
        return min(allowed, tolerance.least)
    return allowed


def _error(sample: Sample) -> float:
    if sample.compared.update is None:
        return 0.0
    return sample.compared.update.error()


def _causes(compared: ComparedUpdate, *, resumed: bool) -> list[str]:
    ours, theirs = compared.settings or Settings(), compared.their_settings or Settings()
    causes = []
    if theirs.has_state and not ours.has_state and resumed:
        causes.append("The optimizer's state was lost in the resume.")
    elif theirs.has_state and not ours.has_state:
        causes.append("The optimizer's state was reset.")
    elif ours.step != theirs.step:
        causes.append(f"The optimizer's step count is {ours.step:g}, not {theirs.step:g}.")
    causes += settings.described(compared, resumed=resumed)
    if causes:
        return causes
    if resumed:
        return ["Its settings agree, so the optimizer's state came back with other values."]
    return ["Its settings agree, so the optimizer's state or its rule differs."]


def check_all_made(step: Step, tolerance: Tolerance) -> Iterator[Divergence]:
    """For elements that the reference updated, and that no optimizer of the run stepped."""
    reference, missing = step.reference, step.missing
    if not missing or step.unplaced:
        return
    ranked = sorted(missing, key=lambda number: reference.parameters[number].reached)
    holders = {
        rank: weight.used
        for rank, _, weight in step.leg.weights()
        if any(piece.parameter == ranked[0] for piece in weight.pieces)
    }
    error = math.sqrt(missing[ranked[0]] / reference.parameters[ranked[0]].size)
    what = f"{counted(sum(missing.values()), 'element')} of {counted(len(missing), 'parameter')}"
    kind, text = "gradient", f"No gradient reaches {what}."
    if any(holders.values()):
        kind = "update"
        text = f"No optimizer updates {what}: it is frozen, left out, or has no gradient."
    yield diverged(step.number, kind, reference.names(ranked), holders, error, 0.0, text)
