"""Which group of ranks runs the next job: a new one, one started ahead of time, or a kept one."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from shardcase.launch import sharing
from shardcase.launch.gpus import Gpu
from shardcase.launch.group import Echo, Group
from shardcase.launch.options import Launcher
from shardcase.launch.outcome import Outcome
from shardcase.launch.placement import ALONE, Placement, place, place_emulated
from shardcase.launch.session import Session
from shardcase.worker.channel import Message
from shardcase.worker.plan import LaunchPlan

PREPARE_AHEAD = "SHARDCASE_PREPARE_AHEAD"
"""Set to 1, the next ranks make their CUDA contexts while the last ones work."""
_KEPT_GROUPS = 4
# Beyond this the cores are busy anyway, and a spare group would only double the memory.
_LARGEST_SPARE = 4


class Shape(NamedTuple):
    world_size: int
    ranks_per_node: int | None = None
    check_collectives: bool = False
    launcher: Launcher | None = None
    alone: bool = False


class Pool:
    def __init__(
        self,
        session: Session,
        gpus: Sequence[Gpu] = (),
        build: str = "",
        *,
        reuse: bool = False,
        emulated: bool = False,
    ) -> None:
        """`build` changes whenever the session's torch, NCCL or driver does.

        `gpus` are real ones. `emulated` ones are never scarce, so their ranks are kept as a CPU's.
        """
        self._emulated = emulated
        self.session, self._gpus, self._build, self._reuse = session, gpus, build, reuse
        self._waiting: dict[Shape, Group] = {}
        self._placements: dict[Shape, Placement] = {}

    def place(self, shape: Shape) -> Placement:
        """On NCCL wherever that works, and otherwise on gloo."""
        if shape not in self._placements:
            layout = shape.world_size, shape.ranks_per_node, self._gpus
            if shape.alone:
                placement = ALONE
            elif self._emulated:
                placement = place_emulated(shape.world_size, shape.ranks_per_node)
            else:
                placement = place(*layout)
            shared = [gpu for gpu, ranks in placement.load.items() if ranks > 1]
            if shared and placement.backend == "nccl":
                self._keep_at_most(0)
                answers = (sharing.why_not_shared(self.session, gpu, self._build) for gpu in shared)
                placement = place(*layout, next(filter(None, answers), None))
            self._placements[shape] = placement
        return self._placements[shape]

    def run(
        self,
        job: Message,
        shape: Shape,
        *,
        timeout: float,
        seed: int,
        then: Shape | None = None,
        wait: bool = True,
        echo: Echo | None = None,
        plan: LaunchPlan | None = None,
    ) -> Outcome:
        """`then` is the shape that is likely next. Without `wait`, CPU ranks end unwatched."""
        spare = then if then and self._has_room_for(shape, then) else None
        group = self._waiting.pop(shape, None)
        if group and not group.usable:
            group.stop()
            group = None
        self._keep_at_most(_KEPT_GROUPS - 1 if self._reuse and not self._gpus else 0)
        group = group or self._start(shape, plan=plan)
        # Most of a rendezvous is waiting, which the next fresh group can do while this one works.
        if spare:
            self._waiting[spare] = self._start(spare, connect=bool(self._gpus))
        outcome = group.run(job, timeout=timeout, seed=seed, echo=echo)
        if self._reuse and not outcome.failure:
            self._waiting[shape] = group
        else:
            group.stop(wait=wait or bool(self._gpus))  # the next launch may need the GPUs' memory
        return outcome

    def start_afresh(self, *, reuse: bool) -> None:
        """Ends the ranks that are kept. With `reuse`, later ones are kept until a job fails."""
        self._keep_at_most(0)
        self._reuse = reuse

    def _has_room_for(self, shape: Shape, spare: Shape) -> bool:
        if self._reuse or not self._gpus:
            return not self._reuse and spare.world_size <= _LARGEST_SPARE
        if os.environ.get(PREPARE_AHEAD) != "1":
            return False
        load = self.place(shape).load + self.place(spare).load
        return all(ranks <= gpu.room for gpu, ranks in load.items())

    def _start(
        self, shape: Shape, *, connect: bool = False, plan: LaunchPlan | None = None
    ) -> Group:
        options = {"check_collectives": shape.check_collectives, "connect": connect}
        return Group(self.session, self.place(shape), launcher=shape.launcher, plan=plan, **options)

    def _keep_at_most(self, count: int) -> None:
        while len(self._waiting) > count:
            self._waiting.pop(next(iter(self._waiting))).stop(wait=bool(self._gpus))
