"""Combine one adapter with weight 1, which must give that adapter again."""

import torch
from peft import LoraConfig, get_peft_model

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


@torch.no_grad()
def run(ctx: Context, rslora: bool = True) -> None:
    lora = LoraConfig(r=4, lora_alpha=2, target_modules=["q_proj", "v_proj"], use_rslora=rslora)
    model = hf.as_if_tuned(get_peft_model(hf.llama(), lora)).to(ctx.device)
    ids = weights.tokens(hf.SIZES["vocab_size"], ctx.device)
    reference = model(ids).logits

    model.add_weighted_adapter(["default"], [1.0], "combined", combination_type="linear")
    model.set_adapter("combined")

    assert_matches(model(ids).logits, reference, name="logits")
