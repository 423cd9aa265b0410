"""The reference and its twins. Each is launched once, when the first run needs it."""

from pathlib import Path

from shardcase._support.wording import counted
from shardcase.tracing.records import FLOAT16, Record
from shardcase.verify import weights
from shardcase.verify.divergence import CannotTell
from shardcase.verify.evidence import Reference, Trace, finite_steps_of
from shardcase.verify.launches import Launches, ScriptFailed
from shardcase.verify.runs import Leg
from shardcase.verify.tolerance import Tolerance

_MOST_NOISE, _MOST_NOISE_IN_HALF = 0.1, 0.5
"""The largest typical tolerance that rounding can account for."""
_SEED_IT = "Seed every generator that the script draws from, with the same seed on all ranks"


class References:
    def __init__(self, launches: Launches, leg: Leg, steps: int | None) -> None:
        self._launches, self._leg, self._steps = launches, leg, steps
        self._recorded: dict[bool, Reference | Exception] = {}
        self._twins: dict[tuple[Path, float], Trace] = {}

    def _launch(self, options: Record, doing: str, seed: int = 0) -> Path:
        with self._launches.workspace() as files:
            return self._launches.trace(
                "reference", self._leg, files, options, doing=doing, seed=seed
            )

    def recorded(self, *, dropout: bool) -> Reference:
        if dropout not in self._recorded:
            doing = "the reference" if dropout else "the reference without dropout"
            try:
                folder = self._launch({"dropout": dropout, "steps": self._steps}, doing)
                self._recorded[dropout] = _usable(Reference(folder, dropout=dropout))
            except (CannotTell, ScriptFailed) as error:
                self._recorded[dropout] = error
        if isinstance(reference := self._recorded[dropout], Exception):
            raise reference
        return reference

    def twin(self, reference: Reference, spacing: float, jitter: float = 1) -> Trace:
        """The reference beside itself, with each layer's output moved by `jitter` roundings."""
        key = reference.folder, spacing * jitter
        if key not in self._twins:
            options = {**reference.to_follow, "jitter": jitter, "spacing": spacing}
            doing = "the reference again, to measure its noise"
            twin = Trace(self._launch(options, doing))
            if weights.drawn_anew(reference, twin):
                twin = Trace(self._launch({**options, "adopt": "plain"}, doing))
            self._twins[key] = twin
        return self._twins[key]

    def require_seeded_data(self, reference: Reference, step: int) -> None:
        """The launcher seeds the ranks, so a script with no seed repeats until that changes."""
        options = {"dropout": reference.dropout, "steps": step + 1}
        other = Trace(self._launch(options, "the reference again, with another seed", seed=1))
        if other.data(step) != reference.data(step):
            raise CannotTell(
                "The reference does not repeat: its data comes from a generator without a seed. "
                f"{_SEED_IT}."
            )


def _usable(reference: Reference) -> Reference:
    if not reference.steps or not reference.size:
        raise CannotTell(
            "The reference took no optimizer step with a gradient, so nothing was compared. Only "
            "optimizers that derive from torch.optim.Optimizer are seen, and only in the ranks "
            "themselves, not in processes that the script starts."
        )
    if reference.ever("unplaced") or reference.says("misplaced") or reference.has_stray_copies:
        raise CannotTell(
            "The reference's optimizer holds tensors that could not be found in its model. "
            "Give the reference an optimizer over the model's own parameters."
        )
    return reference


def require_repeat(reference: Reference, twin: Trace, tolerance: Tolerance) -> None:
    # A rounding can decide whether a loss scale overflows.
    if twin.steps != reference.steps and tolerance.spacing != FLOAT16:
        raise CannotTell(
            f"The reference does not repeat: it took {counted(reference.steps, 'step')}, and then "
            f"{twin.steps}. If it resumes from files of its own, point it at {{dir}}."
        )
    most = _MOST_NOISE_IN_HALF if tolerance.half else _MOST_NOISE
    for step in finite_steps_of(twin):
        if tolerance.typical(step.number) > most or (step.unplaced and step.missing(reference)):
            other = twin.data(step.number) != reference.data(step.number)
            how = "reads other data" if other else "has other gradients"
            advice = "" if other or not tolerance.half else ", or verify in a higher precision"
            raise CannotTell(
                f"The reference does not repeat: run again, it {how} at step {step.number}. "
                f"{_SEED_IT}{advice}."
            )
