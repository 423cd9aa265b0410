"""A trace on disk, as both the ranks and the controller read it.

Each rank has a folder with `layout.json`, one `STEP.json` for each step, and two files of raw
tensors that those point into.
"""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Intervals = list[list[int]]

MAX_PARAMETERS = 500_000_000
STRAY = "tensor#"
"""How the name of an optimizer's tensor begins, if it is no module's."""
FLOAT32, FLOAT16 = 2.0**-23, 2.0**-10
"""The spacing of each type's numbers at 1."""
OVERFLOW = 1e60
"""Stands for a sum that is NaN or infinite, which JSON cannot hold."""


class TracingError(BaseException):
    """The tracer's own failure. Not an `Exception`, which the script might catch."""


class ModelTooLarge(TracingError):
    pass


class DiskFull(TracingError):
    pass


class RankTrace:
    def __init__(self, folder: Path) -> None:
        self.folder, self.rank = folder, int(folder.name)
        self.layout: Record = json.loads((folder / "layout.json").read_bytes())

    def step(self, number: int) -> Record:
        """Empty if the rank did not get there. The last may hold a forward pass and no update."""
        path = self.folder / f"{number}.json"
        return json.loads(path.read_bytes()) if path.exists() else {}


def read_ranks(folder: str | Path) -> list[RankTrace]:
    found = (RankTrace(path.parent) for path in Path(folder).glob("*/layout.json"))
    return sorted(found, key=lambda trace: trace.rank)


@dataclass
class Parameter:
    """One of the reference's parameters, or a shard that its ranks keep as a plain tensor."""

    names: list[str]
    """More than one if it is tied."""
    shape: list[int]
    constant: bool
    reached: int
    """Its place in the backward pass."""
    holders: dict[int, str] = field(default_factory=dict)
    """The ranks that have it, and its name on each."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def parameters_of(ranks: Sequence[RankTrace]) -> list[Parameter]:
    """The reference's parameters in order of first use, with each set of replicas as one."""
    held = [(r.rank, name, about) for r in ranks for name, about in r.layout["weights"].items()]
    # A pipeline stage may build the whole model, and leave the other stages' layers untrained.
    trained = {about["checksum"] for _, _, about in held if about["used"]}
    found: list[Parameter] = []
    alike: dict[object, list[tuple[Parameter, Record]]] = {}
    for rank, name, about in held:
        if len(ranks) > 1 and not about["used"] and about["checksum"] in trained:
            continue
        by_name = about["distributed"] or about["constant"]
        key = (name * by_name, 0 if about["distributed"] else about["checksum"], *about["shape"])
        for parameter, first in alike.setdefault(key, []):
            if rank not in parameter.holders and (about["distributed"] or _same(about, first)):
                parameter.names += [n for n in about["names"] if n not in parameter.names]
                parameter.constant &= about["constant"]
                break
        else:
            parameter = Parameter(
                list(about["names"]), about["shape"], about["constant"], about["reached"]
            )
            alike[key].append((parameter, about))
            found.append(parameter)
        parameter.holders[rank] = name
    return found


def _same(one: Record, other: Record) -> bool:
    """Two shards of a bias start out alike too. Only replicas move alike."""
    pairs = [(one["drift"], other["drift"])]
    pairs += [(one["pull"][k], other["pull"][k]) for k in one["pull"].keys() & other["pull"].keys()]
    return all(math.dist(a, b) <= 0.02 * math.hypot(*a) for a, b in pairs)


def covered(intervals: Iterable[Sequence[int]]) -> int:
    """How many elements lie in at least one interval."""
    total = reached = 0
    for start, stop in sorted(map(tuple, intervals)):
        total += max(0, stop - max(start, reached))
        reached = max(reached, stop)
    return total
