"""torch's DistributedDataParallel, through accelerate. It is assumed where nothing shards."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardcase.preflight import miniature
from shardcase.preflight.framework import Framework
from shardcase.preflight.frameworks import accelerate
from shardcase.preflight.frameworks.accelerate import (
    accelerator_at_real_size,
    accelerator_for,
    train_prepared,
)
from shardcase.preflight.launch import Launch
from shardcase.preflight.memory import Holding
from shardcase.preflight.miniature import Machine, Miniature
from shardcase.preflight.scripts import Question

if TYPE_CHECKING:
    from shardcase_fixtures.miniature import Job
    from shardcase_fixtures.real_size import Asking


class Ddp(Framework):
    name = "ddp"
    package = "torch"
    assumed = True

    def applies(self, launch: Launch) -> bool:
        return launch.tp * launch.ep == 1

    def libraries(self, launch: Launch) -> Sequence[str]:
        return [*miniature.transformers_libraries(launch), "accelerate"]

    def holding(self, launch: Launch) -> Holding:
        return Holding.in_float32()

    def question(self, launch: Launch) -> Question:
        settings = {"accelerate": accelerate.as_launched(launch)}
        return Question([ask, *accelerate.TO_ASK], settings, ["accelerate", "transformers"])

    def why_no_miniature(self, launch: Launch) -> str | None:
        if launch.distributed_type == "XLA":
            return "there is none for accelerate's distributed_type XLA"
        if launch.accelerate and launch.accelerate.get("compute_environment") == "AMAZON_SAGEMAKER":
            return "there is none for a launch on SageMaker"
        return None

    def miniature(self, launch: Launch, machine: Machine) -> Miniature:
        tiny = accelerate.shrink(launch, machine, self.name)
        tiny.functions = [train, *accelerate.TO_TRAIN]
        tiny.needs_nccl = False
        return tiny


def ask(asking: "Asking") -> None:
    accelerator_at_real_size(asking)
    asking.model()


def train(job: "Job") -> None:
    accelerator = accelerator_for(job)
    model = accelerator.prepare(job.model())
    optimizer = accelerator.prepare(job.optimizer_for(job.trainable(model)))
    train_prepared(job, accelerator, model, optimizer)
    if job.save:
        accelerator.save_state(job.save)
