"""Whether the optimizer, given the reference's gradient, made the reference's update."""

import math

from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.tracing.records import Record
from shardcase.verify.divergence import diverged
from shardcase.verify.evidence import Difference, Reference, Step
from shardcase.verify.tolerance import Tolerance

_SETTINGS = {
    "lr": "The learning rate",
    "weight_decay": "The weight decay",
    "betas": "betas",
    "eps": "eps",
    "momentum": "The momentum",
    "amsgrad": "amsgrad",
    "nesterov": "nesterov",
    "maximize": "maximize",
}


def check(reference: Reference, step: Step, tolerance: Tolerance) -> Divergence | None:
    wrong = {}
    for number, difference in step.updates.items():
        allowed = tolerance.update(step, number)
        # Half-precision weights round a wrong rate's effect down into the noise. The rate is exact.
        if any(_differs(s.measured.get("settings"), "lr", 1e-3) for s in step.samples[number]):
            allowed = min(allowed, tolerance.least)
        if difference.error() > allowed:
            wrong[number] = difference.error(), allowed
    if not wrong:
        return None
    ranked = sorted(wrong, key=lambda number: -wrong[number][0])
    first, (error, allowed) = ranked[0], wrong[ranked[0]]
    samples = [sample for sample in step.samples[first] if "update" in sample.measured]
    off = [s for s in samples if Difference.of([s], "update").error() > allowed] or samples
    ranks = {
        s.rank
        for n in ranked
        for s in step.samples[n]
        if s.measured.get("update", [0])[0] and Difference.of([s], "update").error() > wrong[n][1]
    }
    found = diverged(
        step.number,
        "update",
        reference.names(ranked),
        sorted(ranks or {s.rank for s in off}),
        error,
        allowed,
    )
    own = step.updates[first].factor
    if own and all(
        step.updates[n].error(own) <= max(1e-3, wrong[n][1] / min(1, abs(own))) for n in wrong
    ):
        found.factor = own
    found.explanation = [
        f"The gradients agree, and {len(wrong)} of {counted(len(step.updates), 'update')} "
        f"{'does' if len(wrong) == 1 else 'do'} not.",
        *_causes(off[0].measured.get("settings"), resumed=step.resumed),
    ]
    return found


def _differs(pair: list[Record] | None, key: str, precision: float = 1e-6) -> bool:
    ours, theirs = (side.get(key) for side in pair or ({}, {}))
    if isinstance(ours, float) and isinstance(theirs, float):
        return not math.isclose(ours, theirs, rel_tol=precision)
    return ours is not None and theirs is not None and ours != theirs


def _causes(pair: list[Record] | None, *, resumed: bool) -> list[str]:
    ours, theirs = pair or ({}, {})
    causes = []
    if theirs.get("state") and not ours.get("state"):
        causes.append(f"The optimizer's state was {'lost in the resume' if resumed else 'reset'}.")
    elif _differs(pair, "step"):
        causes.append(f"The optimizer's step count is {ours['step']:g}, not {theirs['step']:g}.")
    for key, words in _SETTINGS.items():
        if _differs(pair, key):
            why = ": the schedule was not restored" if resumed and key == "lr" else ""
            values = [
                f"{side[key]:.4g}" if isinstance(side[key], float) else side[key]
                for side in (ours, theirs)
            ]
            causes.append(f"{words} is {values[0]}, and the reference's is {values[1]}{why}.")
    if causes:
        return causes
    if resumed:
        return ["Its settings agree, so the optimizer's state came back with other values."]
    return ["Its settings agree, so the optimizer's state or its rule differs."]


def never_made(reference: Reference, step: Step, missing: dict[int, int]) -> Divergence:
    """For elements that the reference updated, and that no optimizer of the run stepped."""
    ranked = sorted(missing, key=lambda number: reference.parameters[number].reached)
    holders = {
        rank.rank: about["used"]
        for rank, _, about in step.leg.weights()
        if any(piece["parameter"] == ranked[0] for piece in about["pieces"])
    }
    share = missing[ranked[0]] / reference.parameters[ranked[0]].size
    found = diverged(
        step.number, "update", reference.names(ranked), sorted(holders), math.sqrt(share), 0.0
    )
    what = f"{counted(sum(missing.values()), 'element')} of {counted(len(missing), 'parameter')}"
    found.explanation = [
        f"No optimizer updates {what}: it is frozen, left out, or has no gradient."
    ]
    if not any(holders.values()):
        found.kind, found.explanation = "gradient", [f"No gradient reaches {what}."]
    return found
