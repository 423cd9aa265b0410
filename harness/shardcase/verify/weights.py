"""Whether a run has the reference's weights: at its start, on resuming, and after each update."""

import math
from collections.abc import Sequence

from shardcase._support.wording import counted, some
from shardcase.results.verification import Divergence, DivergenceKind, rank_list
from shardcase.tracing.records import Record, covered
from shardcase.verify.divergence import CannotTell, diverged
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.tolerance import Tolerance


def unheld(reference: Reference, leg: Trace) -> list[int]:
    """The reference's parameters of which some elements are on no rank."""
    spans: dict[int, list[list[int]]] = {number: [] for number in sorted(reference.used)}
    for _, _, about in leg.weights():
        for piece in about["pieces"]:
            spans.get(piece["parameter"], []).extend(piece["intervals"])
    return [n for n, held in spans.items() if covered(held) < reference.parameters[n].size]


def _same_names(reference: Reference, leg: Trace) -> bool:
    """Otherwise a name may mean another layer, as where each pipeline stage counts from 0."""
    named = {number for _, _, about in leg.weights() for number in about["namesakes"]}
    return reference.used <= named


def drawn_anew(reference: Reference, leg: Trace) -> bool:
    """Whether the run only started from other random numbers.

    Once two runs draw differently, all later weights differ, or at least all the shards. One layer
    of many that differs, or one with another spread, is a fault.
    """
    by_name = _same_names(reference, leg)
    random, other, whole = set(), set(), False
    for _, name, about in leg.weights():
        if about["constant"] or not about["used"]:
            continue
        random.add(name)
        homes = {piece["parameter"] for piece in about["pieces"]}
        if about["found"] and not (
            by_name and about["namesakes"] and homes - set(about["namesakes"])
        ):
            continue
        full = reference.parameters[about["namesakes"][0]] if about["namesakes"] else None
        parts = full.size / math.prod(about["shape"]) if full else 1
        if by_name and "resemblance" in about and not _another_draw(about["resemblance"], parts):
            return False
        other.add(name)
        whole |= parts == 1
    return bool(other) and (not whole or (len(other) > 1 and 3 * len(other) >= len(random)))


def _another_draw(resemblance: Record, parts: float) -> bool:
    (ours, theirs), size = resemblance["spreads"], resemblance["size"]
    if size < 16:
        return True
    chance = 6 / math.sqrt(size)
    # A shard that takes its fan-in from its own shape is wider by the root of the number of shards.
    alike = theirs / (1 + chance) <= ours <= theirs * (1 + chance) * math.sqrt(max(parts, 1))
    return bool(alike and abs(resemblance["correlation"]) < chance)


def unequal_replicas(reference: Reference, leg: Trace) -> Divergence | None:
    """Copies of a whole parameter that start out different, whatever the reference started from."""
    if not _same_names(reference, leg):
        return None
    copies: dict[tuple[int, str], dict[int, int]] = {}
    for rank, _, about in leg.weights():
        if len(about["namesakes"]) == 1 and about["used"]:
            number = about["namesakes"][0]
            if about["shape"] == reference.parameters[number].shape:
                copies.setdefault((number, about["share"]), {})[rank.rank] = about["checksum"]
    unequal = {key: held for key, held in copies.items() if len(set(held.values())) > 1}
    if not unequal:
        return None
    ranks = {r for held in unequal.values() for r in held if held[r] != held[min(held)]}
    numbers = list(dict.fromkeys(number for number, _ in unequal))
    errors = [
        e for _, found, e in Step.read(leg, leg.start).weights if found["parameter"] == numbers[0]
    ]
    cause = "not every rank loaded them" if leg.start else "they were not seeded alike or broadcast"
    text = (
        f"The ranks start with different copies of {counted(len(numbers), 'parameter')}: {cause}."
    )
    error = max(errors, default=1.0)
    return diverged(
        leg.start, "replicas", reference.names(numbers), sorted(ranks), error, 0.0, text
    )


def at_start(reference: Reference, step: Step, tolerance: Tolerance) -> Divergence | None:
    leg = step.leg
    found = unequal_replicas(reference, leg) or _unequal(reference, step, tolerance, first=True)
    idle = any(not rank.layout["steps"] and rank.step(leg.start) for rank in leg.ranks)
    absent = [] if idle else unheld(reference, leg)
    if absent and not found:
        unsure = [name for _, name, about in leg.weights() if not about["certain"]]
        if unsure and all(reference.parameters[number].constant for number in absent):
            raise CannotTell(alike(unsure))
        lost = [(rank.rank, name) for rank, name, about in leg.weights() if not about["pieces"]]
        ranks = sorted({rank for rank, _ in lost}) or [rank.rank for rank in leg.ranks]
        text = (
            f"No rank holds all of the reference's values for {counted(len(absent), 'parameter')}."
        )
        found = diverged(step.number, "initial-weights", reference.names(absent), ranks, 1.0, 0.0)
        found.explanation = [text, _instead(sorted({name for _, name in lost}))]
    origins = {rank.layout["weights_of"] for rank in leg.ranks if "weights_of" in rank.layout}
    if found and origins == {0}:
        found.explanation = ["These are the weights of step 0: the checkpoint was not loaded."]
    elif found and origins:
        found.explanation = [f"These are the weights that step {min(origins)} starts from."]
    return found


def alike(names: Sequence[str]) -> str:
    return (
        f"Where {some(names)} belong in the reference is not known, since other weights have the "
        "same values. Give them the reference's names, or random initial values."
    )


def _instead(lost: Sequence[str]) -> str:
    if lost:
        return f"The values of the run's {some(lost)} are nowhere in the reference."
    return "A layer or a slice is left out, or two ranks took the same one."


def after_update(reference: Reference, step: Step, tolerance: Tolerance) -> Divergence | None:
    """Weights that are wrong as a step begins were left so by the step before."""
    found = _unequal(reference, step, tolerance, first=False)
    if found:
        found.step -= 1
    return found


def _unequal(
    reference: Reference, step: Step, tolerance: Tolerance, *, first: bool
) -> Divergence | None:
    wrong = []
    for rank, found, error in step.weights:
        allowed = tolerance.weights(step, found["parameter"], found["spacing"])
        if step.number == 0 and found["stage"] == "stepped":
            allowed = max(allowed, tolerance.spacing)  # a master copy, made from rounded weights
        if error > allowed:
            wrong.append((error, allowed, rank, found))
    if not wrong:
        return None
    wrong.sort(key=lambda item: -item[0])
    error, allowed, _, worst = wrong[0]
    names = reference.names(found["parameter"] for *_, found in wrong)
    ranks = sorted(
        {rank for _, _, rank, found in wrong if found["parameter"] == worst["parameter"]}
    )
    place = worst["parameter"], worst["label"]
    holders = {
        rank.rank
        for rank, _, about in step.leg.weights()
        if about["used"] and any((p["parameter"], p["label"]) == place for p in about["pieces"])
    }
    sums = {
        tuple(f["sums"])
        for *_, f in wrong
        if (f["parameter"], f["label"], f["stage"]) == (*place, "used")
    }
    apart = len(sums) > 1 or bool(sums and holders - set(ranks))
    kind: DivergenceKind = "replicas" if apart else "initial-weights" if first else "update"
    count = f"{len(names)} of {counted(len(reference.parameters), 'parameter')}"
    if all(found["stage"] == "stepped" for *_, found in wrong):
        text = f"The optimizer's own copy of {count} differs, though the forward pass's agrees."
    elif first:
        text = f"{count} {'were loaded' if step.number else 'start'} with other values."
    else:
        text = (
            f"The optimizer's result agrees, but the next forward pass uses other values for "
            f"{count}: the update did not reach the model on {rank_list(ranks)}, or something "
            "changed it after."
        )
    return diverged(step.number, kind, names, ranks, error, allowed, text)


def as_the_cause(
    found: Divergence, reference: Reference, step: Step, data: Record
) -> Divergence | None:
    """Weights that were found, but at an earlier step or in another order, may explain `found`."""
    if step.number != step.leg.start:
        return None
    expected = step.leg.ranks[0].layout["expected"]
    if expected != step.number and data.get("of_step") == expected:
        text = (
            f"The data goes on from step {expected}, but the weights are those that step "
            f"{step.number} starts from."
        )
        names = reference.names(sorted(reference.trained))
        return diverged(expected, "initial-weights", names, step.records, found.error, 0.0, text)
    moved = [(rank.rank, name) for rank, name, about in step.leg.weights() if about["reordered"]]
    if not moved or found.kind != "output":
        return None
    text = f"Its values are in another order, and the output of {found.names[0]} differs."
    names, ranks = list(dict.fromkeys(name for _, name in moved)), [rank for rank, _ in moved]
    return diverged(step.number, "initial-weights", names, ranks, found.error, 0.0, text)
