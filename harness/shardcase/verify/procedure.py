"""From a training run to its findings: which launches are needed, and what they come to.

To make two sides comparable we hand over initial weights, turn dropout off, replace gradients and
run uncompiled. Each of those could hide a fault, so each has a check here that goes with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardcase._support import ownership
from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import StepComparison
from shardcase.tracing.trace import Adoption, Options
from shardcase.verify import saving
from shardcase.verify.checks import forward, gradients, initial, randomness, tensors, weights
from shardcase.verify.comparison import Comparison, compare
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.findings import Doubt, Finding, NoTrace, when_compiled
from shardcase.verify.launches import Launches
from shardcase.verify.references import References, does_not_repeat
from shardcase.verify.runs import Run
from shardcase.verify.tolerance import Tolerance

_GROSS = 0.1
"""Weights that start this far off need no measurement of the noise."""
_SLIGHT = 0.3
_KINK_TWINS = ((32, 3.0), (-32, 3.0))
"""By how many roundings each is moved, and the multiple of its error that is then allowed."""
_HALF_KINK_TWINS = ((-1, 3.0), (2, 2.0))
_AT_START = ("initial-weights", "replicas")
_ADOPTIONS: tuple[Adoption, ...] = ("plain", "fused")


@dataclass
class Attempt:
    """One pass of a run beside one recording of the reference."""

    reference: Reference
    legs: list[Trace]
    saved: saving.Saved
    tolerance: Tolerance
    result: Comparison = field(default_factory=Comparison)
    notes: list[str] = field(default_factory=list)
    """What was not compared, each as the end of a sentence."""

    def conclude(self, finding: Finding) -> "Attempt":
        """Put a finding that explains more in the place of those so far."""
        self.result.findings = [finding]
        return self

    def discard(self) -> None:
        for leg in self.legs:
            ownership.remove(leg.folder)
        if self.saved.folder:
            ownership.remove(self.saved.folder)


class Procedure:
    def __init__(self, launches: Launches, references: References, run: Run) -> None:
        self._launches, self._references, self._run = launches, references, run

    def verify(self) -> Attempt:
        attempt = self._attempt(dropout=True)
        first, step = attempt.result.first, attempt.result.step
        in_a_pass = first is not None and first.kind in ("input", "output", "gradient")
        if first and step and in_a_pass and randomness.has_dropout(step):
            if not randomness.masks_must_repeat(step):
                attempt = self._without_dropout(attempt)
            elif first.kind != "input" and (text := randomness.other_masks(step)):
                first.explanation = [text]
        attempt = self._with_own_gradients(attempt)
        for conclude in (self._unfinished, self._saved_files, self._unmatched, self._compiled):
            if not attempt.result.findings:
                attempt.result.findings += conclude(attempt)
        return attempt

    def _follow(
        self, reference: Reference, options: Options, uncompiled: Sequence[Trace] = ()
    ) -> Attempt:
        """Launch each leg of the run beside the reference. Nothing is compared yet."""
        legs: list[Trace] = []
        with self._launches.workspace() as files:
            for number, leg in enumerate(self._run.legs):
                own, doing = options, self._run.describe(number)
                if legs and legs[-1].stop:
                    own = replace(own, start=legs[-1].stop, adopt=None)
                if uncompiled:
                    own = replace(own, compiled_after=uncompiled[number].options.folder)
                    doing += ", compiled"
                legs.append(self._launches.trace("run", leg, files, own, doing=doing))
                if legs[-1].stopped:  # before it could save
                    break
            saved = saving.Saved()
            if not uncompiled:
                saved = saving.collect(self._launches, "run", files, legs)
        spacing = max(trace.spacing for trace in (reference, *legs))
        return Attempt(reference, legs, saved, Tolerance(spacing))

    def _attempt(self, *, dropout: bool) -> Attempt:
        reference = self._references.recorded(dropout=dropout)
        attempt = self._follow(reference, reference.to_follow)
        if self._launches.consider_imports(*attempt.legs):  # the run's own code goes through a set
            attempt.discard()
            attempt = self._follow(reference, reference.to_follow)
        begun = next((leg for leg in attempt.legs if leg.steps), attempt.legs[0])
        if initial.unequal_replicas(reference, begun) or not initial.drawn_anew(reference, begun):
            return self._compare(attempt)
        if found := self._not_a_mere_draw(reference, begun, attempt):
            return attempt.conclude(found)
        attempt.discard()
        return self._from_the_same_weights(reference)

    def _not_a_mere_draw(
        self, reference: Reference, leg: Trace, attempt: Attempt
    ) -> Divergence | None:
        found = initial.wrongly_shared(reference, leg) or initial.not_loaded(reference, leg)
        found = found or initial.not_drawn(reference, self._references.redrawn(), leg)
        if found or leg is not attempt.legs[0]:
            return found
        with self._launches.workspace() as files:
            doing = f"{self._run.describe(0)} again, to see which of its weights are random"
            options = Options(redraw=True, steps=0)
            redrawn = self._launches.trace("run", self._run.legs[0], files, options, doing=doing)
        return initial.run_not_drawn(reference, redrawn, leg)

    def _from_the_same_weights(self, reference: Reference) -> Attempt:
        """Where a shard's cut has to be assumed, only a forward pass that agrees bears that out."""
        for adopt in _ADOPTIONS:
            attempt = self._follow(reference, replace(reference.to_follow, adopt=adopt))
            self._compare(attempt)
            attempt.notes.append(
                "the initial weights. The run drew others from the same distribution, and took "
                "the reference's."
            )
            first, leg = attempt.result.first, attempt.legs[0]
            if first and first.kind == "input":
                return attempt.conclude(randomness.shared_generator(reference, leg) or first)
            if not first or first.step:
                return attempt
            assumed = any(layout.assumed_cuts for layout in leg.layouts)
            misfit = assumed and first.kind == "output" and not leg.has_dropout
            if not misfit and first.kind not in _AT_START:
                return attempt
            if not assumed:
                break
        reason = (
            "The run starts from other random weights than the reference, and could not be given "
            "the same. Build the full weights from one seed on every rank and slice them, or load "
            "both sides from one file."
        )
        attempt.notes.clear()
        return attempt.conclude(Doubt(reason))

    def _without_dropout(self, masked: Attempt) -> Attempt:
        plain = self._attempt(dropout=False)
        plain.notes.append("dropout's masks, which depend on the layout. It was turned off.")
        found = randomness.inconsistent_masks(masked.reference, masked.legs, masked.tolerance)
        if found and (plain.result.first is None or found.step < plain.result.first.step):
            plain.conclude(found)
        masked.discard()
        return plain

    def _with_own_gradients(self, attempt: Attempt) -> Attempt:
        """Ranks may rightly step on gradients of their own, if they agree again afterwards.

        They may average their weights under SGD, which is linear, or reduce inside the optimizer.
        """
        first, step = attempt.result.first, attempt.result.step
        if not first or not step or first.kind not in ("gradient", "replicas"):
            return attempt
        recorded = (update for record in step.their_records.values() for update in record.recorded)
        is_linear = not any("eps" in update.settings.values for update in recorded)
        if not (is_linear or step.communicated):
            return attempt
        if not any(gradients.check_copies(step, attempt.tolerance)):
            return attempt
        options = replace(attempt.legs[0].options, own_gradients=True)
        own = self._follow(attempt.reference, options)
        own.tolerance, own.notes = attempt.tolerance, list(attempt.notes)
        own.result = compare(own.reference, own.legs, own.tolerance)
        own.notes.append(
            "the gradients, which differ between the ranks. The weights that each step ends with "
            "were compared in their place."
        )
        later = own.result.step is not None and own.result.step.number > step.number
        if not own.result.findings or (later and own.result.first):
            attempt.discard()
            return own
        own.discard()
        return attempt

    def _compare(self, attempt: Attempt) -> Attempt:
        """Compare, and measure the noise only if the least tolerance does not settle it."""
        reference, legs, tolerance = attempt.reference, attempt.legs, attempt.tolerance
        attempt.result = compare(reference, legs, tolerance)
        first, starts = attempt.result.first, {leg.start for leg in legs}
        if first and first.kind in _AT_START and first.step in starts and first.error > _GROSS:
            return attempt
        if not (attempt.result.findings or tolerance.half):
            return attempt
        twin = self._references.twin(reference, tolerance.spacing)
        tolerance.learn(reference, twin)
        if doubt := does_not_repeat(reference, twin, tolerance):
            return attempt.conclude(doubt)
        attempt.result = compare(reference, legs, tolerance)
        if (first := attempt.result.first) and _may_be_a_kink(first, attempt):
            for jitter, margin in _HALF_KINK_TWINS if tolerance.half else _KINK_TWINS:
                other = self._references.twin(reference, tolerance.spacing, jitter)
                tolerance.learn(reference, other, margin)
            attempt.result = compare(reference, legs, tolerance)
        first, step = attempt.result.first, attempt.result.step
        if first and step and first.kind == "gradient" and not step.leg.options.compiled_after:
            attempt.conclude(self._trace_back(first, step, tolerance, twin))
        return attempt

    def _trace_back(
        self, first: Divergence, step: Step, tolerance: Tolerance, twin: Trace
    ) -> Divergence | Doubt:
        """From a wrong gradient to its cause, or to a reason why it may be no fault."""
        reference = step.reference
        try:
            compared = self._launches.outputs(reference, step.leg, step.number, step.number)
            noise = self._launches.outputs(reference, twin, step.number, step.number)
        except NoTrace:  # the gradient differs all the same
            compared = noise = StepComparison(cut_short=True)
        outputs = forward.with_tolerances(compared, noise, tolerance.least, tolerance.margin)
        found = forward.locate(first, step, compared, outputs)
        if randomness.has_dropout(step):
            return found
        if found.kind == "input":
            doubt = randomness.skipped_batches(step, tolerance)
            doubt = doubt or self._references.unseeded_data(reference, step.number)
        else:
            doubt = randomness.other_draws(step)
            if module := randomness.drawing_module(step):
                found.explanation.append(f"{module} draws random numbers: their state may differ.")
        return doubt or weights.as_the_cause(found, step, compared.data) or found

    # What is asked once every step agrees.

    def _unfinished(self, attempt: Attempt) -> list[Finding]:
        reference, last = attempt.reference, attempt.legs[-1]
        if len(attempt.legs) < len(self._run.legs):
            remedy = "Raise --steps" if reference.stopped else "Have it stop sooner"
            reason = (
                f"Leg {len(attempt.legs)} went past the reference's "
                f"{counted(reference.steps, 'step')}, so the resume was not tested. {remedy}."
            )
            return [Doubt(reason)]
        if not last.steps and len(attempt.legs) == 1:
            return [Doubt("The run took no optimizer step.")]
        if not last.steps:
            return [Doubt("The last leg took no optimizer step.")]
        if last.stopped and reference.steps != self._references.steps:
            taken = "more steps"
        elif last.stop < reference.steps:
            taken = counted(last.stop, "step")
        else:
            return []
        reason = (
            f"The run took {taken} and the reference {reference.steps}. They agree as far as both "
            f"went. Give both the same number, or pass --steps {min(last.stop, reference.steps)}."
        )
        return [Doubt(reason)]

    def _saved_files(self, attempt: Attempt) -> list[Finding]:
        findings, notes = saving.compare(
            self._launches,
            attempt.reference,
            self._references.saved[attempt.reference],
            attempt.legs,
            attempt.saved,
            attempt.tolerance,
            same_arguments=set(self._references.leg.arguments) <= set(self._run.legs[-1].arguments),
        )
        attempt.notes += notes
        return findings

    def _unmatched(self, attempt: Attempt) -> list[Finding]:
        doubts, notes = tensors.unmatched(attempt.reference, attempt.legs)
        attempt.notes += notes
        return [*doubts]

    def _compiled(self, attempt: Attempt) -> list[Finding]:
        """A run that asks for torch.compile must agree with it too, at the optimizer."""
        if not any(leg.compiled for leg in attempt.legs):
            return []
        reference = attempt.reference
        if reference.has_dropout:  # compiled code draws masks of its own
            reference = self._references.recorded(dropout=False)
        options = replace(attempt.legs[0].options, reference=reference.options.folder)
        options = replace(options, dropout=reference.options.dropout)
        try:
            compiled = self._follow(reference, options, attempt.legs)
        except NoTrace as error:
            return [when_compiled(error.finding)]
        self._compare(compiled)
        findings = compiled.result.findings or self._unfinished(compiled)
        if first := compiled.result.first:
            first.explanation.insert(0, "This happens only under torch.compile.")
            attempt.legs, compiled.legs = compiled.legs, attempt.legs
            attempt.reference, attempt.tolerance = reference, compiled.tolerance
        compiled.discard()
        return findings


def _may_be_a_kink(first: Divergence, attempt: Attempt) -> bool:
    """One rounding that tips a ReLU or a top-k changes a gradient by far more than a rounding.

    One of two twins that are pushed further, in opposite directions, tips it too.
    """
    probe = attempt.reference.probes.get(first.kind)
    if first.factor or not (first.kind == "gradient" or (probe and probe.computed)):
        return False
    if attempt.tolerance.half:
        return first.error < 2 * first.tolerance
    return first.error < _SLIGHT
