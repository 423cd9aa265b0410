"""What the ranks measured, gathered by step and by parameter. A few steps are in memory at once."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from shardcase.tracing import storage
from shardcase.tracing.parameters import parameters_of
from shardcase.tracing.storage import RankTrace
from shardcase.tracing.trace import (
    FLOAT32,
    OVERFLOW,
    STRAY,
    ComparedUpdate,
    Difference,
    HeldWeight,
    Intervals,
    Layout,
    Measurement,
    Options,
    PlacedPiece,
    ProbeInfo,
    StepRecord,
    Stored,
    WeightDifference,
    covered,
)

_NEGLIGIBLE = 5e-3
"""A gradient below this share of the usual size is measured against that. A key bias has none."""


@dataclass(eq=False)
class Trace:
    """One launch of the script: the reference, a twin, or one leg of a run."""

    ranks: dict[int, RankTrace]
    options: Options = field(default_factory=Options)
    """What it was launched with."""

    @classmethod
    def read(cls, options: Options) -> "Trace":
        return cls(storage.read_ranks(options.folder), options)

    @property
    def folder(self) -> Path:
        return Path(self.options.folder)

    @property
    def layouts(self) -> list[Layout]:
        return [rank.layout for rank in self.ranks.values()]

    @property
    def world_size(self) -> int:
        return max((layout.world_size for layout in self.layouts), default=1)

    @property
    def start(self) -> int:
        return min((layout.start for layout in self.layouts), default=self.options.start)

    @property
    def steps(self) -> int:
        return max((layout.steps for layout in self.layouts), default=0)

    @property
    def stop(self) -> int:
        return self.start + self.steps

    @property
    def spacing(self) -> float:
        return max([FLOAT32, *(layout.spacing for layout in self.layouts)])

    @property
    def stopped(self) -> bool:
        """Whether we ended the script before it ended by itself."""
        return any(layout.stopped for layout in self.layouts)

    @property
    def compiled(self) -> bool:
        return any(layout.compiled for layout in self.layouts)

    @property
    def behind(self) -> list[int]:
        """The ranks that took fewer optimizer steps than the others."""
        taken = {rank.rank: rank.layout.steps for rank in self.ranks.values()}
        return [rank for rank in range(self.world_size) if taken.get(rank, 0) < self.steps]

    def at(self, step: int) -> dict[int, StepRecord]:
        return {rank.rank: rank.steps[step] for rank in self.ranks.values() if step in rank.steps}

    def records(self) -> Iterator[StepRecord]:
        for step in range(self.start, self.stop):
            yield from self.at(step).values()

    @property
    def has_dropout(self) -> bool:
        return any(record.masks for record in self.records())

    def data(self, step: int) -> list[int]:
        """A checksum of what each rank's model read."""
        return [record.data for record in self.at(step).values()]

    def weights(self) -> Iterator[tuple[int, str, HeldWeight]]:
        """Those of a run, each with its rank and its name there."""
        for rank in self.ranks.values():
            for name, weight in rank.layout.weights.items():
                yield rank.rank, name, weight

    def in_reference(self, module: str) -> str:
        """What the reference calls one of a run's modules."""
        for layout in self.layouts:
            if module in layout.counterparts:
                return layout.counterparts[module].name
        return module


class Reference(Trace):
    def __init__(self, ranks: dict[int, RankTrace], options: Options) -> None:
        super().__init__(ranks, options)
        self.model = next((layout.model for layout in self.layouts), "")
        """The name of the outermost module, whose path is empty."""
        self.parameters = parameters_of(ranks.values())
        self._numbers = {
            holder: number
            for number, parameter in enumerate(self.parameters)
            for holder in parameter.holders.items()
        }

    @property
    def to_follow(self) -> Options:
        """The options for a run beside this one."""
        own = self.options
        options = Options(reference=own.folder, dropout=own.dropout)
        return replace(options, replay=own.replay, replay_module=own.replay_module)

    @property
    def to_repeat(self) -> Options:
        """The options for a twin."""
        own = self.options
        options = replace(self.to_follow, rate_factors=own.rate_factors)
        return replace(options, replay_ranks=own.replay_ranks, replay_weight=own.replay_weight)

    def updated(self, step: int) -> dict[int, int]:
        """How many elements of each parameter were stepped with a gradient."""
        spans: dict[int, Intervals] = {}
        for rank, record in self.at(step).items():
            for update in record.recorded:
                piece = self.ranks[rank].layout.recorded_pieces[update.piece]
                if update.has_gradient:
                    spans.setdefault(self._numbers[rank, piece.weight], []).extend(piece.intervals)
        return {number: covered(intervals) for number, intervals in spans.items()}

    @cached_property
    def trained(self) -> set[int]:
        return {
            self._numbers[rank.rank, piece.weight]
            for rank in self.ranks.values()
            for piece in rank.layout.recorded_pieces
        }

    @cached_property
    def used(self) -> set[int]:
        return {
            self._numbers[rank.rank, name]
            for rank in self.ranks.values()
            for name, weight in rank.layout.recorded_weights.items()
            if weight.used
        }

    def was_loaded(self, number: int) -> bool:
        holders = self.parameters[number].holders.items()
        return any(self.ranks[r].layout.recorded_weights[name].loaded for r, name in holders)

    @property
    def has_stray_copies(self) -> bool:
        """Whether tensors of no module are stepped, while weights that have gradients are not."""
        stray = any(self.parameters[n].name.startswith(STRAY) for n in self.trained)
        return stray and any(self.parameters[n].reached for n in self.used - self.trained)

    @cached_property
    def size(self) -> int:
        return sum(self.parameters[number].size for number in self.trained)

    def names(self, numbers: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(self.parameters[number].name for number in numbers))

    @property
    def probes(self) -> dict[str, ProbeInfo]:
        return {name: info for layout in self.layouts for name, info in layout.probes.items()}

    @cached_property
    def changing(self) -> set[tuple[str, str]]:
        """The probe and the name of each captured tensor that changes, other than by growing."""
        first: dict[tuple[object, ...], Stored] = {}
        found = set()
        for step in range(self.stop + 1):
            for rank, record in self.at(step).items():
                for capture in record.captures:
                    key = rank, capture.probe, capture.name, capture.share, *capture.shape
                    if first.setdefault(key, capture.stored) != capture.stored:
                        found.add((capture.probe, capture.name))
        return found


@dataclass(frozen=True)
class Sample:
    """One rank's piece of one parameter, in one optimizer step."""

    rank: int
    piece: PlacedPiece
    compared: ComparedUpdate


def gradient_difference(samples: Sequence[Sample], least: float) -> Difference:
    """`least` is the mean square below which a gradient is negligible."""
    size = sum(sample.piece.size for sample in samples)
    return Difference.total([sample.compared.gradient for sample in samples], least * size)


def common_factor(differences: Iterable[Difference]) -> float:
    factors = [d.factor for d in differences if d.factor is not None]
    return statistics.median_low(factors or [1.0])


class Step:
    """The evidence that a check is given: one step of one leg, beside the reference."""

    def __init__(self, reference: Reference, leg: Trace, number: int) -> None:
        self.reference, self.leg, self.number = reference, leg, number
        self.records = leg.at(number)
        self.samples: dict[int, list[Sample]] = {}
        """By the number of the reference's parameter."""
        for rank, record in self.records.items():
            for compared in record.compared:
                piece = leg.ranks[rank].layout.pieces[compared.piece]
                self.samples.setdefault(piece.parameter, []).append(Sample(rank, piece, compared))

    @property
    def following(self) -> "Step":
        return Step(self.reference, self.leg, self.number + 1)

    @property
    def their_records(self) -> dict[int, StepRecord]:
        return self.reference.at(self.number)

    @property
    def is_first(self) -> bool:
        return self.number == self.leg.start

    @property
    def resumed(self) -> bool:
        return self.is_first and self.number > 0

    @property
    def communicated(self) -> bool:
        return any(record.communicated for record in self.records.values())

    @property
    def reference_is_finite(self) -> bool:
        return all(difference.rr < OVERFLOW for difference in self.gradients.values())

    @cached_property
    def least(self) -> float:
        """The mean square below which a gradient is negligible."""
        samples = itertools.chain.from_iterable(self.samples.values())
        squares = [sample.compared.gradient.rr / sample.piece.size for sample in samples]
        usual = statistics.median([square for square in squares if square] or [0.0])
        return _NEGLIGIBLE**2 * usual

    def is_slight(self, number: int) -> bool:
        """Whether the reference's gradient is so small beside the others that it may be zero."""
        return self.gradients[number].rr < 4**2 * self.gradients[number].least

    @cached_property
    def gradients(self) -> dict[int, Difference]:
        return {n: gradient_difference(group, self.least) for n, group in self.samples.items()}

    @cached_property
    def updates(self) -> dict[int, Difference]:
        found = {}
        for number, group in self.samples.items():
            if updates := [sample.compared.update for sample in group if sample.compared.update]:
                found[number] = Difference.total(updates)
        return found

    @property
    def weights(self) -> list[tuple[int, WeightDifference]]:
        """Each weight that was not the reference's, with its rank."""
        return [(r, w) for r, record in self.records.items() for w in record.weight_differences]

    @property
    def measurements(self) -> list[tuple[int, Measurement]]:
        """What the probes of other tensors measured before this step, each with its rank."""
        return [(r, m) for r, record in self.records.items() for m in record.measurements]

    @property
    def unplaced(self) -> dict[str, int]:
        return {n: size for record in self.records.values() for n, size in record.unplaced.items()}

    @cached_property
    def missing(self) -> dict[int, int]:
        """How many elements of each parameter the reference updated and no rank did."""
        missing = {}
        for number, size in self.reference.updated(self.number).items():
            spans = (span for s in self.samples.get(number, []) for span in s.piece.intervals)
            if (short := size - covered(spans)) > 0:
                missing[number] = short
        return missing


def steps_of(reference: Reference, leg: Trace) -> Iterator[Step]:
    return (Step(reference, leg, number) for number in range(leg.start, leg.stop))


def finite_steps_of(reference: Reference, twin: Trace) -> Iterator[Step]:
    """Once the reference is not finite, its distance from a twin says nothing about rounding."""
    return itertools.takewhile(lambda step: step.reference_is_finite, steps_of(reference, twin))
