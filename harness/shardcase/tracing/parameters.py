"""The reference's parameters, put together from the weights that its ranks held."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from shardcase.tracing.storage import RankTrace
from shardcase.tracing.trace import RecordedWeight


@dataclass
class Parameter:
    """One of the reference's parameters, or a shard that its ranks keep as a plain tensor."""

    names: list[str]
    """More than one if it is tied."""
    shape: list[int]
    constant: bool
    checksum: int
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


def parameters_of(ranks: Collection[RankTrace]) -> list[Parameter]:
    """The reference's parameters in order of first use, with each set of replicas as one."""
    held = [
        (rank.rank, name, weight)
        for rank in ranks
        for name, weight in rank.layout.recorded_weights.items()
    ]
    # A pipeline stage may build the whole model, and leave the other stages' layers untrained.
    trained = {weight.checksum for _, _, weight in held if weight.used}
    found: list[Parameter] = []
    alike: dict[object, list[tuple[Parameter, RecordedWeight]]] = {}
    for rank, name, weight in held:
        if len(ranks) > 1 and not weight.used and weight.checksum in trained:
            continue
        candidates = alike.setdefault(_identity(name, weight), [])
        for parameter, first in candidates:
            if rank not in parameter.holders and (weight.distributed or _move_alike(weight, first)):
                parameter.names += [name for name in weight.names if name not in parameter.names]
                parameter.constant &= weight.constant
                break
        else:
            parameter = Parameter(
                list(weight.names), weight.shape, weight.constant, weight.checksum, weight.reached
            )
            candidates.append((parameter, weight))
            found.append(parameter)
        parameter.holders[rank] = name
    return found


def _identity(name: str, weight: RecordedWeight) -> tuple[object, ...]:
    """What two ranks' weights have in common, if they are one parameter."""
    if weight.distributed:
        return name, None, *weight.shape
    if weight.constant:
        return name, weight.checksum, *weight.shape
    return None, weight.checksum, *weight.shape


def _move_alike(one: RecordedWeight, other: RecordedWeight) -> bool:
    """Two shards of a bias start out alike too. Only replicas move alike."""
    pairs = [(one.drift, other.drift)]
    for label in one.pulls.keys() & other.pulls.keys():
        pairs.append((one.pulls[label], other.pulls[label]))
    return all(math.dist(a, b) <= 0.02 * math.hypot(*a) for a, b in pairs)
