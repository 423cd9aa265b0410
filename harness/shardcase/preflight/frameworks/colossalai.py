"""ColossalAI: ShardFormer under the booster's hybrid plugin, and its inference engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardcase.models import keys
from shardcase.preflight import arithmetic, miniature
from shardcase.preflight.findings import Findings, Remark
from shardcase.preflight.framework import Framework
from shardcase.preflight.launch import Launch
from shardcase.preflight.miniature import Machine, Miniature
from shardcase.preflight.release import Releases

if TYPE_CHECKING:
    from shardcase_fixtures.miniature import Job

_PADDED_TO = 64
"""ShardFormer pads each rank's rows of the vocabulary to a multiple of this."""


class Inference(Framework):
    name = "colossalai-inference"
    package = "colossalai"
    by_name = True

    def why_no_miniature(self, launch: Launch) -> str | None:
        return "ColossalAI's inference engine trains nothing"


class ShardFormer(Framework):
    name = "shardformer"
    package = "colossalai"
    by_name = True
    # It pins transformers itself, and the rest are the releases that import beside it.
    requirements = ("colossalai==0.5.0", "accelerate==1.16.0", "peft==0.13.2", "triton==3.7.1")

    def libraries(self, launch: Launch) -> Sequence[str]:
        return [*miniature.transformers_libraries(launch), "colossalai"]

    def check_degrees(self, launch: Launch, releases: Releases) -> Findings:
        model, layers = launch.model, launch.model.size("layers")
        yield from arithmetic.grid(launch)
        cuts = [*arithmetic.heads(model), *arithmetic.all_features(launch)]
        yield from arithmetic.cut_evenly(launch, cuts + arithmetic.all_groups(launch))
        yield from arithmetic.sequence_heads(launch)
        yield from arithmetic.experts(launch, launch.world_size // launch.pp)
        if layers and layers > launch.pp and layers % launch.pp:
            text = arithmetic.undivided("layers", layers, "pp", launch.pp)
            yield Remark(f"{text} ShardFormer gives the middle stages more.")
        else:
            yield from arithmetic.stages(launch)

    def why_no_miniature(self, launch: Launch) -> str | None:
        if launch.deepspeed:
            return "ColossalAI does not read DeepSpeed's file"
        return None

    def miniature(self, launch: Launch, machine: Machine) -> Miniature:
        dtype = launch.dtype
        if dtype == "fp16" and not machine.has_cuda:
            dtype = "bf16"
        tiny = miniature.shrink(launch, "shardformer", has=("tp", "pp"), dtype=dtype)
        miniature.of_transformers(launch, machine, tiny)
        tiny.functions = [train]
        tiny.preload.append("colossalai.booster")
        rows = launch.model.size("vocabulary") or 0
        if rows % (_PADDED_TO * launch.tp) == 0:  # or else only the miniature would be padded
            unpadded = 2 * _PADDED_TO * tiny.settings["tp"]
            table = tiny.settings["model"]
            table |= {name: unpadded for name in keys.VOCABULARY if name in table}
        if dtype != launch.dtype:
            tiny.left_out.append(
                "fp16, which ColossalAI has only on a GPU. The miniature has bf16."
            )
        if dtype != "fp32":
            tiny.resume_dp = None
            tiny.left_out.append(
                "The resume: ColossalAI does not save its weights in float32, so a resumed run "
                "starts from rounded ones. With --dtype fp32 it is exercised."
            )
        if tiny.settings["lora_rank"]:
            tiny.settings["lora_rank"] = 0
            tiny.left_out.append("LoRA, which ColossalAI's plugin refuses on a sharded model.")
        tiny.left_out.append(
            "Your script's plugin: the miniature has HybridParallelPlugin, with no ZeRO and no "
            "fused kernel."
        )
        return tiny


class Both(ShardFormer):
    """For someone who does not know which of the two their code uses."""

    name = "colossalai"

    def traits(self, launch: Launch) -> set[str]:
        return {self.name, ShardFormer.name, Inference.name}


def train(job: "Job") -> None:
    import contextlib

    import torch
    from colossalai.booster import Booster
    from colossalai.booster.plugin import HybridParallelPlugin

    if not job.has_cuda:
        from shardcase_fixtures.shims import colossalai as stand_ins

        stand_ins.cpu_random_state()
        vars(torch.distributed)["is_hccl_available"] = lambda: False  # asked where NCCL is not
    job.join("nccl")  # it tells the device by the backend's name
    settings = job.settings
    plugin = HybridParallelPlugin(
        tp_size=settings["tp"],
        pp_size=settings["pp"],
        precision=settings["dtype"],
        max_norm=settings["clipping"],
        num_microbatches=settings["accumulation"],
        initial_scale=job.loss_scale,
    )
    booster, model = Booster(plugin=plugin), job.model()
    model, optimizer, *_ = booster.boost(model, job.optimizer_for(job.trainable(model)))
    if job.resume:
        booster.load_model(model, f"{job.resume}/model")
        booster.load_optimizer(optimizer, f"{job.resume}/optimizer")
    replicas, replica = plugin.dp_size, plugin.pg_mesh.coordinate(plugin.dp_axis)
    for step in job.steps:
        for group in optimizer.param_groups:
            group["lr"] = settings["hyper"]["lr"] * job.decay(step)

        def loss(output: Any, _: Any, weight: float = job.weight_of(step)) -> Any:
            return output.loss * weight

        if settings["pp"] > 1:  # it cuts the micro-batches itself
            tokens = job.batch(step).chunk(replicas)[replica]
            data = iter([{"input_ids": tokens, "labels": tokens}])
            booster.execute_pipeline(data, model, loss, optimizer)
        else:
            batches = job.micro_batches(step, replicas, replica)
            for tokens in batches:
                with contextlib.ExitStack() as stack:
                    if tokens is not batches[-1]:
                        stack.enter_context(booster.no_sync(model, optimizer))
                    booster.backward(job.loss(model, tokens, step) / len(batches), optimizer)
        optimizer.step()
        optimizer.zero_grad()
    if job.save:
        booster.save_model(model, f"{job.save}/model", shard=True)
        booster.save_optimizer(optimizer, f"{job.save}/optimizer", shard=True)
