"""The reference and its twins. Each is launched once, when the first run needs it."""

from dataclasses import replace

from shardcase._support.wording import counted
from shardcase.tracing.trace import FLOAT16, Options
from shardcase.verify import saving
from shardcase.verify.checks import data, initial
from shardcase.verify.evidence import Reference, Trace, finite_steps_of
from shardcase.verify.findings import Doubt, NoTrace
from shardcase.verify.launches import Launches
from shardcase.verify.request import Request
from shardcase.verify.tolerance import Tolerance

_MOST_NOISE, _MOST_NOISE_IN_HALF = 0.1, 0.5
"""The largest typical tolerance that rounding can account for."""
_STEPS_OF_A_LONG_SCRIPT = 10
SEED_IT = "Seed every generator that the script draws from, with the same seed on all ranks"


class References:
    def __init__(self, launches: Launches, request: Request) -> None:
        self.leg, self.steps = request.reference.legs[0], request.steps
        """If the script turns out to be a long one, `steps` becomes what it was cut to."""
        self._request = request
        self.saved: dict[Reference, saving.Saved] = {}
        self._launches = launches
        self._recorded: dict[bool, Reference | NoTrace] = {}
        self._again: dict[str, Trace] = {}

    def recorded(self, *, dropout: bool) -> Reference:
        if dropout not in self._recorded:
            try:
                self._recorded[dropout] = self._record(self._options(dropout=dropout))
            except NoTrace as error:
                self._recorded[dropout] = error
        reference = self._recorded[dropout]
        if isinstance(reference, NoTrace):
            raise reference
        return reference

    def _options(self, *, dropout: bool) -> Options:
        if self.steps is not None:
            return Options(dropout=dropout, steps=self.steps)
        # A resume may come at any step, so there all the steps that were taken are kept.
        resumes = any(len(run.legs) > 1 for run in self._request.runs)
        kept = None if resumes else _STEPS_OF_A_LONG_SCRIPT
        return Options(dropout=dropout, stops_by_itself=not self._recorded, steps_if_stopped=kept)

    def replaying(self, options: Options) -> Reference:
        """The reference on a run's data."""
        return self._record(options, "the reference on the run's data")

    def _record(self, options: Options, doing: str = "the reference") -> Reference:
        if not options.dropout:
            doing += " without dropout"
        with self._launches.workspace() as files:
            trace = self._launches.trace("reference", self.leg, files, options, doing=doing)
            reference = Reference(trace.ranks, trace.options)
            self.saved[reference] = saving.collect(self._launches, "reference", files, [trace])
        self._launches.consider_imports(reference)
        has_gradients = any(parameter.reached for parameter in reference.parameters)
        if not reference.steps and not has_gradients and not options.replay:
            options = replace(options, forward_only=True)
            trace = self.again(options, "the reference again, for its outputs")
            reference = Reference(trace.ranks, trace.options)
            self._launches.consider_imports(reference)
        if options.stops_by_itself and reference.stopped:
            self.steps = reference.steps
        if doubt := _unusable(reference):
            raise NoTrace(doubt)
        return reference

    def again(self, options: Options, doing: str, seed: int = 0) -> Trace:
        """The reference's own leg, with other options."""
        key = repr((options, seed))
        if key not in self._again:
            with self._launches.workspace() as files:
                self._again[key] = self._launches.trace(
                    "reference", self.leg, files, options, doing=doing, seed=seed
                )
        return self._again[key]

    def twin(self, reference: Reference, spacing: float, jitter: float = 1) -> Trace:
        """The reference beside itself, with each layer's output moved by `jitter` roundings."""
        options = replace(reference.to_repeat, jitter=jitter, spacing=spacing)
        doing = "the reference again, to measure its noise"
        if jitter != 1:
            doing += f" with {jitter:+g} roundings"
        twin = self.again(options, doing)
        if initial.drawn_anew(reference, twin):
            return self.again(replace(options, adopt="plain"), doing)
        return twin

    def redrawn(self) -> Trace:
        """Its first forward pass, with other random numbers."""
        doing = "the reference again, to see which of its weights are random"
        return self.again(Options(redraw=True, steps=0), doing)

    def unseeded_data(self, reference: Reference, step: int) -> Doubt | None:
        """The launcher seeds the ranks, so a script with no seed repeats until that changes."""
        own = reference.options
        options = Options(dropout=own.dropout, forward_only=own.forward_only, steps=step + 1)
        other = self.again(options, "the reference again, with another seed", seed=1)
        if other.data(step) == reference.data(step):
            return None
        return Doubt(
            "The reference does not repeat: its data comes from a generator without a seed. "
            f"{SEED_IT}."
        )


def _unusable(reference: Reference) -> Doubt | None:
    if doubt := data.not_replayable(reference):
        return doubt
    if reference.options.forward_only:
        if reference.steps:
            return None
        return Doubt(
            "The reference took no optimizer step and called no torch.nn.Module, so nothing was "
            "compared."
        )
    if not reference.steps or not reference.size:
        return Doubt(
            "The reference took no optimizer step with a gradient, so nothing was compared. Only "
            "optimizers that derive from torch.optim.Optimizer are seen."
        )
    unplaced = any(record.unplaced for record in reference.records())
    misplaced = any(layout.misplaced for layout in reference.layouts)
    if unplaced or misplaced or reference.has_stray_copies:
        return Doubt(
            "The reference's optimizer holds tensors that could not be found in its model. "
            "Give the reference an optimizer over the model's own parameters."
        )
    return None


def does_not_repeat(reference: Reference, twin: Trace, tolerance: Tolerance) -> Doubt | None:
    # A rounding can decide whether a loss scale overflows.
    if twin.steps != reference.steps and tolerance.spacing != FLOAT16:
        return Doubt(
            f"The reference does not repeat: it took {counted(reference.steps, 'step')}, and then "
            f"{twin.steps}. {SEED_IT}."
        )
    most = _MOST_NOISE
    if tolerance.half:
        most = _MOST_NOISE_IN_HALF
    for step in finite_steps_of(reference, twin):
        if tolerance.typical(step.number) <= most and not (step.unplaced and step.missing):
            continue
        how, advice = "has other gradients", SEED_IT
        if twin.data(step.number) != reference.data(step.number):
            how = "reads other data"
        elif tolerance.half:
            advice += ", or verify in a higher precision"
        return Doubt(
            f"The reference does not repeat: run again, it {how} at step {step.number}. {advice}."
        )
    return None
