"""Asking each library to shard a model for which it has no policy."""

import torch.distributed as dist

from shardcase_fixtures import colossal, hf

from .hub import build


def deepspeed_inference(ctx, model):
    from deepspeed.module_inject.auto_tp import AutoTP

    built = build(model)
    return lambda: AutoTP.tp_parser(built)


def shardformer(ctx, model):
    from colossalai.shardformer import ShardConfig, ShardFormer

    former = ShardFormer(ShardConfig(tensor_parallel_process_group=dist.group.WORLD))
    built = build(model)
    return lambda: former.optimize(built)


def colossal_engine(ctx, heads):
    from colossalai.inference.config import InferenceConfig
    from colossalai.inference.core.engine import InferenceEngine

    model, tokenizer = colossal.chatglm(heads=heads), hf.tokenizer()
    return lambda: InferenceEngine(model, tokenizer, InferenceConfig(dtype="fp16"))


def fsdp(ctx, model, layer):
    from accelerate import FullyShardedDataParallelPlugin

    plugin = FullyShardedDataParallelPlugin(
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=[layer],
        sync_module_states=False,
        cpu_ram_efficient_loading=False,
    )
    built = build(model)
    return lambda: plugin.set_auto_wrap_policy(built)
