"""Whether a run has the reference's weights: at its start, on resuming, and after each update."""

from collections.abc import Iterator, Sequence

from shardcase._support.wording import counted, rank_list, some
from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import DataDifference
from shardcase.tracing.trace import Intervals, WeightDifference, covered
from shardcase.verify.checks import initial
from shardcase.verify.evidence import Step
from shardcase.verify.findings import Doubt, diverged
from shardcase.verify.tolerance import Tolerance


def check(step: Step, tolerance: Tolerance) -> Iterator[Divergence | Doubt]:
    if step.is_first:
        yield from _at_start(step, tolerance)
    elif found := _unequal(step, tolerance):
        found.step -= 1  # weights that are wrong as a step begins were left so by the step before
        yield found


def check_all_placed(step: Step, tolerance: Tolerance) -> Iterator[Doubt]:
    if step.unplaced:
        yield Doubt(
            f"The run trains {counted(sum(step.unplaced.values()), 'element')} of "
            f"{some(list(step.unplaced))} that could not be found in the reference. Build both "
            "from the same full weights."
        )


def cannot_be_placed(names: Sequence[str]) -> Doubt:
    return Doubt(
        f"Where {some(names)} belong in the reference is not known, since other weights have the "
        "same values. Give them the reference's names, or random initial values."
    )


def _at_start(step: Step, tolerance: Tolerance) -> Iterator[Divergence | Doubt]:
    reference, leg = step.reference, step.leg
    found = initial.unequal_replicas(reference, leg) or _unequal(step, tolerance) or _absent(step)
    if isinstance(found, Divergence):
        origins = {layout.weights_of for layout in leg.layouts if layout.weights_of is not None}
        if origins == {0}:
            found.explanation = ["These are the weights of step 0: the checkpoint was not loaded."]
        elif origins:
            found.explanation = [f"These are the weights that step {min(origins)} starts from."]
        elif not step.resumed and (how := initial.other_distribution(reference, leg)):
            found.explanation.append(how)
    if found:
        yield found


def _absent(step: Step) -> Divergence | Doubt | None:
    """The reference's parameters of which some elements are on no rank."""
    reference, leg = step.reference, step.leg
    for rank, record in step.records.items():
        if record.passes and not leg.ranks[rank].layout.steps:
            return None  # it never reached an optimizer step, which is where weights are placed
    spans: dict[int, Intervals] = {number: [] for number in sorted(reference.used)}
    for _, _, weight in leg.weights():
        for piece in weight.pieces:
            spans.get(piece.parameter, []).extend(piece.intervals)
    absent = [n for n, held in spans.items() if covered(held) < reference.parameters[n].size]
    if not absent:
        return None
    unsure = [name for _, name, weight in leg.weights() if not weight.certain]
    if unsure and all(reference.parameters[number].constant for number in absent):
        return cannot_be_placed(unsure)
    lost = [(rank, name) for rank, name, weight in leg.weights() if not weight.pieces]
    ranks = {rank for rank, _ in lost} or set(leg.ranks)
    cause = "A layer or a slice is left out, or two ranks took the same one."
    if lost:
        names = sorted({name for _, name in lost})
        cause = f"The values of the run's {some(names)} are nowhere in the reference."
    text = f"No rank holds all of the reference's values for {counted(len(absent), 'parameter')}."
    names = reference.names(absent)
    return diverged(step.number, "initial-weights", names, ranks, 1.0, 0.0, text, cause)


def _allowed(step: Step, weight: WeightDifference, tolerance: Tolerance) -> float:
    allowed = tolerance.weights(step, weight.parameter, weight.spacing)
    if step.number == 0 and weight.in_optimizer:
        return max(allowed, tolerance.spacing)  # a master copy, made from rounded weights
    return allowed


def _unequal(step: Step, tolerance: Tolerance) -> Divergence | None:
    wrong = [
        (rank, weight)
        for rank, weight in step.weights
        if weight.difference.error() > _allowed(step, weight, tolerance)
    ]
    if not wrong:
        return None
    wrong.sort(key=lambda pair: -pair[1].difference.error())
    reference, worst = step.reference, wrong[0][1]
    names = reference.names(weight.parameter for _, weight in wrong)
    ranks = {rank for rank, weight in wrong if weight.parameter == worst.parameter}
    if _copies_differ(step, worst, wrong):
        kind = "replicas"
    elif step.is_first:
        kind = "initial-weights"
    else:
        kind = "update"
    count = f"{len(names)} of {counted(len(reference.parameters), 'parameter')}"
    if all(weight.in_optimizer for _, weight in wrong):
        text = f"The optimizer's own copy of {count} differs, though the forward pass's agrees."
    elif step.resumed:
        text = f"{count} were loaded with other values."
    elif step.is_first:
        text = f"{count} start with other values."
    else:
        text = (
            f"The optimizer's result agrees, but the next forward pass uses other values for "
            f"{count}: the update did not reach the model on {rank_list(ranks)}, or something "
            "changed it after."
        )
    error, allowed = worst.difference.error(), _allowed(step, worst, tolerance)
    return diverged(step.number, kind, names, ranks, error, allowed, text)


def _copies_differ(
    step: Step, worst: WeightDifference, wrong: Sequence[tuple[int, WeightDifference]]
) -> bool:
    """Whether the ranks that hold that piece are wrong in different ways, or only some are."""
    place = worst.parameter, worst.label
    holders = {
        rank
        for rank, _, weight in step.leg.weights()
        if weight.used and any((piece.parameter, piece.label) == place for piece in weight.pieces)
    }
    ranks = {rank for rank, weight in wrong if weight.parameter == worst.parameter}
    differences = {
        weight.difference
        for _, weight in wrong
        if (weight.parameter, weight.label) == place and not weight.in_optimizer
    }
    return len(differences) > 1 or bool(differences and holders - ranks)


def as_the_cause(found: Divergence, step: Step, data: DataDifference | None) -> Divergence | None:
    """Weights that were found, but at an earlier step or in another order, may explain `found`."""
    if not step.is_first:
        return None
    expected = step.leg.layouts[0].expected_start
    if expected != step.number and data and data.of_step == expected:
        text = (
            f"The data goes on from step {expected}, but the weights are those that step "
            f"{step.number} starts from."
        )
        names = step.reference.names(sorted(step.reference.trained))
        return diverged(expected, "initial-weights", names, step.records, found.error, 0.0, text)
    moved = [(rank, name) for rank, name, weight in step.leg.weights() if weight.reordered]
    if not moved or found.kind != "output":
        return None
    text = f"Its values are in another order, and the output of {found.names[0]} differs."
    names, ranks = list(dict.fromkeys(name for _, name in moved)), [rank for rank, _ in moved]
    return diverged(step.number, "initial-weights", names, ranks, found.error, 0.0, text)
