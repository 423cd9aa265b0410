"""Which group of ranks runs the next job: a new one, one started ahead of time, or a kept one."""

from collections.abc import Sequence
from typing import NamedTuple

from shardcase.launch.group import Group
from shardcase.launch.outcome import Outcome
from shardcase.launch.placement import Card, place
from shardcase.launch.session import Session
from shardcase.worker.channel import Message

_KEPT_GROUPS = 4
# Beyond this the cores are busy anyway, and a spare group would only double the memory.
_LARGEST_SPARE = 4


class Shape(NamedTuple):
    world_size: int
    ranks_per_node: int | None = None
    check_collectives: bool = False


class Pool:
    def __init__(self, session: Session, gpus: Sequence[Card], *, reuse: bool) -> None:
        self.session, self._gpus, self._reuse = session, gpus, reuse
        self._waiting: dict[Shape, Group] = {}
        self._last_forked: Shape | None = None

    def run(self, job: Message, shape: Shape, *, timeout: float, seed: int) -> Outcome:
        group = self._waiting.pop(shape, None)
        if group and not group.usable:
            group.stop()
            group = None
        self._keep_at_most(_KEPT_GROUPS - 1 if self._reuse and not self._gpus else 0)
        group = group or self._start(shape)
        # Most of a rendezvous is waiting. When a shape repeats, as it does under Hypothesis, the
        # next fresh group does that waiting while this one works.
        spare = not (self._reuse or self._gpus) and shape.world_size <= _LARGEST_SPARE
        if spare and shape == self._last_forked:
            self._waiting[shape] = self._start(shape)
        outcome = group.run(job, timeout=timeout, seed=seed)
        self._last_forked = shape if outcome.launcher == "fork" else None
        if self._reuse and not outcome.failure:
            self._waiting[shape] = group
        else:
            group.stop(wait=bool(self._gpus))  # the next launch may need the GPUs' memory
        return outcome

    def _start(self, shape: Shape) -> Group:
        placement = place(shape.world_size, shape.ranks_per_node, self._gpus)
        return Group(self.session, placement, check_collectives=shape.check_collectives)

    def _keep_at_most(self, count: int) -> None:
        while len(self._waiting) > count:
            self._waiting.pop(next(iter(self._waiting))).stop(wait=bool(self._gpus))
