"""A fault to cause, and drawing the strategies' values for it."""

from dataclasses import dataclass
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, given, seed, settings


class Step(NamedTuple):
    function: str
    """`module.function` in loaders/."""
    params: dict
    world_size: int = 1


@dataclass(frozen=True)
class Job:
    causes: tuple[str, ...]
    """The kinds that are true by construction. None of them, for an unrelated error."""
    library: str
    environment: str
    about: str
    load: Step
    save: Step | None = None
    alone: bool = False


def drawn(strategy, count, rng):
    """Distinct values, sampled from many, since Hypothesis begins with the simplest."""
    values = {}

    @seed(rng.getrandbits(32))
    @settings(
        max_examples=6 * count,
        phases=[Phase.generate],
        database=None,
        derandomize=False,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(value):
        values[value] = None

    collect()
    return rng.sample(list(values), count)
