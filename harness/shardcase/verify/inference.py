"""Verifying a script that has no optimizer: a load, a conversion, a merge or a quantisation.

A right conversion may rename, fuse or permute the weights, so only the model's outputs decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardcase._support import ownership
from shardcase._support.wording import counted
from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import PassComparison, Predictions
from shardcase.tracing.trace import Options
from shardcase.verify.checks import forward, randomness, settings
from shardcase.verify.evidence import Reference, Step, Trace
from shardcase.verify.findings import Doubt, Finding, NoTrace, diverged, when_compiled
from shardcase.verify.judge import Coverage
from shardcase.verify.launches import Launches
from shardcase.verify.references import SEED_IT, References
from shardcase.verify.runs import Run
from shardcase.verify.tolerance import Tolerance

_QUANTISED_MARGIN = 2.0
_BLIND = 0.5
_MOST_NOISE = 0.1
_BITS = (2, 3, 4, 8)


@dataclass
class Inference:
    """A run with no optimizer, beside its reference."""

    reference: Reference
    legs: list[Trace]
    findings: list[Finding] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    ratios: dict[int, dict[str, float]] = field(default_factory=dict)
    """Error over tolerance, by forward pass and then by module."""
    notes: list[str] = field(default_factory=list)

    def discard(self) -> None:
        for leg in self.legs:
            ownership.remove(leg.folder)


class InferenceProcedure:
    def __init__(self, launches: Launches, references: References, run: Run) -> None:
        self._launches, self._references, self._run = launches, references, run
        self._reference = references.recorded(dropout=True)
        self._options = Options(forward_only=True, steps=references.steps)

    def verify(self) -> Inference:
        result = Inference(self._reference, self._launch(self._options))
        if self._launches.consider_imports(*result.legs):
            result.legs = self._launch(self._options)
        result.notes.append("the weights and saved files, which a conversion may rightly change.")
        if not result.legs[-1].steps:
            result.findings.append(Doubt("The run made no forward pass."))
        # An earlier leg may only convert or save.
        for leg in result.legs:
            if leg.steps and not result.findings:
                self._compare(leg, leg, result)
        if not result.findings and result.legs[-1].compiled:
            self._compare_compiled(result)
        return result

    def _launch(self, options: Options, doing: str = "") -> list[Trace]:
        with self._launches.workspace() as files:
            return [
                self._launches.trace(
                    "run", leg, files, options, doing=self._run.describe(n) + doing
                )
                for n, leg in enumerate(self._run.legs)
            ]

    def _compare_compiled(self, result: Inference) -> None:
        uncompiled = result.legs[-1]
        options = replace(self._options, compiled_after=uncompiled.options.folder)
        try:
            compiled = self._launch(options, ", compiled")[-1]
        except NoTrace as error:
            result.findings.append(when_compiled(error.finding))
            return
        if not compiled.steps:
            reason = (
                "The outputs agree uncompiled, but the model is called from inside compiled code, "
                "where they cannot be read. Compile the model itself, or turn compiling off."
            )
            result.findings.append(Doubt(reason))
            return
        self._compare(compiled, uncompiled, result)
        for finding in result.findings:
            if isinstance(finding, Divergence):
                finding.explanation = ["This happens only under torch.compile."]

    def _predictions(self, leg: Trace) -> list[PassComparison]:
        words = ["predictions", self._reference.folder, leg.folder]
        return self._launches.ask(Predictions, words).passes

    def _compare(self, leg: Trace, uncompiled: Trace, result: Inference) -> None:
        """Only an uncompiled launch shows the precision and the format that the modules use."""
        reference, passes = self._reference, self._predictions(leg)
        tolerance = Tolerance(max(reference.spacing, uncompiled.spacing))
        options = replace(self._options, jitter=1, spacing=tolerance.spacing)
        options, margin = _rounded_like(options, reference, uncompiled), tolerance.margin
        if options.quantise:
            margin = _QUANTISED_MARGIN
            note = f"anything finer than rounding the weights to {options.quantise_bits} bits."
            result.notes = list(dict.fromkeys([*result.notes, note]))
        allowed, twin = tolerance.least, None
        if any(one.error is not None and one.error > allowed for one in passes):
            twin = self._references.again(options, "the reference again, to measure its noise")
            noise = self._predictions(twin)
            if doubt := _too_noisy(noise, margin, options, tolerance):
                result.findings.append(doubt)
                return
            # Each pass has few rows, so the noise of all of them is a better measure than its own.
            allowed = max(allowed, *(margin * (one.error or 0) for one in noise if one.same_inputs))
        compared = [one for one in passes if one.error is not None]
        result.coverage = _coverage(passes, len(compared) / max(1, reference.steps))
        for one in passes:
            if one.error is not None:
                result.ratios[one.step] = {reference.model: one.error / allowed}
        for one in passes:
            if one.error is None:
                reason = (
                    f"The run returned nothing of the shape that the reference's model did in "
                    f"forward pass {one.step}. Have both return the same result."
                )
                result.findings.append(Doubt(reason))
                return
            if twin and one.error > allowed:
                found = self._locate(one, allowed, leg, twin, tolerance.least, margin, result)
                result.findings.append(found)
                return

    def _locate(
        self,
        one: PassComparison,
        allowed: float,
        leg: Trace,
        twin: Trace,
        least: float,
        margin: float,
        result: Inference,
    ) -> Divergence | Doubt:
        reference = self._reference
        step = Step(reference, leg, one.step)
        step.records = leg.at(one.run_step)  # the run may have made other passes before this one
        for found in settings.check_modes(step, Tolerance()):
            return found
        if randomness.has_dropout(step):
            return Doubt("The model applies dropout, so its outputs are random. Call model.eval().")
        compared = self._launches.outputs(reference, leg, one.step, one.run_step)
        if one.same_inputs:
            compared.data = None
        elif one.step >= leg.steps or (one.step and compared.data):
            return Doubt(
                f"The outputs agree in {counted(one.step, 'forward pass', 'forward passes')}, and "
                "then the run's inputs are not the reference's. A rounding may have changed a "
                "generated token. Give both sides the same inputs, in as many passes."
            )
        noise = self._launches.outputs(reference, twin, one.step, one.step)
        outputs = forward.with_tolerances(compared, noise, least, margin)
        result.ratios[one.step] = {
            output.name or reference.model: output.module.error / output.allowed
            for output in outputs
            if output.differs or output.module.error <= output.allowed
        }
        ranks = [int(rank) for rank, error in one.ranks.items() if error > allowed] or leg.ranks
        text = "The model returns other values."
        names, error = [reference.model], one.error or 0
        found = diverged(one.step, "output", names, ranks, error, allowed, text)
        found = forward.locate(found, step, compared, outputs)
        if found.kind == "input":
            return self._references.unseeded_data(reference, one.step) or found
        return randomness.other_draws(step) or found


def _coverage(passes: Sequence[PassComparison], share: float) -> Coverage:
    if any(one.varies for one in passes) or not passes:
        return Coverage(share)
    return Coverage(
        share,
        "The reference's model returns one value throughout, or none that is finite, so a wrong "
        "weight would go unseen. Give it random weights and inputs.",
    )


def _too_noisy(
    noise: Sequence[PassComparison], margin: float, options: Options, tolerance: Tolerance
) -> Doubt | None:
    if not noise or noise[0].error is None or not noise[0].same_inputs:
        return Doubt(f"The reference does not repeat: run again, it reads other data. {SEED_IT}.")
    largest = margin * max(one.error or 0 for one in noise if one.same_inputs)
    if options.quantise and largest > _BLIND:
        return Doubt(
            f"Rounding the reference's weights to {options.quantise_bits} bits changes its outputs "
            "beyond recognition. Use fewer layers, or a reference that is quantised too."
        )
    if largest > _BLIND or (largest > _MOST_NOISE and not tolerance.half and not options.quantise):
        return Doubt(
            f"The reference does not repeat: run again, it returns other values. {SEED_IT}."
        )
    return None


def _rounded_like(options: Options, reference: Reference, leg: Trace) -> Options:
    """If only the run is quantised, the twin's matrices are rounded to as many bits."""
    theirs, ours = reference.layouts[0].formats, leg.layouts[0].formats
    names = [name for name in theirs.matrices if name not in ours.matrices]
    if theirs.quantised_bits or not ours.quantised_bits or not names:
        return options
    bits = ours.bits
    if ours.may_be_packed:
        # Only the number of the reference's elements says how many of them a byte holds.
        kept = sum(theirs.matrices.get(name, size) for name, size in ours.matrices.items())
        elements = max(1, sum(theirs.matrices.values()) - kept)
        bits = min(_BITS, key=lambda option: abs(option - ours.quantised_bits / elements))
        if leg.world_size > 1:  # a shard has fewer elements too
            bits = max(bits, 4)
    return replace(options, quantise=names, quantise_bits=bits, quantise_by_row=ours.by_row)
