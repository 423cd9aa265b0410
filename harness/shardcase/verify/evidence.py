"""What the ranks measured, gathered by step and by parameter. One step is in memory at a time."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shardcase.tracing import records
from shardcase.tracing.records import FLOAT32, RankTrace, Record

_NEGLIGIBLE = 5e-3
"""A gradient below this share of the usual size is measured against that. A key bias has none."""
_LARGEST = 1e30


class Trace:
    """One launch of the script: the reference, or one leg of a run."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.ranks = folder, records.read_ranks(folder)
        self.start: int = min(rank.layout["start"] for rank in self.ranks)
        self.steps: int = max(rank.layout["steps"] for rank in self.ranks)
        self.spacing: float = max(FLOAT32, *(rank.layout["spacing"] for rank in self.ranks))

    @property
    def stop(self) -> int:
        return self.start + self.steps

    @property
    def behind(self) -> list[int]:
        """The ranks that took fewer optimizer steps than the others."""
        return [rank.rank for rank in self.ranks if rank.layout["steps"] < self.steps]

    def says(self, key: str) -> bool:
        return any(rank.layout.get(key) for rank in self.ranks)

    def at(self, step: int) -> dict[int, Record]:
        return {rank.rank: record for rank in self.ranks if (record := rank.step(step))}

    def ever(self, key: str) -> bool:
        steps = range(self.start, self.stop)
        return any(record.get(key) for step in steps for record in self.at(step).values())

    def data(self, step: int) -> list[int]:
        """A checksum of what each rank's model read."""
        return [record["data"] for record in self.at(step).values()]

    def weights(self) -> Iterator[tuple[RankTrace, str, Record]]:
        for rank in self.ranks:
            for name, about in rank.layout["weights"].items():
                yield rank, name, about


class Reference(Trace):
    def __init__(self, folder: Path, *, dropout: bool) -> None:
        super().__init__(folder)
        self.dropout, self.model = dropout, str(self.ranks[0].layout["model"])
        self.to_follow: Record = {"reference": str(folder), "dropout": dropout}
        """The tracer's options for a launch beside this one."""
        self.parameters = records.parameters_of(self.ranks)
        self._numbers = {
            holder: number
            for number, parameter in enumerate(self.parameters)
            for holder in parameter.holders.items()
        }

    def updated(self, step: int) -> dict[int, int]:
        """How many elements of each parameter were stepped with a gradient."""
        spans: dict[int, list[list[int]]] = {}
        for rank, record in self.at(step).items():
            for key, piece in record.get("pieces", {}).items():
                about = self.ranks[rank].layout["pieces"][key]
                if piece["square"]:
                    spans.setdefault(self._numbers[rank, about["name"]], []).extend(
                        about["intervals"]
                    )
        return {number: records.covered(intervals) for number, intervals in spans.items()}

    @cached_property
    def trained(self) -> set[int]:
        stepped = ((r.rank, p["name"]) for r in self.ranks for p in r.layout["pieces"].values())
        return {self._numbers[holder] for holder in stepped}

    @cached_property
    def used(self) -> set[int]:
        return {self._numbers[r.rank, name] for r, name, about in self.weights() if about["used"]}

    @property
    def has_stray_copies(self) -> bool:
        """Whether tensors of no module are stepped, while weights that have gradients are not."""
        stray = any(self.parameters[n].name.startswith(records.STRAY) for n in self.trained)
        return stray and any(self.parameters[n].reached for n in self.used - self.trained)

    @cached_property
    def size(self) -> int:
        return sum(self.parameters[number].size for number in self.trained)

    def names(self, numbers: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(self.parameters[number].name for number in numbers))


@dataclass(frozen=True)
class Sample:
    """One rank's piece of one parameter."""

    rank: int
    about: Record
    measured: Record

    @property
    def size(self) -> int:
        return sum(stop - start for start, stop in self.about["intervals"])


@dataclass(frozen=True)
class Difference:
    """Sums over `d`, the run less the reference, and `r`, the reference."""

    dd: float
    dr: float
    rr: float
    least: float = 0.0
    """What `rr` counts as at least."""

    @classmethod
    def of(cls, samples: Sequence[Sample], kind: str, least: float = 0.0) -> "Difference":
        dd, dr, rr = map(
            math.fsum, zip(*(sample.measured[kind] for sample in samples), strict=True)
        )
        return cls(dd, dr, rr, least * sum(sample.size for sample in samples))

    def error(self, factor: float = 1.0) -> float:
        """The difference from the reference times `factor`, relative to that, by their norms."""
        extra = factor - 1
        # The terms cancel only to the rounding of the sums, which a tiny factor would magnify.
        missed = max(0.0, self.dd - 2 * extra * self.dr + extra**2 * self.rr * (1 - 1e-14))
        scale = max(self.rr, self.least) * factor**2
        return min(_LARGEST, math.sqrt(missed / scale)) if scale else float(missed > 0)

    @property
    def finite(self) -> bool:
        return self.dd < records.OVERFLOW

    @property
    def factor(self) -> float | None:
        return 1 + self.dr / self.rr if self.rr > self.least else None


def common_factor(differences: Iterable[Difference]) -> float:
    factors = [d.factor for d in differences if d.factor is not None]
    return statistics.median_low(factors) if factors else 1.0


@dataclass
class Step:
    number: int
    leg: Trace
    records: dict[int, Record]
    samples: dict[int, list[Sample]] = field(default_factory=dict)

    @classmethod
    def read(cls, leg: Trace, number: int) -> "Step":
        step = cls(number, leg, leg.at(number))
        for rank, record in step.records.items():
            for key, measured in record.get("pieces", {}).items():
                about = leg.ranks[rank].layout["pieces"][key]
                step.samples.setdefault(about["parameter"], []).append(
                    Sample(rank, about, measured)
                )
        return step

    @property
    def resumed(self) -> bool:
        return self.number == self.leg.start > 0

    @property
    def reference_is_finite(self) -> bool:
        return all(difference.rr < records.OVERFLOW for difference in self.gradients.values())

    @cached_property
    def least(self) -> float:
        """The mean square below which a gradient is negligible."""
        squares = [
            s.measured["gradient"][2] / s.size for group in self.samples.values() for s in group
        ]
        usual: float = statistics.median([square for square in squares if square] or [0.0])
        return _NEGLIGIBLE**2 * usual

    def is_slight(self, number: int) -> bool:
        """Whether the reference's gradient is so small beside the others that it may be zero."""
        return self.gradients[number].rr < 4**2 * self.gradients[number].least

    @cached_property
    def gradients(self) -> dict[int, Difference]:
        return {
            n: Difference.of(group, "gradient", self.least) for n, group in self.samples.items()
        }

    @cached_property
    def updates(self) -> dict[int, Difference]:
        updated = {
            n: [s for s in group if "update" in s.measured] for n, group in self.samples.items()
        }
        return {
            number: Difference.of(group, "update") for number, group in updated.items() if group
        }

    @cached_property
    def weights(self) -> list[tuple[int, Record, float]]:
        """The rank, the record and the error of each weight that was not the reference's."""
        return [
            (rank, found, Difference(*found["sums"]).error())
            for rank, record in self.records.items()
            for found in record.get("weights", [])
        ]

    @property
    def unplaced(self) -> dict[str, int]:
        return {n: size for r in self.records.values() for n, size in r.get("unplaced", {}).items()}

    def missing(self, reference: Reference) -> dict[int, int]:
        """How many elements of each parameter the reference updated and no rank did."""
        missing = {}
        for number, size in reference.updated(self.number).items():
            spans = (span for s in self.samples.get(number, []) for span in s.about["intervals"])
            if (short := size - records.covered(spans)) > 0:
                missing[number] = short
        return missing


def steps_of(leg: Trace) -> Iterator[Step]:
    return (Step.read(leg, number) for number in range(leg.start, leg.stop))


def finite_steps_of(twin: Trace) -> Iterator[Step]:
    """Once the reference is not finite, its distance from a twin says nothing about rounding."""
    return itertools.takewhile(lambda step: step.reference_is_finite, steps_of(twin))
