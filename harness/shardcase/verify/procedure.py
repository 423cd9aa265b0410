"""From a training run to its findings: which launches are needed, and what they come to.

To make two sides comparable we turn dropout off, replace gradients and run uncompiled. Each of
those could hide a fault, so each has a check here that goes with it.
"""

import re
from dataclasses import replace

from shardcase._support.wording import counted
from shardcase.tracing.afterwards.answers import Evaluations
from shardcase.verify import saving
from shardcase.verify.attempts import Attempt, Attempts
from shardcase.verify.checks import evaluation, gradients, randomness, tensors
from shardcase.verify.comparison import compare
from shardcase.verify.evidence import Reference, Trace
from shardcase.verify.findings import Doubt, Finding, NoTrace, diverged, when_compiled
from shardcase.verify.launches import Launches
from shardcase.verify.references import References
from shardcase.verify.replaying import Replaying
from shardcase.verify.runs import Run


class Procedure:
    def __init__(self, launches: Launches, references: References, run: Run) -> None:
        self._launches, self._references, self._run = launches, references, run
        self._attempts = Attempts(launches, references, run)

    def verify(self) -> Attempt:
        attempt = self._attempts.make(self._references.recorded(dropout=True))
        first, step = attempt.result.first, attempt.result.step
        in_a_pass = first is not None and first.kind in ("input", "output", "gradient")
        if attempt.reads_other_data:
            attempt = self._on_its_own_data(attempt)
        elif first and step and in_a_pass and randomness.has_dropout(step):
            if not randomness.masks_must_repeat(step):
                attempt = self._without_dropout(attempt)
            elif first.kind != "input" and (text := randomness.other_masks(step)):
                first.explanation = [text]
        attempt = self._with_own_gradients(attempt)
        for conclude in (self._unfinished, self._kept_model, self._unmatched, self._compiled):
            if not attempt.result.findings:
                attempt.result.findings += conclude(attempt)
        return attempt

    def _on_its_own_data(self, first: Attempt) -> Attempt:
        replaying = Replaying(self._launches, self._references, self._run, self._attempts)
        attempt = replaying.verify(first)
        if attempt is first:
            return attempt
        if not attempt.reference.options.dropout:
            return self._with_the_masks_checked(attempt, first)
        first.discard()
        return attempt

    def _without_dropout(self, masked: Attempt) -> Attempt:
        plain = self._attempts.make(self._references.recorded(dropout=False))
        return self._with_the_masks_checked(plain, masked)

    def _with_the_masks_checked(self, plain: Attempt, masked: Attempt) -> Attempt:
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
        own = self._attempts.follow(attempt.reference, options)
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
        if self._should_end_with(reference):
            text = (
                f"After its resume the run took {taken}, and the reference {reference.steps}: it "
                "did not go on from the step at which it was saved."
            )
            step, names = (
                min(last.stop, reference.steps),
                reference.names(sorted(reference.trained)),
            )
            return [diverged(step, "final-weights", names, last.ranks, 1.0, 0.0, text)]
        reason = (
            f"The run took {taken} and the reference {reference.steps}. They agree as far as both "
            f"went. Give both the same number, or pass --steps {min(last.stop, reference.steps)}."
        )
        return [Doubt(reason)]

    def _should_end_with(self, reference: Reference) -> bool:
        """Whether a resumed leg was given nothing that could rightly change its length."""
        last, own = self._run.legs[-1], self._references.leg
        if len(self._run.legs) == 1 or last.ranks != own.ranks or reference.stopped:
            return False
        different = set(last.arguments) ^ set(own.arguments)
        return not any(re.search(r"(^|=)[\d.e]+$", word) for word in different)

    def _kept_model(self, attempt: Attempt) -> list[Finding]:
        """What the run saved, and what the model that it evaluates in the end returns."""
        reference, last = attempt.reference, attempt.legs[-1]
        evaluations = Evaluations()
        if evaluation.both_evaluate(reference, last):
            words = ["evaluations", reference.folder, last.folder]
            evaluations = self._launches.ask(Evaluations, words)
        differs = evaluation.check(evaluations, last, attempt.tolerance)
        findings = self._saved_files(attempt)
        if findings and self._exports_otherwise(evaluations, last):
            findings = []
            attempt.notes.append(
                "the saved files, which the run writes in another form. The outputs of the model "
                "that it loads from them were compared in their place."
            )
        if differs:
            findings.append(differs)
        return findings

    def _exports_otherwise(self, evaluations: Evaluations, last: Trace) -> bool:
        """A run may be asked to merge or convert what it saves, and then the outputs decide."""
        has_options = set(self._run.legs[-1].arguments) - set(self._references.leg.arguments)
        reloads = any("save" in layout.last_acts[:-1] for layout in last.layouts)
        return bool(has_options) and reloads and evaluations.of_a_new_model

    def _saved_files(self, attempt: Attempt) -> list[Finding]:
        reference = attempt.reference
        # Where the data is another, so are the epochs at which a long script saves.
        other_epochs = reference.stopped and reference.options.replay
        if reference.stopped != attempt.legs[-1].stopped or other_epochs:
            if attempt.saved.files:
                attempt.notes.append("the saved files, since the two sides end at other steps.")
            return []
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
            compiled = self._attempts.follow(reference, options, attempt.legs)
        except NoTrace as error:
            return [when_compiled(error.finding)]
        self._attempts.compare(compiled)
        findings = compiled.result.findings or self._unfinished(compiled)
        if first := compiled.result.first:
            first.explanation.insert(0, "This happens only under torch.compile.")
            attempt.legs, compiled.legs = compiled.legs, attempt.legs
            attempt.reference, attempt.tolerance = reference, compiled.tolerance
        compiled.discard()
        return findings
