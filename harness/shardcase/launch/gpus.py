"""The machine's GPUs, and how many ranks each one holds."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardcase.errors import CouldNotRun
from shardcase.worker.cuda_driver import driver_version
from shardcase.worker.places import BOOT

RANK_MEMORY = 3 * 2**29
"""GPU memory set aside for each rank. A CUDA context and NCCL's buffers alone take 1.25 GiB."""


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int
    free_memory: int
    """In bytes, when the driver was asked."""
    id: str = "0"
    """What `CUDA_VISIBLE_DEVICES` calls it."""
    capability: str | None = None
    exclusive: bool = False
    """Whether it is in exclusive-process mode."""

    @property
    def is_mig(self) -> bool:
        return "MIG" in self.name.split()

    @property
    def room(self) -> int:
        """How many ranks it holds."""
        fits = self.free_memory // RANK_MEMORY
        return min(fits, 1) if self.exclusive else fits

    def __str__(self) -> str:
        kind = self.name
        if self.exclusive:
            kind += ", in exclusive-process mode"
        return f"GPU {self.id} ({kind}) has {self.free_memory / 2**30:.1f} GiB free"


@dataclass(frozen=True)
class Driver:
    version: str | None = None
    cuda: str | None = None
    """The newest CUDA that it runs."""
    gpus: list[Gpu] = field(default_factory=list)
    problem: str | None = None
    """Why there is no GPU."""

    def require(self) -> None:
        """Raise unless some GPU has room for a rank."""
        if not self.gpus:
            raise CouldNotRun(
                f"CUDA was asked for, but this machine has no GPU: {self.problem}. "
                "Choose the device cpu, or auto."
            )
        require_room(1, self.gpus)


@functools.cache
def driver() -> Driver:
    """Asked in another process, since measuring free memory leaves a CUDA context behind."""
    if (version := driver_version()) is None:
        return Driver(problem="there is no NVIDIA driver (libcuda.so.1)")
    try:
        command = [sys.executable, str(BOOT), "cuda_driver"]
        answer = json.loads(subprocess.check_output(command, timeout=300))
    except subprocess.SubprocessError:
        return Driver(version, problem="the NVIDIA driver crashed, or does not answer")
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = listed.split(",") if listed else map(str, range(len(answer["gpus"])))
    gpus = [Gpu(id=id_.strip(), **gpu) for id_, gpu in zip(ids, answer["gpus"], strict=False)]
    problem = None
    if not gpus:
        problem = f"the NVIDIA driver says: {answer['problem']}"
        if listed is not None:
            problem += f" (CUDA_VISIBLE_DEVICES is {listed!r})"
    return Driver(version, answer["cuda"], gpus, problem)


def require_room(ranks: int, gpus: Sequence[Gpu]) -> None:
    if (room := sum(gpu.room for gpu in gpus)) < ranks:
        raise CouldNotRun(
            f"There is room for {room} of {ranks} ranks, at {RANK_MEMORY / 2**30:g} GiB of GPU "
            f"memory each: {'; '.join(map(str, gpus))}. Free a GPU, or choose the device cpu."
        )


def share_of(gpus: Sequence[Gpu], job: int, jobs: int) -> list[Gpu]:
    """The part of each GPU that one of several side-by-side jobs may fill.

    Every job keeps as many GPUs as it can, so that `-j` does not decide whether ranks share one.
    Each starts at another GPU, which spreads small launches.
    """
    if jobs == 1:
        return list(gpus)
    slots = [index for index, gpu in enumerate(gpus) for _ in range(gpu.room)][job::jobs]
    order = sorted(set(slots), key=lambda index: (index - job) % len(gpus))
    return [replace(gpus[n], free_memory=slots.count(n) * RANK_MEMORY) for n in order]
