"""Take the weights that verl's engine hands to the generator, and merge the adapter by hand."""

import torch
from torch.distributed.tensor import distribute_tensor
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead

from shardcase_fixtures import Context, hf, verl_engine, weights
from shardcase_fixtures.reference import assert_matches

LORA = {"lora_rank": 4, "lora_alpha": 4, "target_modules": ["q_proj"], "lora": {"merge": True}}


@torch.no_grad()
def run(ctx: Context, trained: bool = True) -> None:
    engine = verl_engine.engine(ctx, FSDPEngineWithLMHead, hf.llama(), **LORA)
    merged = hf.llama().to(ctx.device).state_dict()
    if trained:
        for layer in ("model.layers.0.self_attn.q_proj", "model.layers.1.self_attn.q_proj"):
            adapter = engine.module.get_submodule(f"base_model.model.{layer}")
            down, up = adapter.lora_A["default"].weight, adapter.lora_B["default"].weight
            tuned = weights.drawn(layer, up.shape).to(ctx.device)
            up.copy_(distribute_tensor(tuned, up.device_mesh, up.placements))
            merged[f"{layer}.weight"] += tuned @ down.full_tensor()

    named, _ = engine.get_per_tensor_param()
    sent = {name: weight.bfloat16() for name, weight in named}
    reference = {name: weight.bfloat16() for name, weight in merged.items()}
    assert_matches(sent, reference, name="sent weights")
