"""One pass of a run beside the reference: launching its legs, and comparing them.

That may take further launches: to give the run the reference's initial weights, to measure the
reference's noise, and to trace a wrong gradient back to its cause.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardcase._support import ownership
from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import StepComparison
from shardcase.tracing.trace import Adoption, Options
from shardcase.verify import saving, stages
from shardcase.verify.checks import data, forward, initial, randomness, weights
from shardcase.verify.comparison import Comparison, compare
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.findings import Doubt, Finding, NoTrace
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
    reads_other_data: bool = False
    """Whether the run reads other data than the reference from the start, and may do so."""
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


class Attempts:
    def __init__(self, launches: Launches, references: References, run: Run) -> None:
        self._launches, self._references, self._run = launches, references, run
        self._aliases: list[dict[str, str]] = []
        self._draws_its_own = False
        """Whether the run's initial weights were found to be only another draw."""

    def make(self, reference: Reference) -> Attempt:
        """Launch the run, from the reference's initial weights if need be, and compare it."""
        if self._draws_its_own:
            return self._from_the_same_weights(reference)
        attempt = self.follow(reference, reference.to_follow)
        if self._launches.consider_imports(*attempt.legs):  # the run's own code goes through a set
            attempt.discard()
            attempt = self.follow(reference, reference.to_follow)
        begun = next((leg for leg in attempt.legs if leg.steps), attempt.legs[0])
        if initial.unequal_replicas(reference, begun) or not initial.drawn_anew(reference, begun):
            return self.compare(attempt)
        if begun is attempt.legs[0] and not (self._aliases or initial.same_names(reference, begun)):
            self._aliases = stages.aliases(reference, begun)
            if self._aliases:
                attempt.discard()
                return self.make(reference)
        if found := self._not_a_mere_draw(reference, begun, attempt):
            return attempt.conclude(found)
        attempt.discard()
        self._draws_its_own = True
        return self._from_the_same_weights(reference)

    def follow(
        self, reference: Reference, options: Options, uncompiled: Sequence[Trace] = ()
    ) -> Attempt:
        """Launch each leg of the run beside the reference. Nothing is compared yet."""
        legs: list[Trace] = []
        with self._launches.workspace() as files:
            for number, leg in enumerate(self._run.legs):
                own, doing = options, self._run.describe(number)
                if legs and legs[-1].stop:
                    own = replace(own, start=legs[-1].stop, adopt=None, aliases=[])
                if not legs:
                    own = replace(own, aliases=self._aliases)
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
            attempt = self.follow(reference, replace(reference.to_follow, adopt=adopt))
            self.compare(attempt)
            attempt.notes.append(
                "the initial weights. The run drew others from the same distribution, and took "
                "the reference's."
            )
            first, leg = attempt.result.first, attempt.legs[0]
            if attempt.reads_other_data:
                return attempt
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

    def compare(self, attempt: Attempt) -> Attempt:
        """Compare, and measure the noise only if the least tolerance does not settle it."""
        reference, legs, tolerance = attempt.reference, attempt.legs, attempt.tolerance
        attempt.result = compare(reference, legs, tolerance)
        first, starts = attempt.result.first, {leg.start for leg in legs}
        if first and first.kind in _AT_START and first.step in starts and first.error > _GROSS:
            return attempt
        if not (attempt.result.findings or tolerance.half):
            return attempt
        if self._reads_other_data(attempt):
            attempt.reads_other_data = True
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
            # Two large batches, or two of toy data, can have nearly the same gradient.
            if (first := attempt.result.first) and first.kind == "input":
                attempt.reads_other_data = self._begins_with_other_data(attempt)
        return attempt

    def _reads_other_data(self, attempt: Attempt) -> bool:
        """Whether that is plain already, so that the noise need not be measured."""
        first = attempt.result.first
        if not first or first.step or first.kind != "gradient" or first.error < _GROSS:
            return False
        return self._begins_with_other_data(attempt)

    def _begins_with_other_data(self, attempt: Attempt) -> bool:
        reference = attempt.reference
        step = Step(reference, attempt.legs[0], 0)
        if reference.options.replay or step.leg.world_size == reference.world_size:
            return False
        if not step.leg.steps or set(step.leg.data(0)) == set(reference.data(0)):
            return False
        found = self._launches.outputs(reference, step.leg, 0, 0).data
        return found is not None and data.is_rightly_other(step, found)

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
