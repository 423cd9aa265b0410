"""What the reference calls the weights of a pipeline whose stages each count their layers from 0.

Values usually say which layer is which. A run that has drawn its own weights has only their order:
the stages, one after another, use their weights in the order in which the reference uses its own.
"""

from collections.abc import Iterator, Sequence

from shardcase.tracing.parameters import Parameter
from shardcase.tracing.trace import HeldWeight
from shardcase.verify.evidence import Reference, Trace

Weights = dict[str, HeldWeight]
"""Those that a rank uses, in the order of its forward pass."""


def aliases(reference: Reference, leg: Trace) -> list[dict[str, str]]:
    """For each rank, the reference's name for each of its weights. Empty if no order fits."""
    if reference.world_size > 1:
        return []
    held = [
        {name: weight for name, weight in layout.weights.items() if weight.used}
        for layout in leg.layouts
    ]
    wanted = [reference.parameters[number] for number in sorted(reference.used)]
    for stage_of in _arrangements(len(held)):
        stages = [held[stage_of.index(stage)] for stage in range(max(stage_of) + 1)]
        alike = (
            list(own) == list(stages[stage]) for own, stage in zip(held, stage_of, strict=True)
        )
        if all(alike) and (names := _in_order(stages, wanted)):
            return [names[stage] for stage in stage_of]
    return []


def _arrangements(ranks: int) -> Iterator[list[int]]:
    """Each rank's stage. The ranks of one stage are neighbours, or else evenly spaced."""
    for stages in range(2, ranks + 1):
        if ranks % stages == 0:
            yield [rank * stages // ranks for rank in range(ranks)]
            yield [rank % stages for rank in range(ranks)]


def _in_order(stages: Sequence[Weights], wanted: Sequence[Parameter]) -> list[dict[str, str]]:
    left, found = list(wanted), []
    by_values: dict[int, str] = {}
    for stage in stages:
        names = {}
        for name, weight in stage.items():
            if left and _fits(name, weight, left[0]):
                names[name] = left.pop(0).name
            elif not weight.constant and weight.checksum in by_values:
                names[name] = by_values[weight.checksum]  # a tied weight, of which it has a copy
            else:
                return []
            by_values.setdefault(weight.checksum, names[name])
        found.append(names)
    if left:
        return []
    return found


def _fits(name: str, weight: HeldWeight, parameter: Parameter) -> bool:
    """It may be a shard."""
    if name.rpartition(".")[2] != parameter.name.rpartition(".")[2]:
        return False
    if len(weight.shape) != len(parameter.shape):
        return False
    sizes = zip(weight.shape, parameter.shape, strict=True)
    return all(ours and theirs % ours == 0 for ours, theirs in sizes)
