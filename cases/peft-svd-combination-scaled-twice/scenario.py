"""Combine two adapters at a rank that loses nothing, and compare with their weighted sum."""

import torch
from peft import LoraConfig, get_peft_model

from shardcase_fixtures import Context, hf
from shardcase_fixtures.reference import assert_matches

SHARES = {"default": 0.75, "second": 0.25}


@torch.no_grad()
def run(ctx: Context, alpha: int = 4, combination: str = "svd") -> None:
    lora = {"r": 2, "lora_alpha": alpha, "target_modules": ["q_proj"]}
    model = get_peft_model(hf.llama(), LoraConfig(**lora))
    model.add_adapter("second", LoraConfig(**lora))
    model.base_model.set_adapter(list(SHARES))
    hf.as_if_tuned(model).to(ctx.device)
    layer = model.get_base_model().model.layers[0].self_attn.q_proj
    reference = sum(share * layer.get_delta_weight(name) for name, share in SHARES.items())

    model.add_weighted_adapter(
        list(SHARES), list(SHARES.values()), "combined", combination_type=combination, svd_rank=4
    )

    assert_matches(layer.get_delta_weight("combined"), reference, name="update")
