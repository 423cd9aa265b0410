"""From a run to its comparison: which launches are needed, and what they come to."""

import shutil
from dataclasses import dataclass, field

from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.verify import forward, gradients, randomness, weights
from shardcase.verify.comparison import Comparison, compare
from shardcase.verify.divergence import CannotTell
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.launches import Launches
from shardcase.verify.references import References, require_repeat
from shardcase.verify.runs import Leg, Run
from shardcase.verify.tolerance import Tolerance

_GROSS = 0.1
"""Weights that start this far off need no measurement of the noise."""
_SLIGHT = 0.3
_KINK_TWINS = ((32, 3.0), (-32, 3.0))
"""By how many roundings each is moved, and the multiple of its error that is then allowed."""
_HALF_KINK_TWINS = ((-1, 3.0), (2, 2.0))
_AT_START = ("initial-weights", "replicas")


@dataclass
class Attempt:
    """One pass of a run beside one recording of the reference."""

    reference: Reference
    legs: list[Trace]
    tolerance: Tolerance
    result: Comparison
    notes: list[str] = field(default_factory=list)
    """What had to be changed, and so was not compared."""

    def discard(self) -> None:
        for leg in self.legs:
            shutil.rmtree(leg.folder, ignore_errors=True)


class Procedure:
    def __init__(self, launches: Launches, reference: Leg, steps: int | None) -> None:
        self._launches, self._steps = launches, steps
        self._references = References(launches, reference, steps)

    def verify(self, run: Run) -> Attempt:
        attempt = self._attempt(run, dropout=True)
        first, step, reference = attempt.result.first, attempt.result.step, attempt.reference
        if (
            first
            and step
            and first.kind in ("input", "output", "gradient")
            and randomness.has_dropout(reference, step)
            and not randomness.masks_must_repeat(first, reference, step)
        ):
            attempt = self._without_dropout(run, attempt)
        if not (attempt.result.first or attempt.result.doubts):
            attempt.result.doubts += filter(None, [self._unfinished(run, attempt)])
        return attempt

    def _without_dropout(self, run: Run, masked: Attempt) -> Attempt:
        plain = self._attempt(run, dropout=False)
        plain.notes.append("dropout, whose masks depend on the layout. It was turned off.")
        found = randomness.inconsistent_masks(masked.reference, masked.legs, masked.tolerance)
        if found and (plain.result.first is None or found.step < plain.result.first.step):
            plain.result.first = found
        masked.discard()
        return plain

    def _follow(self, run: Run, reference: Reference, adopt: str | None = None) -> list[Trace]:
        legs: list[Trace] = []
        with self._launches.workspace() as files:
            for number, leg in enumerate(run.legs):
                start = legs[-1].stop if legs else 0
                options = {**reference.to_follow, "start": start, "adopt": None if start else adopt}
                doing = (
                    repr(run.text) if len(run.legs) == 1 else f"leg {number + 1} of {run.text!r}"
                )
                legs.append(Trace(self._launches.trace("run", leg, files, options, doing=doing)))
                if legs[-1].says("stopped"):  # before it could save
                    break
        return legs

    def _attempt(self, run: Run, *, dropout: bool) -> Attempt:
        reference = self._references.recorded(dropout=dropout)
        legs = self._follow(run, reference)
        begun = next((leg for leg in legs if leg.steps), legs[0])
        if weights.unequal_replicas(reference, begun) or not weights.drawn_anew(reference, begun):
            return self._judge(reference, legs)
        return self._from_the_same_weights(run, reference)

    def _from_the_same_weights(self, run: Run, reference: Reference) -> Attempt:
        """Where a shard's cut has to be assumed, only a forward pass that agrees bears that out."""
        for adopt in ("plain", "fused"):
            attempt = self._judge(reference, legs := self._follow(run, reference, adopt))
            attempt.notes.append(
                "the initial weights. The run drew other random ones, and took the reference's."
            )
            first, assumed = attempt.result.first, legs[0].says("assumed")
            if first and first.kind == "input":
                randomness.allow_for_shared_generator(reference, legs[0])
            if not first or first.step:
                return attempt
            misfit = assumed and first.kind == "output" and not legs[0].ever("dropout")
            if not misfit and first.kind not in _AT_START:
                return attempt
            if not assumed:
                break
        raise CannotTell(
            "The run starts from other random weights than the reference, and could not be given "
            "the same. Build the full weights from one seed on every rank and slice them, or load "
            "both sides from one file."
        )

    def _judge(self, reference: Reference, legs: list[Trace]) -> Attempt:
        tolerance = Tolerance(max(trace.spacing for trace in (reference, *legs)))
        attempt = Attempt(reference, legs, tolerance, compare(reference, legs, tolerance))
        first, starts = attempt.result.first, {leg.start for leg in legs}
        if first and first.kind in _AT_START and first.step in starts and first.error > _GROSS:
            return attempt
        if not (first or attempt.result.doubts or tolerance.half):
            return attempt
        tolerance.learn(twin := self._references.twin(reference, tolerance.spacing))
        require_repeat(reference, twin, tolerance)
        attempt.result = compare(reference, legs, tolerance)
        if (first := attempt.result.first) and _may_be_a_kink(first, tolerance):
            for jitter, margin in _HALF_KINK_TWINS if tolerance.half else _KINK_TWINS:
                tolerance.learn(self._references.twin(reference, tolerance.spacing, jitter), margin)
            attempt.result = compare(reference, legs, tolerance)
        result = attempt.result
        if result.first and result.step and result.first.kind == "gradient":
            result.first = self._trace_back(result.first, result.step, attempt, twin)
        return attempt

    def _trace_back(
        self, first: Divergence, step: Step, attempt: Attempt, twin: Trace
    ) -> Divergence:
        reference, tolerance = attempt.reference, attempt.tolerance
        compared, noise = (
            self._launches.outputs(reference.folder, trace.folder, step.number)
            for trace in (step.leg, twin)
        )
        found = forward.locate(first, reference, step, compared, noise, tolerance)
        if randomness.has_dropout(reference, step):
            return found
        if found.kind == "input":
            randomness.allow_for_overflow(reference, step, tolerance)
            self._references.require_seeded_data(reference, step.number)
        else:
            randomness.allow_for_draws(found, reference, step)
        if (
            found.kind == "gradient"
            and any(record.get("communicated") for record in step.records.values())
            and gradients.unequal_copies(reference, step, tolerance)
        ):
            raise CannotTell(
                "The ranks' gradients differ as the optimizer gets them, but it communicates, "
                "and may reduce them itself. Reduce them before optimizer.step()."
            )
        return weights.as_the_cause(found, reference, step, compared["data"] or {}) or found

    def _unfinished(self, run: Run, attempt: Attempt) -> str | None:
        reference, last = attempt.reference, attempt.legs[-1]
        if len(attempt.legs) < len(run.legs):
            remedy = "Raise --steps" if reference.says("stopped") else "Have it stop sooner"
            return (
                f"Leg {len(attempt.legs)} went past the reference's "
                f"{counted(reference.steps, 'step')}, so the resume was not tested. {remedy}."
            )
        if not last.steps:
            return f"The {'run' if len(run.legs) == 1 else 'last leg'} took no optimizer step."
        longer = last.says("stopped") and reference.steps != self._steps
        if last.stop < reference.steps or longer:
            return (
                f"The run took {'more steps' if longer else counted(last.stop, 'step')} and the "
                f"reference {reference.steps}. They agree as far as both went. Give both the same "
                f"number, or pass --steps {min(last.stop, reference.steps)}."
            )
        return None


def _may_be_a_kink(first: Divergence, tolerance: Tolerance) -> bool:
    """One rounding that tips a ReLU or a top-k changes a gradient by far more than a rounding.

    One of two twins that are pushed further, in opposite directions, tips it too.
    """
    slight = first.error < (2 * first.tolerance if tolerance.half else _SLIGHT)
    return first.kind == "gradient" and slight and not first.factor
