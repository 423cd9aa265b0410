"""How far a run may be from the reference: a multiple of how far the reference is from itself.

A twin is the reference run again with every layer's output moved by about one rounding. Until one
has been measured the tolerances are the least that they can be, and a run within those needs none.
"""

import math
import statistics
from dataclasses import dataclass, field

from shardcase.tracing.records import FLOAT32
from shardcase.verify.evidence import Step, Trace, common_factor, finite_steps_of

_LEAST = 1e-5
_LEAST_UPDATE = 1e-4
"""Optimizers' kernels differ in whether they work out 1 - beta in single precision."""
_MARGIN, _HALF_MARGIN = 10.0, 3.0
_FEW = 16
"""One measurement of the noise in fewer elements than this may be far too low by chance."""


@dataclass
class Tolerance:
    spacing: float
    """That of the coarsest floating-point type that either side computes in."""
    measured: bool = False
    _noise: dict[tuple[str, int], dict[int, float]] = field(default_factory=dict)
    _typical: dict[int, float] = field(default_factory=dict)
    _factor: float = 0.0

    @property
    def half(self) -> bool:
        return self.spacing > FLOAT32

    @property
    def margin(self) -> float:
        return _HALF_MARGIN if self.half else _MARGIN

    @property
    def least(self) -> float:
        return max(_LEAST, self.spacing)

    def learn(self, twin: Trace, margin: float | None = None) -> None:
        self.measured, margin = True, margin or self.margin
        for step in finite_steps_of(twin):
            errors = {("gradient", n): d.error() for n, d in step.gradients.items()}
            typical = statistics.median(errors.values()) if errors else 0.0
            self._typical[step.number] = max(self._typical.get(step.number, 0.0), margin * typical)
            self._factor = max(
                self._factor, margin * abs(common_factor(step.gradients.values()) - 1)
            )
            errors |= {("update", n): d.error() for n, d in step.updates.items()}
            errors |= {("weights", found["parameter"]): error for _, found, error in step.weights}
            for key, error in errors.items():
                known = self._noise.setdefault(key, {})
                known[step.number] = max(known.get(step.number, 0.0), margin * error)

    def _allowed(self, kind: str, step: Step, number: int) -> float:
        known = self._noise.get((kind, number), {})
        nearby = [known[n] for n in range(step.number - 4, step.number + 5) if n in known]
        if not nearby:
            return 0.0
        if max((sample.size for sample in step.samples.get(number, [])), default=_FEW) < _FEW:
            return 3 * max(nearby)
        return max(known.get(step.number, 0.0), statistics.median(nearby))

    def typical(self, step: int) -> float:
        return max(self.least, self._typical.get(step, 0.0))

    def gradient(self, step: Step, number: int) -> float:
        return max(self.typical(step.number), self._allowed("gradient", step, number))

    def factor(self, step: int) -> float:
        """For a factor that all gradients share, in which their noise averages out."""
        return max(2 * self.least, self._factor) if self.half else self.typical(step)

    def update(self, step: Step, number: int) -> float:
        """Two kernels may round a weight differently, and a small update is a few roundings."""
        measured = [s.measured for s in step.samples[number] if "update" in s.measured]
        spacing: float = max(m["spacing"] for m in measured)
        size, moved = sum(m["square"] for m in measured), step.updates[number].rr
        rounding = (
            spacing * (0.25 if spacing > FLOAT32 else 1) * math.sqrt(size / (moved or size or 1))
        )
        return max(_LEAST_UPDATE, 4 * spacing, self._allowed("update", step, number)) + rounding

    def weights(self, step: Step, number: int, spacing: float) -> float:
        least = spacing / 8 if spacing > FLOAT32 else 8 * FLOAT32
        # A twin that starts elsewhere shows that the script has no seed, not how it rounds.
        return max(least, min(self._allowed("weights", step, number), 100 * least))
