"""Whether a step's gradients are the reference's, and if not, what the difference suggests."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.tracing.trace import Sketch
from shardcase.verify.checks import weights
from shardcase.verify.evidence import (
    Reference,
    Sample,
    Step,
    Trace,
    common_factor,
    gradient_difference,
    steps_of,
)
from shardcase.verify.findings import Doubt, diverged
from shardcase.verify.tolerance import Tolerance

_STRONG = 0.25
"""Errors above this share of the largest are ranked by where they are, not by their size."""
_BLIND = 0.5
"""With a tolerance above this, a missing reduction would pass."""
_MOSTLY = 0.1


def check(step: Step, tolerance: Tolerance) -> Iterator[Divergence | Doubt]:
    if not step.reference_is_finite:
        yield Doubt(f"The reference's own gradients are not finite at step {step.number}.")
    elif found := _difference(step, tolerance):
        if _rests_on_order(step, found):
            yield weights.cannot_be_placed(found.names)
        else:
            yield found


def _difference(step: Step, tolerance: Tolerance) -> Divergence | None:
    allowed = {number: tolerance.gradient(step, number) for number in step.gradients}

    def beyond(factor: float) -> dict[int, float]:
        errors = {number: d.error(factor) for number, d in step.gradients.items()}
        return {number: error for number, error in errors.items() if error > allowed[number]}

    wrong, common = beyond(1), common_factor(step.gradients.values())
    scaled = abs(common - 1) > tolerance.factor(step.number)
    if not wrong and not (scaled and tolerance.measured):
        return None
    if not scaled or not common:
        return _some_differ(step, wrong, allowed, 1.0)
    rest = beyond(common)
    if not rest and step.missing and not step.unplaced:
        return None  # a gradient that is missing changes the clipping, and is reported next
    if not rest:
        return _all_scaled(step, common, tolerance)
    # Clipping by the global norm passes one wrong gradient on to all, as a factor. Then the odd
    # ones out are at fault. If those agree as they are, the many that are scaled are.
    if 2 * len(rest) <= len(allowed) and len(rest) < len(wrong) and rest.keys() & wrong.keys():
        return _some_differ(step, rest, allowed, common)
    return _some_differ(step, wrong or rest, allowed, 1.0)


def _some_differ(
    step: Step, errors: dict[int, float], allowed: dict[int, float], common: float
) -> Divergence | None:
    """`errors` are measured after taking out the factor `common`, which all gradients have."""
    if not errors:
        return None
    ranked = _ranked(step.reference, errors)
    first, samples = ranked[0], step.samples[ranked[0]]
    off = [
        s for s in samples if gradient_difference([s], step.least).error(common) > allowed[first]
    ]
    ranks = (sample.rank for sample in off or samples)
    names = step.reference.names(ranked)
    found = diverged(step.number, "gradient", names, ranks, errors[first], allowed[first])
    verb = "differs" if len(errors) == 1 else "differ"
    text = f"{len(errors)} of {counted(len(allowed), 'gradient')} {verb}."
    if others := len(allowed) - len(errors):
        text += f" The other {others} agree"
        if common != 1:
            text += f", but for a common factor of {common:.5g}"
        text += "."
    found.explanation = [text]
    own = step.gradients[first].factor
    if not step.gradients[first].finite:
        found.explanation.append("It holds NaN or infinity.")
    elif own and all(step.gradients[number].error(own) <= allowed[number] for number in errors):
        found.factor = own / common
        found.explanation.append(f"It is {found.factor:.3g} times the reference's.")
        if hint := _suggests(found.factor, step):
            found.explanation[-1] += f" {hint}"
    elif cause := _by_rank(step, allowed) or _about_copies(samples, common, allowed[first]):
        found.explanation.append(cause)
    elif own is not None and abs(own) < 1e-9 and abs(errors[first] - 1) < 1e-6:
        found.explanation.append("It is zero, or not a number.")
    return found


def _rests_on_order(step: Step, found: Divergence) -> bool:
    """Whether all that differs may only have been put in the wrong place by us.

    A master copy that was given another parameter's update shows that in the next forward pass.
    """
    every = [(number, s.piece) for number, samples in step.samples.items() for s in samples]
    unsure = {number for number, piece in every if not piece.certain}
    inferred = {number for number, piece in every if piece.inferred}
    if inferred & {weight.parameter for _, weight in step.following.weights}:
        unsure |= inferred
    return set(found.names) <= set(step.reference.names(unsure))


def _ranked(reference: Reference, errors: dict[int, float]) -> list[int]:
    """A fault in the backward pass spoils all after it, so the first reached is nearest."""
    strong = _STRONG * min(1.0, max(errors.values()))

    def order(number: int) -> tuple[bool, float, int]:
        parameter = reference.parameters[number]
        if errors[number] < strong:
            return True, -errors[number], 0
        return False, -min(parameter.holders), parameter.reached or len(reference.parameters) + 1

    return sorted(errors, key=order)


def _all_scaled(step: Step, factor: float, tolerance: Tolerance) -> Divergence:
    names = step.reference.names(_ranked(step.reference, dict.fromkeys(step.gradients, 1.0)))
    hint = _suggests(factor, step) or "Look at how the loss is averaged, and at clipping."
    text = f"Every gradient is {factor:.3g} times the reference's. {hint}"
    allowed = tolerance.factor(step.number)
    found = diverged(step.number, "gradient", names, step.records, abs(factor - 1), allowed, text)
    found.factor = factor
    return found


def _suggests(factor: float, step: Step) -> str | None:
    """What a factor points to, if it or its inverse is one of the run's own counts."""
    if factor <= 0:
        return None
    ratio = max(factor, 1 / factor)
    whole = round(ratio)
    if whole < 2 or abs(ratio - whole) > 0.02 * whole:
        return None
    world_size = step.leg.world_size
    passes = {record.passes for record in (*step.records.values(), *step.their_records.values())}
    counts = []
    if whole == world_size:
        counts.append("the world size")
    if whole in passes:
        counts.append("the number of accumulation steps")
    if not counts and world_size % whole == 0:
        counts.append("the size of a group of ranks")
    if not counts and whole in {world_size * count for count in passes}:
        counts.append("the world size times the accumulation steps")
    if not counts:
        return None
    if factor > 1:
        return f"{whole} is {' and '.join(counts)}: a sum stands where a mean belongs."
    return f"{whole} is {' and '.join(counts)}: it is divided once too often, or a part is dropped."


def _by_rank(step: Step, allowed: dict[int, float]) -> str | None:
    factors = []
    for rank in step.records:
        own = {n: [s for s in group if s.rank == rank] for n, group in step.samples.items()}
        differences = {
            n: gradient_difference(group, step.least) for n, group in own.items() if group
        }
        factor = common_factor(differences.values())
        if not factor or any(d.error(factor) > 2 * allowed[n] for n, d in differences.items()):
            return None
        factors.append(factor)
    if max(factors) - min(factors) <= min(allowed.values()):
        return None
    return (
        f"Each rank's gradients are the reference's times a factor of its own, from "
        f"{min(factors):.3g} to {max(factors):.3g}, as when clipping takes a local norm."
    )


@dataclass(frozen=True)
class _Copies:
    """The sketches of one piece's gradient, which several ranks or tensors hold."""

    theirs: Sketch
    ours: list[Sketch]
    ranks: list[int]

    @property
    def spread(self) -> float:
        size = max(math.hypot(*sketch) for sketch in (self.theirs, *self.ours))
        return max(math.dist(self.ours[0], other) for other in self.ours[1:]) / size


def _copies(samples: Sequence[Sample]) -> Iterator[_Copies]:
    places: dict[str, list[Sample]] = {}
    for sample in samples:
        places.setdefault(sample.piece.label, []).append(sample)
    for held in places.values():
        theirs = next((s.compared.their_sketch for s in held if s.compared.their_sketch), None)
        if theirs and any(theirs) and len(held) > 1:
            ours = [sample.compared.sketch or theirs for sample in held]
            yield _Copies(theirs, ours, [sample.rank for sample in held])


def _about_copies(samples: Sequence[Sample], common: float, allowed: float) -> str | None:
    for copies in _copies(samples):
        if copies.spread <= allowed:
            continue
        subject, cause = "The ranks' copies", "a reduction is missing"
        if len(set(copies.ranks)) < len(copies.ranks):
            subject, cause = "Its separate copies on one rank", "tied weights have come apart"
        total = [sum(column) / common for column in zip(*copies.ours, strict=True)]
        product = sum(a * b for a, b in zip(total, copies.theirs, strict=True))
        times = product / math.hypot(*copies.theirs) ** 2
        off = math.dist(total, [times * value for value in copies.theirs])
        if off > max(0.01, allowed) * math.hypot(*total):
            return f"{subject} differ from one another."
        if abs(times - len(copies.ours)) < 0.1:
            return f"{subject} differ and average to the reference's: {cause}."
        return f"{subject} differ and sum to the reference's: {cause}."
    return None


def check_copies(step: Step, tolerance: Tolerance) -> Iterator[Divergence]:
    """Replicas drift apart on gradients that differ, however near each is to the reference's."""
    allowed, spreads = tolerance.typical(step.number) / 2 + tolerance.least, {}
    for number, samples in step.samples.items():
        own = tolerance.gradient(step, number)
        if step.gradients[number].factor is not None and own < _BLIND:
            spread = max((copies.spread for copies in _copies(samples)), default=0.0)
            if spread > max(allowed, own / 2):
                spreads[number] = spread
    if spreads:
        ranked = _ranked(step.reference, spreads)
        names, ranks = step.reference.names(ranked), (s.rank for s in step.samples[ranked[0]])
        text = "The ranks' copies get different gradients, and will drift apart."
        yield diverged(step.number, "replicas", names, ranks, spreads[ranked[0]], allowed, text)


def check_clipping(step: Step, tolerance: Tolerance) -> Iterator[Divergence]:
    """If both sides clip once, their coefficients say how the gradients compared before."""
    ours = [record.clipped for record in step.records.values()]
    theirs = [record.clipped for record in step.their_records.values()]
    if any(len(calls) != 1 or not calls[0] for calls in itertools.chain(ours, theirs)):
        return
    factor = theirs[0][0] / ours[0][0]
    if abs(factor - 1) > max(0.01, 2 * tolerance.typical(step.number)):
        found = _all_scaled(step, factor, tolerance)
        found.explanation.append(
            "That is before clipping, which hides it for as long as both sides are clipped."
        )
        yield found


def always_clipped_unseen(reference: Reference, legs: Sequence[Trace]) -> bool:
    """Whether the gradients have one norm in every step, from clipping that we cannot watch."""
    if all(record.clipped for trace in (reference, *legs) for record in trace.records()):
        return False
    squares = []
    for step in (step for leg in legs for step in steps_of(reference, leg)):
        samples = itertools.chain.from_iterable(step.samples.values())
        once = {(s.piece.parameter, s.piece.label): s.compared.gradient.rr for s in samples}
        squares.append(math.fsum(once.values()))
    return len(squares) > 1 and min(squares) > 0.999 * max(squares)


def mostly_noise(step: Step, tolerance: Tolerance) -> set[int]:
    """The parameters whose gradient one rounding changes beyond recognition."""
    blind = (number for number in step.gradients if tolerance.gradient(step, number) > _BLIND)
    return {number for number in blind if not step.is_slight(number)}


def check_noise(step: Step, tolerance: Tolerance) -> Iterator[Doubt]:
    reference = step.reference
    size = sum(reference.parameters[number].size for number in mostly_noise(step, tolerance))
    if size > _MOSTLY * reference.size:
        yield Doubt(
            f"At step {step.number}, one rounding changes much of the reference's own gradient "
            "beyond recognition. Verify in a higher precision, or with fewer layers."
        )
