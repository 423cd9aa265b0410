"""How far a run may be from the reference: a multiple of how far the reference is from itself.

A twin is the reference run again with every layer's output moved by about one rounding. Until one
has been measured the tolerances are the least that they can be, and a run within those needs none.
"""

import math
import statistics
from dataclasses import dataclass, field

from shardcase.tracing.trace import FLOAT32, Measurement
from shardcase.verify.evidence import Reference, Step, Trace, common_factor, finite_steps_of

_LEAST = 1e-5
_LEAST_STORED = 8 * FLOAT32
"""For a value that was only copied, averaged or saved."""
_LEAST_UPDATE = 1e-4
"""Optimizers' kernels differ in whether they work out 1 - beta in single precision."""
_MARGIN, _HALF_MARGIN = 10.0, 3.0
_FEW = 16
"""One measurement of the noise in fewer elements than this may be far too low by chance."""


@dataclass
class Tolerance:
    spacing: float = FLOAT32
    """That of the coarsest floating-point type that either side computes in."""
    measured: bool = False
    _noise: dict[tuple[str, int], dict[int, float]] = field(default_factory=dict)
    """By what was measured and the parameter's number, and then by step."""
    _tensor_noise: dict[tuple[str, str], float] = field(default_factory=dict)
    _typical: dict[int, float] = field(default_factory=dict)
    _factor: float = 0.0

    @property
    def half(self) -> bool:
        return self.spacing > FLOAT32

    @property
    def margin(self) -> float:
        """The multiple of a twin's error that a run is allowed."""
        if self.half:
            return _HALF_MARGIN
        return _MARGIN

    @property
    def least(self) -> float:
        return max(_LEAST, self.spacing)

    def learn(self, reference: Reference, twin: Trace, margin: float | None = None) -> None:
        self.measured, margin = True, margin or self.margin
        update_margin = margin
        if any(layout.optimizer_spacing > FLOAT32 for layout in reference.layouts):
            update_margin = min(margin, _HALF_MARGIN)
        for step in finite_steps_of(reference, twin):
            errors = {number: d.error() for number, d in step.gradients.items()}
            typical = margin * statistics.median(list(errors.values()) or [0.0])
            self._typical[step.number] = max(self._typical.get(step.number, 0.0), typical)
            factor = margin * abs(common_factor(step.gradients.values()) - 1)
            self._factor = max(self._factor, factor)
            for number, error in errors.items():
                self._note("gradient", step, number, margin * error)
            for number, difference in step.updates.items():
                self._note("update", step, number, update_margin * difference.error())
            for _, weight in step.weights:
                self._note("weights", step, weight.parameter, margin * weight.difference.error())
            for _, measured in step.following.measurements:
                key, noise = (measured.probe, measured.name), margin * measured.difference.error()
                self._tensor_noise[key] = max(self._tensor_noise.get(key, 0.0), noise)

    def _note(self, kind: str, step: Step, number: int, noise: float) -> None:
        known = self._noise.setdefault((kind, number), {})
        known[step.number] = max(known.get(step.number, 0.0), noise)

    def _allowed(self, kind: str, step: Step, number: int) -> float:
        """One step's noise may be low by chance, so that of the steps around it counts too."""
        known = self._noise.get((kind, number), {})
        nearby = [known[n] for n in range(step.number - 4, step.number + 5) if n in known]
        if not nearby:
            return 0.0
        if max((s.piece.size for s in step.samples.get(number, [])), default=_FEW) < _FEW:
            return 3 * max(nearby)
        return max(known.get(step.number, 0.0), statistics.median(nearby))

    def typical(self, step: int) -> float:
        return max(self.least, self._typical.get(step, 0.0))

    def gradient(self, step: Step, number: int) -> float:
        return max(self.typical(step.number), self._allowed("gradient", step, number))

    def factor(self, step: int) -> float:
        """For a factor that all gradients share, in which their noise averages out."""
        if self.half:
            return max(2 * self.least, self._factor)
        return self.typical(step)

    def update(self, step: Step, number: int) -> float:
        """Two kernels may round a weight differently, and a small update is a few roundings."""
        compared = [s.compared for s in step.samples[number] if s.compared.update]
        spacing = max(one.spacing for one in compared)
        size, moved = sum(one.square for one in compared), step.updates[number].rr
        rounding = spacing * math.sqrt(size / (moved or size or 1))
        if spacing > FLOAT32:
            rounding /= 4
        allowed = max(_LEAST_UPDATE, 4 * spacing, self._allowed("update", step, number))
        if step.leg.options.own_gradients:
            allowed = max(allowed, self.gradient(step, number))
        return allowed + rounding

    def weights(self, step: Step, number: int, spacing: float) -> float:
        least = _LEAST_STORED
        if spacing > FLOAT32:
            least = spacing / 8
        # A twin that starts elsewhere shows that the script has no seed, not how it rounds.
        return max(least, min(self._allowed("weights", step, number), 100 * least))

    def stored(self, reference: Reference, leg: Trace) -> float:
        """For what is made from the weights alone, which are the reference's to the last bit."""
        if leg.options.own_gradients or leg.spacing != reference.spacing:
            return self.least
        return _LEAST_STORED

    def computed(self, probe: str | None = None, name: str | None = None) -> float:
        """For what is made from activations. With no name, for the noisiest such tensor."""
        if probe is None or name is None:
            return max([self.least, *self._tensor_noise.values()])
        return max(self.least, self._tensor_noise.get((probe, name), 0.0))

    def tensor(self, step: Step, measured: Measurement) -> float:
        """For any probe that has no check of its own."""
        reference, key = step.reference, (measured.probe, measured.name)
        least = max(measured.rounding, self.stored(reference, step.leg))
        if reference.probes[measured.probe].computed and key in reference.changing:
            return max(least, self.computed(*key))
        return max(least, min(self._tensor_noise.get(key, 0.0), 100 * least))
