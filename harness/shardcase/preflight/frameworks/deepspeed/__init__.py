"""DeepSpeed: ZeRO, AutoTP, AutoEP, its pipeline and Ulysses. It has outgrown one file.

settings.py     what its file says
rules.py        the values and degrees that it refuses
keys.py         the keys that the installed release refuses or ignores
checkpoints.py  what it can resume from
tiny.py         its file made tiny
ranks.py        the code that asks it at the real size, and that trains the miniature
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.preflight import miniature, resuming
from shardcase.preflight.files import AUTO, Table
from shardcase.preflight.findings import Findings, refused_by
from shardcase.preflight.framework import Framework, Stated
from shardcase.preflight.frameworks import accelerate
from shardcase.preflight.frameworks.deepspeed import checkpoints, keys, ranks, rules, tiny
from shardcase.preflight.frameworks.deepspeed.settings import (
    ACCUMULATION,
    BATCH,
    MICRO_BATCH,
    Settings,
)
from shardcase.preflight.launch import Dtype, Launch
from shardcase.preflight.memory import BYTES, Holding, State
from shardcase.preflight.miniature import Machine, Miniature
from shardcase.preflight.release import Releases
from shardcase.preflight.scripts import Question


class DeepSpeed(Framework):
    name = "deepspeed"
    package = "deepspeed"

    def applies(self, launch: Launch) -> bool:
        return launch.deepspeed is not None

    def stated(self, launch: Launch) -> Iterator[Stated]:
        file = launch.deepspeed
        if not file:
            return
        yield Stated("tp", file, "tensor_parallel.autotp_size")
        yield Stated("sp", file, "sequence_parallel_size")
        if type(file.get("pipeline.stages")) is int:
            yield Stated("pp", file, "pipeline.stages")
        if file.flag("expert_parallel.enabled"):
            yield Stated("ep", file, "expert_parallel.autoep_size")
        yield Stated("batch", file, BATCH, least=1)
        yield Stated("micro_batch", file, MICRO_BATCH, least=1)
        yield Stated("accumulation", file, ACCUMULATION, least=1)

    def complete(self, launch: Launch) -> None:
        settings = Settings(launch)
        launch.dtype = _dtype(launch, settings)
        if settings.file.get(f"{settings.ZERO}stage") == AUTO:
            launch.assumed.append('The stage is "auto", and was taken as accelerate\'s default, 2.')
        if launch.accumulation:
            return
        absent = settings.file.get(ACCUMULATION) is None
        if absent and settings.through_accelerate:  # it sets 1, and lets DeepSpeed derive nothing
            launch.accumulation = launch.accumulated = 1
        elif launch.batch and launch.micro_batch:
            launch.accumulated = max(1, launch.batch // (launch.micro_batch * settings.batch_ranks))
        elif absent:
            launch.accumulated = 1

    def traits(self, launch: Launch) -> set[str]:
        settings = Settings(launch)
        holds = {
            self.name: True,
            f"zero-{settings.stage}": True,
            "offload": settings.offload("optimizer") or settings.offload("param"),
            "warmup": str(settings.file.get("scheduler.type")).startswith("Warmup"),
            "universal": settings.universal or resuming.resized(launch),
        }
        return {name for name, value in holds.items() if value}

    def libraries(self, launch: Launch) -> Sequence[str]:
        names = [*miniature.transformers_libraries(launch), "deepspeed"]
        if Settings(launch).through_accelerate:
            names.append("accelerate")
        return names

    def check(self, launch: Launch, releases: Releases) -> Findings:
        settings, release = Settings(launch), releases["deepspeed"]
        yield from refused_by("deepspeed", rules.values(settings, release))
        if settings.file.text and release:
            yield from refused_by("deepspeed", keys.check(settings.file, release))
        if settings.through_accelerate:
            yield from refused_by("accelerate", rules.under_accelerate(settings))
        else:
            yield from rules.under_trainer(settings)
        yield from rules.offload(settings)

    def check_resume(self, launch: Launch, checkpoint: Checkpoint | None) -> Findings:
        yield from checkpoints.check(Settings(launch), checkpoint)

    def not_exercised(self, launch: Launch, releases: Releases) -> Iterator[str]:
        file = Settings(launch).file
        if file.text and not releases["deepspeed"]:
            yield accelerate.unread_keys(file, "deepspeed")

    def loaded_step(self, launch: Launch, folder: Path) -> Path:
        return checkpoints.loaded_step(Settings(launch), folder)

    def check_degrees(self, launch: Launch, releases: Releases) -> Findings:
        yield from rules.degrees(Settings(launch), releases["deepspeed"])

    def check_batch(self, launch: Launch) -> Findings:
        yield from refused_by("deepspeed", rules.batch(Settings(launch)))

    def holding(self, launch: Launch) -> Holding:
        settings = Settings(launch)
        holding = Holding.with_masters(launch.dtype)
        holding.gradients.bytes = BYTES.get(settings.gradient_dtype, holding.gradients.bytes)
        if settings.file.flag(f"{launch.dtype}.{launch.dtype}_master_weights_and_grads"):
            holding.optimizer.bytes -= 2
        if settings.file.flag(f"{launch.dtype}.{launch.dtype}_optimizer_states"):
            holding.optimizer.bytes -= 4
        if launch.dtype == "fp32" and settings.stage:  # ZeRO copies its part of these too
            holding.optimizer.bytes += 4
        for state in [holding.optimizer, holding.gradients, holding.weights][: settings.stage]:
            state.shards = launch.copies
        if settings.offload("param"):
            holding.weights.offloaded = 1
        if settings.offload("optimizer"):
            holding.optimizer.offloaded = settings.offloaded_share
            if settings.stage >= 2:
                holding.gradients.offloaded = settings.offloaded_share
        if settings.hpz > 1:
            holding.second_copy = State(holding.weights.bytes, shards=settings.hpz)
        if settings.autotp:
            holding.cuts_embedding = launch.model.tied is not False
        return holding

    def question(self, launch: Launch) -> Question:
        settings = Settings(launch)
        asked: Table = {
            "deepspeed": settings.file.data,
            "text": settings.file.text,
            "auto": settings.auto_values(),
            "added": settings.added_by_the_script(),
            "accelerate": None,
            "layers": launch.model.size("layers") or launch.pp,
            "pp": launch.pp,
            "own_tp": 1,
            "sp": launch.sp,
        }
        if not settings.autotp or launch.pp > 1:
            asked["own_tp"] = launch.tp
        libraries = ["deepspeed", "transformers"]
        if settings.through_accelerate:
            asked["accelerate"] = accelerate.as_launched(launch)
            libraries.insert(0, "accelerate")
        return Question([*ranks.TO_ASK, *accelerate.TO_ASK], asked, libraries)

    def why_no_miniature(self, launch: Launch) -> None:
        return None

    def miniature(self, launch: Launch, machine: Machine) -> Miniature:
        return tiny.shrink(Settings(launch), machine)


def _dtype(launch: Launch, settings: Settings) -> Dtype:
    """What the file enables, or else what the option or accelerate's file asks for."""
    given = launch.options.dtype
    halves: list[Dtype] = ["bf16", "fp16"]
    for dtype in halves:
        if settings.enables(dtype):
            if given and not settings.enables(given):
                launch.conflicts.append(
                    f"--dtype is {given}, and DeepSpeed's file enables {dtype}."
                )
            return dtype
    if asked := given or accelerate.precision(launch):
        return asked
    left_open = [dtype for dtype in halves if settings.enables(dtype) is None]
    if not left_open:
        return "fp32"
    dtype = next((each for each in left_open if each == launch.model.dtype), left_open[0])
    launch.assumed.append(f'The dtype is "auto", and was taken as {dtype}. --dtype sets it.')
    return dtype
