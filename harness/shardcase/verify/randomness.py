"""Telling a fault from the random numbers and the skipped steps in which layouts rightly differ."""

from collections.abc import Sequence

from shardcase.results.verification import Divergence
from shardcase.tracing.records import FLOAT16, Record
from shardcase.verify import forward, gradients
from shardcase.verify.divergence import CannotTell, diverged
from shardcase.verify.evidence import Reference, Step, Trace, steps_of
from shardcase.verify.tolerance import Tolerance


def _masks(reference: Reference, step: Step) -> list[list[Record]]:
    sides = step.records, reference.at(step.number)
    return [[record["dropout"] or {} for record in side.values()] for side in sides]


def has_dropout(reference: Reference, step: Step) -> bool:
    return any(map(any, _masks(reference, step)))


def masks_must_repeat(found: Divergence, reference: Reference, step: Step) -> bool:
    """Whether this layout drew the reference's masks until now. If so, says that it has stopped."""
    ours, theirs = _masks(reference, step)
    if not step.number or [m.get("shapes") for m in ours] != [m.get("shapes") for m in theirs]:
        return False
    if ours != theirs and found.kind != "input":
        lost = "was not restored" if step.resumed else "differs"
        found.explanation = [f"Dropout draws other masks: the random state {lost}."]
    return True


def inconsistent_masks(
    reference: Reference, legs: Sequence[Trace], tolerance: Tolerance
) -> Divergence | None:
    """What is wrong with a run whichever masks it drew."""
    for step in (step for leg in legs for step in steps_of(leg)):
        again = {rank: r["dropout"]["redrawn"] for rank, r in step.records.items() if r["dropout"]}
        if ranks := [rank for rank, places in again.items() if places]:
            names = [forward.in_reference(step, n) or reference.model for n in again[ranks[0]]]
            text = (
                "The backward pass recomputes it with another dropout mask: the random state was "
                "not kept."
            )
            return diverged(step.number, "gradient", names, ranks, 1.0, 0.0, text)
        if _starts_over(step, legs[0]):
            text = "Dropout draws the masks of step 0 again: the random state was not restored."
            names = [record["draws"][0] for record in step.records.values() if record["draws"]]
            name = forward.in_reference(step, next(iter(names), "")) or reference.model
            return diverged(step.number, "output", [name], step.records, 1.0, 0.0, text)
        if any(record.get("communicated") for record in step.records.values()):
            continue
        if found := gradients.unequal_copies(reference, step, tolerance):
            found.explanation.append(
                "They agree without dropout: ranks that share an activation draw different masks."
            )
            return found
    return None


def _starts_over(step: Step, first_leg: Trace) -> bool:
    """On other ranks than before there is no state to restore, so only the same layout counts."""
    if not step.resumed:
        return False
    now, first, second = (
        [record["dropout"] for record in records.values()]
        for records in (step.records, first_leg.at(0), first_leg.at(1))
    )
    return any(now) and now == first != second


def allow_for_draws(found: Divergence, reference: Reference, step: Step) -> None:
    """For a model that draws random numbers in some other way than by dropout."""
    records = [*step.records.values(), *reference.at(step.number).values()]
    draws = [name or reference.model for record in records for name in record["draws"]]
    if draws and (step.number == 0 or len(step.leg.ranks) != len(reference.ranks)):
        raise CannotTell(
            f"The gradients differ at step {step.number}, but the module {draws[0]} draws random "
            "numbers, which two layouts rightly draw differently. Turn that off, or draw them for "
            "the whole batch from a generator of their own."
        )
    if draws:
        found.explanation.append(f"{draws[0]} draws random numbers: their state may differ.")


def allow_for_overflow(reference: Reference, step: Step, tolerance: Tolerance) -> None:
    """A step that overflows is not taken, and its forward passes count towards the next."""
    if tolerance.spacing != FLOAT16 or step.resumed:
        return
    for trace in (reference, step.leg):
        numbers = range(trace.start, trace.stop)
        passes = {n: max(record["passes"] for record in trace.at(n).values()) for n in numbers}
        if passes[step.number] > min(passes.values()):
            raise CannotTell(
                f"The loss scale overflowed before step {step.number}, and the two sides skipped "
                "different batches. Start from a lower loss scale."
            )


def allow_for_shared_generator(reference: Reference, leg: Trace) -> None:
    """Having drawn other weights, the default generator goes on to draw other data."""
    states = [[t.ranks[0].step(n).get("random") for n in (0, 1)] for t in (reference, leg)]
    if states[0] != states[1] and states[0][0] != states[0][1]:
        raise CannotTell(
            "The run starts from other random weights and reads other data. If the data comes "
            "from the generator that drew the weights, give it one of its own."
        )
