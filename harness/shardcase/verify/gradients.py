"""Whether a step's gradients are the reference's, and if not, what the difference suggests."""

import itertools
import math
from collections.abc import Sequence

from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.verify.divergence import diverged
from shardcase.verify.evidence import Difference, Reference, Sample, Step, common_factor
from shardcase.verify.tolerance import Tolerance

_STRONG = 0.25
"""Errors above this share of the largest are ranked by where they are, not by their size."""


def check(reference: Reference, step: Step, tolerance: Tolerance) -> Divergence | None:
    allowed = {number: tolerance.gradient(step, number) for number in step.gradients}

    def beyond(factor: float) -> dict[int, float]:
        errors = {number: d.error(factor) for number, d in step.gradients.items()}
        return {number: error for number, error in errors.items() if error > allowed[number]}

    wrong, common = beyond(1), common_factor(step.gradients.values())
    scaled = abs(common - 1) > tolerance.factor(step.number)
    if not wrong and not (scaled and tolerance.measured):
        return None
    # Clipping by the global norm passes one wrong gradient on to all, as a factor.
    rest = beyond(common) if scaled and common else wrong
    if scaled and common and not rest:
        return _scaled(reference, step, common, tolerance)
    if not (scaled and 2 * len(rest) <= len(allowed) and len(rest) < len(wrong)):
        rest, common = wrong or rest, 1.0
    ranked = _ranked(reference, rest)
    first, samples = ranked[0], step.samples[ranked[0]]
    off = [
        s.rank
        for s in samples
        if Difference.of([s], "gradient", step.least).error(common) > allowed[first]
    ]
    ranks = sorted(set(off or (sample.rank for sample in samples)))
    found = diverged(
        step.number, "gradient", reference.names(ranked), ranks, rest[first], allowed[first]
    )
    others = len(allowed) - len(rest)
    apart = f", but for a common factor of {common:.5g}" if common != 1 else ""
    found.explanation = [
        f"{len(rest)} of {counted(len(allowed), 'gradient')} differ{'s' * (len(rest) == 1)}."
        + (f" The other {others} agree{apart}." if others else "")
    ]
    own = step.gradients[first].factor
    if not step.gradients[first].finite:
        found.explanation.append("It holds NaN or infinity.")
    elif own and all(step.gradients[number].error(own) <= allowed[number] for number in rest):
        found.factor = own / common
        hint = _suggests(found.factor, reference, step)
        found.explanation.append(f"It is {found.factor:.3g} times the reference's{hint}.")
    elif text := _by_rank(step, allowed) or _copies(samples, common, allowed[first]):
        found.explanation.append(text)
    elif own is not None and abs(own) < 1e-9 and abs(rest[first] - 1) < 1e-6:
        found.explanation.append("It is zero, or not a number.")
    return found


def _ranked(reference: Reference, errors: dict[int, float]) -> list[int]:
    """A fault in the backward pass spoils all after it, so the first reached is nearest."""
    strong = _STRONG * min(1.0, max(errors.values()))

    def order(number: int) -> tuple[bool, float, int]:
        parameter = reference.parameters[number]
        if errors[number] < strong:
            return True, -errors[number], 0
        return False, -min(parameter.holders), parameter.reached or len(reference.parameters) + 1

    return sorted(errors, key=order)


def _scaled(reference: Reference, step: Step, factor: float, tolerance: Tolerance) -> Divergence:
    names = reference.names(_ranked(reference, dict.fromkeys(step.gradients, 1.0)))
    hint = (
        _suggests(factor, reference, step) or ". Look at how the loss is averaged, and at clipping"
    )
    text = f"Every gradient is {factor:.3g} times the reference's{hint}."
    allowed = tolerance.factor(step.number)
    found = diverged(step.number, "gradient", names, step.records, abs(factor - 1), allowed, text)
    found.factor = factor
    return found


def _suggests(factor: float, reference: Reference, step: Step) -> str:
    ratio = factor if factor > 1 else 1 / factor if factor > 0 else 0
    whole = round(ratio)
    if whole < 2 or abs(ratio - whole) > 0.02 * whole:
        return ""
    world_size = len(step.leg.ranks)
    passes = {r["passes"] for r in (*step.records.values(), *reference.at(step.number).values())}
    counts = ["the world size"] * (whole == world_size)
    counts += ["the number of accumulation steps"] * (whole in passes)
    if not counts and world_size % whole == 0:
        counts = ["the size of a group of ranks"]
    if not counts and whole in {world_size * count for count in passes}:
        counts = ["the world size times the accumulation steps"]
    cause = (
        "a sum stands where a mean belongs"
        if factor > 1
        else "it is divided once too often, or a part is dropped"
    )
    return f". {whole} is {' and '.join(counts)}: {cause}" if counts else ""


def _by_rank(step: Step, allowed: dict[int, float]) -> str | None:
    factors = []
    for rank in step.records:
        own = {n: [s for s in group if s.rank == rank] for n, group in step.samples.items()}
        differences = {
            n: Difference.of(group, "gradient", step.least) for n, group in own.items() if group
        }
        factors.append(common_factor(differences.values()))
        if not factors[-1] or any(
            d.error(factors[-1]) > 2 * allowed[n] for n, d in differences.items()
        ):
            return None
    if max(factors) - min(factors) <= min(allowed.values()):
        return None
    return (
        f"Each rank's gradients are the reference's times a factor of its own, from "
        f"{min(factors):.3g} to {max(factors):.3g}, as when clipping takes a local norm."
    )


def _by_place(samples: Sequence[Sample]) -> list[list[tuple[int, list[float]]]]:
    """For each piece that has several copies, the reference's sketch and then each rank's."""
    places: dict[str, list[Sample]] = {}
    for sample in samples:
        places.setdefault(sample.about["label"], []).append(sample)
    found = []
    for copies in places.values():
        theirs = next((c.measured["sketches"][1] for c in copies if "sketches" in c.measured), None)
        if theirs and any(theirs) and len(copies) > 1:
            found.append(
                [(-1, theirs), *((c.rank, c.measured.get("sketches", [theirs])[0]) for c in copies)]
            )
    return found


def _spread(sketches: Sequence[list[float]]) -> float:
    size = max(math.hypot(*sketch) for sketch in sketches)
    return max(math.dist(sketches[1], other) for other in sketches[2:]) / size


def _copies(samples: Sequence[Sample], common: float, allowed: float) -> str | None:
    for (_, theirs), *copies in _by_place(samples):
        ours = [sketch for _, sketch in copies]
        if _spread([theirs, *ours]) <= allowed:
            continue
        untied = len({rank for rank, _ in copies}) < len(copies)
        subject = "Its separate copies on one rank" if untied else "The ranks' copies"
        cause = "tied weights have come apart" if untied else "a reduction is missing"
        total = [sum(column) / common for column in zip(*ours, strict=True)]
        times = sum(a * b for a, b in zip(total, theirs, strict=True)) / math.hypot(*theirs) ** 2
        if math.dist(total, [times * value for value in theirs]) > max(0.01, allowed) * math.hypot(
            *total
        ):
            return f"{subject} differ from one another."
        verb = "average" if abs(times - len(ours)) < 0.1 else "sum"
        return f"{subject} differ and {verb} to the reference's: {cause}."
    return None


def unequal_copies(reference: Reference, step: Step, tolerance: Tolerance) -> Divergence | None:
    """Replicas drift apart on gradients that differ, however near each is to the reference's."""
    allowed, spreads = tolerance.typical(step.number) / 2 + tolerance.least, {}
    for number, samples in step.samples.items():
        difference = step.gradients[number]
        if difference.factor is not None and tolerance.gradient(step, number) < 0.5:
            places = ([sketch for _, sketch in place] for place in _by_place(samples))
            spread = max(map(_spread, places), default=0.0)
            if spread > max(allowed, tolerance.gradient(step, number) / 2):
                spreads[number] = spread
    if not spreads:
        return None
    ranked = _ranked(reference, spreads)
    ranks = sorted({sample.rank for sample in step.samples[ranked[0]]})
    text = "The ranks' copies get different gradients, and will drift apart."
    return diverged(
        step.number, "replicas", reference.names(ranked), ranks, spreads[ranked[0]], allowed, text
    )


def hidden_by_clipping(reference: Reference, step: Step, tolerance: Tolerance) -> Divergence | None:
    ours, theirs = (
        [record.get("clipped", []) for record in side.values()]
        for side in (step.records, reference.at(step.number))
    )
    if any(len(calls) != 1 or not calls[0] for calls in itertools.chain(ours, theirs)):
        return None
    factor = theirs[0][0] / ours[0][0]
    if abs(factor - 1) <= max(0.01, 2 * tolerance.typical(step.number)):
        return None
    found = _scaled(reference, step, factor, tolerance)
    found.explanation.append(
        "That is before clipping, which hides it for as long as both sides are clipped."
    )
    return found
