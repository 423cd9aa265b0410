"""Verifying a run that rightly reads other data than the reference, by replaying its data."""

from dataclasses import replace

from shardcase.tracing.trace import FLOAT16, Options
from shardcase.verify.attempts import Attempt, Attempts
from shardcase.verify.checks import data, forward, randomness
from shardcase.verify.evidence import Step
from shardcase.verify.findings import Crash, Doubt, Finding, NoTrace, diverged
from shardcase.verify.launches import Launches
from shardcase.verify.references import References
from shardcase.verify.runs import Run


class Replaying:
    def __init__(
        self, launches: Launches, references: References, run: Run, attempts: Attempts
    ) -> None:
        self._launches, self._references, self._run = launches, references, run
        self._attempts = attempts

    def verify(self, first: Attempt) -> Attempt:
        """`first` is the attempt in which the run was seen to read other data."""
        try:
            return self._replayed(first)
        except NoTrace as error:
            if not isinstance(error.finding, Crash):
                raise
            # Both sides have run on their own data, so the replay may be what broke this launch.
            return first.conclude(data.cannot_replay(error.finding.reason))

    def _replayed(self, first: Attempt) -> Attempt:
        own = first.reference
        if len(self._run.legs) > 1:
            return first.conclude(data.resumed_on_other_data(own, first.legs))
        has_dropout = own.has_dropout or first.legs[0].has_dropout
        model = data.one_model(own, first.legs[0])
        if isinstance(model, Doubt):
            return first.conclude(model)
        options = Options(dropout=not has_dropout, steps=own.steps, replay_module=model)
        with self._launches.workspace() as files:
            doing = f"{self._run.describe(0)} again, to keep its data"
            keeping = replace(options, keep_passes=True)
            kept = self._launches.trace("run", self._run.legs[0], files, keeping, doing=doing)
        if doubt := data.not_replayable(kept):
            return first.conclude(doubt)
        for step in range(kept.steps if kept.spacing == FLOAT16 else 0):
            if doubt := randomness.overflowed(kept, step):
                return first.conclude(doubt)
        ranks = data.distinct_ranks(kept)
        options = replace(options, steps=kept.steps, replay=kept.options.folder, replay_ranks=ranks)
        options = replace(options, rate_factors=data.rate_factors(own, kept))
        reference = self._references.replaying(replace(options, replay_weight=1 / len(ranks)))
        reduction = data.reduction(reference, kept, ranks)
        if isinstance(reduction, Doubt):
            return first.conclude(reduction)
        if reduction == "sum":
            reference = self._references.replaying(options)
        attempt = self._attempts.make(reference)
        attempt.notes.append(data.replayed(own, kept, ranks))
        if options.rate_factors:
            attempt.notes.append(
                f"the exact learning rates. The run takes {kept.steps} steps for the reference's "
                f"{own.steps}, and its rates follow the same curve, so the reference took them."
            )
        result = attempt.result
        doubt = data.not_replayable(*attempt.legs)
        doubt = doubt or data.may_be_a_sum(own, ranks, result.first)
        if doubt := doubt or data.other_schedule(own, kept, result.first, result.step):
            attempt.conclude(doubt)
        elif not attempt.result.findings:
            attempt.result.findings += self._other_outputs(attempt)
        return attempt

    def _other_outputs(self, attempt: Attempt) -> list[Finding]:
        """In a replay no gradient depends on the model's last output, so that is compared too."""
        reference, leg, tolerance = attempt.reference, attempt.legs[0], attempt.tolerance
        step = Step(reference, leg, leg.stop - 1)
        compared = self._launches.outputs(reference, leg, step.number, step.number)
        last = compared.modules[-1:]
        if not last or last[0].error <= max(1e-4, tolerance.typical(step.number)):
            return []
        twin = self._references.twin(reference, tolerance.spacing)
        step = Step(reference, leg, 0)
        compared, noise = (self._launches.outputs(reference, side, 0, 0) for side in (leg, twin))
        outputs = forward.with_tolerances(compared, noise, tolerance.least, tolerance.margin)
        text = "The model returns other values."
        found = diverged(
            leg.stop - 1, "output", [reference.model], leg.ranks, last[0].error, 0, text
        )
        return [forward.locate(found, step, compared, outputs)]
