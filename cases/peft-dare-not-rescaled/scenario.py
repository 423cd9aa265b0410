"""Combine adapters by DARE, which drops weights at random and divides the rest by the density."""

import torch
from peft import LoraConfig, get_peft_model

from shardcase_fixtures import Context, hf
from shardcase_fixtures.reference import assert_matches


@torch.no_grad()
def run(ctx: Context, density: float = 0.5) -> None:
    lora = {"r": 4, "lora_alpha": 4, "target_modules": ["q_proj"]}
    model = hf.as_if_tuned(get_peft_model(hf.llama(), LoraConfig(**lora))).to(ctx.device)
    model.add_adapter("second", LoraConfig(**lora))

    # The second adapter has no weight, so each survivor can be traced to the first.
    model.add_weighted_adapter(
        ["default", "second"], [1.0, 0.0], "dare", combination_type="dare_linear", density=density
    )

    factors = model.get_base_model().model.layers[0].self_attn.q_proj.lora_A
    source, combined = factors["default"].weight, factors["dare"].weight
    kept = combined != 0
    assert_matches(combined[kept], source[kept] / density, name="surviving weights")
