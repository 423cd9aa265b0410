"""Telling a fault from the random numbers and the skipped steps in which layouts rightly differ."""

from collections.abc import Iterable, Sequence

from shardcase.results.verification import Divergence
from shardcase.tracing.trace import FLOAT16, Masks, StepRecord
from shardcase.verify.checks import gradients
from shardcase.verify.evidence import Reference, Step, Trace, steps_of
from shardcase.verify.findings import Doubt, diverged
from shardcase.verify.tolerance import Tolerance


def _masks(records: dict[int, StepRecord]) -> list[Masks | None]:
    return [record.masks for record in records.values()]


def has_dropout(step: Step) -> bool:
    return any(_masks(step.records)) or any(_masks(step.their_records))


def masks_must_repeat(step: Step) -> bool:
    """Whether this layout draws masks of the reference's shapes, and has agreed with it so far."""
    ours, theirs = _masks(step.records), _masks(step.their_records)
    shapes = [[masks and masks.shapes for masks in side] for side in (ours, theirs)]
    return step.number > 0 and shapes[0] == shapes[1]


def other_masks(step: Step) -> str | None:
    """A sentence, if a layout that must repeat the reference's masks has stopped doing so."""
    if _masks(step.records) == _masks(step.their_records):
        return None
    if step.resumed:
        return "Dropout draws other masks: the random state was not restored."
    return "Dropout draws other masks: the random state differs."


def inconsistent_masks(
    reference: Reference, legs: Sequence[Trace], tolerance: Tolerance
) -> Divergence | None:
    """What is wrong with a run whichever masks it drew. Turning dropout off would hide these."""
    for step in (step for leg in legs for step in steps_of(reference, leg)):
        again = {r: own.masks.redrawn for r, own in step.records.items() if own.masks}
        if ranks := [rank for rank, modules in again.items() if modules]:
            text = (
                "The backward pass recomputes it with another dropout mask: the random state was "
                "not kept."
            )
            names = _names(step, again[ranks[0]])
            return diverged(step.number, "gradient", names, ranks, 1.0, 0.0, text)
        if repeated := _repeated_masks(step, legs[0]):
            drawing = [r.draws for r in step.records.values() if r.draws is not None]
            names = _names(step, drawing[:1] or [""])
            return diverged(step.number, "output", names, step.records, 1.0, 0.0, repeated)
        if step.communicated:
            continue
        for found in gradients.check_copies(step, tolerance):
            found.explanation.append(
                "They agree without dropout: ranks that share an activation draw different masks."
            )
            return found
    return None


def _names(step: Step, modules: Iterable[str]) -> list[str]:
    return [step.leg.in_reference(module) or step.reference.model for module in modules]


def _repeated_masks(step: Step, first_leg: Trace) -> str | None:
    now = _masks(step.records)
    if not any(now):
        return None
    # On other ranks than before there is no state to restore, so only the same layout counts.
    if step.resumed and now == _masks(first_leg.at(0)) != _masks(first_leg.at(1)):
        return "Dropout draws the masks of step 0 again: the random state was not restored."
    before = step.number - 1
    theirs_repeat = _masks(step.their_records) == _masks(step.reference.at(before))
    if not step.is_first and now == _masks(step.leg.at(before)) and not theirs_repeat:
        return "Dropout draws the masks of the step before again: the random state is set back."
    return None


def drawing_module(step: Step) -> str | None:
    """The first that draws random numbers on either side."""
    for record in (*step.records.values(), *step.their_records.values()):
        if record.draws is not None:
            return record.draws or step.reference.model
    return None


def other_draws(step: Step) -> Doubt | None:
    """For a model that draws random numbers in some other way than by dropout."""
    module = drawing_module(step)
    if module is None or (step.number and step.leg.world_size == step.reference.world_size):
        return None
    return Doubt(
        f"The two sides differ at step {step.number}, but the module {module} draws random "
        "numbers, which two layouts rightly draw differently. Turn that off, or draw them for the "
        "whole batch from a generator of their own."
    )


def skipped_batches(step: Step, tolerance: Tolerance) -> Doubt | None:
    """A step that overflows is not taken, and its forward passes count towards the next."""
    if tolerance.spacing != FLOAT16 or step.resumed:
        return None
    return overflowed(step.reference, step.number) or overflowed(step.leg, step.number)


def overflowed(trace: Trace, number: int) -> Doubt | None:
    """Whether a launch in float16 made more passes for that step than for another."""
    numbers = range(trace.start, trace.stop)
    passes = {n: max(record.passes for record in trace.at(n).values()) for n in numbers}
    if passes[number] == min(passes.values()):
        return None
    return Doubt(
        f"The loss scale overflowed before step {number}, and the two sides skipped different "
        "batches. Start from a lower loss scale, or verify in bfloat16."
    )


def shared_generator(reference: Reference, leg: Trace) -> Doubt | None:
    """Having drawn other weights, the default generator goes on to draw other data."""
    theirs, ours = (
        [next(iter(trace.ranks.values())).step(number).random for number in (0, 1)]
        for trace in (reference, leg)
    )
    if theirs == ours or theirs[0] == theirs[1]:
        return None
    return Doubt(
        "The run starts from other random weights and reads other data. If the data comes from "
        "the generator that drew the weights, give it one of its own."
    )
