"""transformers' own tensor and expert parallelism, over FSDP2. It is assumed for --tp and --ep."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardcase.preflight import arithmetic, miniature
from shardcase.preflight.findings import Findings, Remark
from shardcase.preflight.framework import Framework
from shardcase.preflight.launch import Launch
from shardcase.preflight.memory import Holding
from shardcase.preflight.miniature import Machine, Miniature, NoMiniature
from shardcase.preflight.release import Releases
from shardcase.preflight.scripts import Question

if TYPE_CHECKING:
    from shardcase_fixtures.miniature import Job
    from shardcase_fixtures.real_size import Asking


class Transformers(Framework):
    name = "transformers"
    package = "transformers"
    assumed = True

    def applies(self, launch: Launch) -> bool:
        return launch.tp * launch.ep > 1

    def libraries(self, launch: Launch) -> Sequence[str]:
        return miniature.transformers_libraries(launch)

    def check_degrees(self, launch: Launch, releases: Releases) -> Findings:
        yield from arithmetic.evenly(launch)
        if launch.ep > 1 and launch.ep % launch.tp:
            yield Remark(f"transformers needs ep {launch.ep} to be a multiple of tp {launch.tp}.")

    def holding(self, launch: Launch) -> Holding:
        holding = Holding.in_float32(shards=launch.copies)
        holding.cuts_embedding = launch.model.tied is not False
        return holding

    def question(self, launch: Launch) -> Question:
        return Question([ask], {}, ["transformers"])

    def why_no_miniature(self, launch: Launch) -> None:
        return None

    def miniature(self, launch: Launch, machine: Machine) -> Miniature:
        release = machine.releases["transformers"]
        if not release.has("distributed/configuration_utils.py", "fsdp_size"):
            raise NoMiniature(f"{release.label} cannot shard a model by itself over FSDP")
        tiny = miniature.shrink(launch, self.name, has=("tp", "ep"), dtype="fp32")
        miniature.of_transformers(launch, machine, tiny)
        tiny.functions = [train]
        tiny.settings["clipping"] = 0.0
        tiny.left_out.append("Gradient clipping.")
        if launch.dtype != "fp32":
            tiny.left_out.append(f"{launch.dtype}: this engine's miniature is in float32.")
        if launch.ep > 1 and launch.tp > 1 and launch.ep % launch.tp == 0:
            tiny.settings["ep"] = tiny.settings["tp"]
        return tiny


def ask(asking: "Asking") -> None:
    asking.model()


def train(job: "Job") -> None:
    import tempfile

    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    import transformers
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    job.join()
    tp, whole = job.settings["tp"], job.whole_model()
    replicas = job.world_size // tp
    # It shards a model only as it loads one.
    with tempfile.TemporaryDirectory() as own:
        folder = [own]
        dist.broadcast_object_list(folder)
        whole.save_pretrained(folder[0])
        dist.barrier()
        layout = transformers.distributed.DistributedConfig(
            tp_size=tp, fsdp_size=replicas, ep_size=job.settings["ep"]
        )
        model = type(whole).from_pretrained(folder[0], distributed_config=layout)
        dist.barrier()
    model = job.made_trainable(model)
    # With no FSDP, the norms stay plain tensors, which one call cannot update beside DTensors.
    job.settings["hyper"]["foreach"] = False
    optimizer = job.optimizer_for(job.trainable(model))
    scheduler = job.schedule(optimizer)

    def state() -> dict[str, Any]:
        weights, moments = get_state_dict(model, optimizer)
        return {"weights": weights, "moments": moments, "scheduler": scheduler}

    if job.resume:
        loaded = state()
        dcp.load(loaded, checkpoint_id=job.resume)
        weights, moments = loaded["weights"], loaded["moments"]
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    for step in job.steps:
        for tokens in job.micro_batches(step, replicas, job.rank // tp):
            (job.loss(model, tokens, step) / job.settings["accumulation"]).backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    if job.save:
        dcp.save(state(), checkpoint_id=job.save)
