"""Combine one adapter that has biases with weight 1, which must give that adapter again."""

import torch
from peft import LoraConfig, get_peft_model

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


@torch.no_grad()
def run(ctx: Context, bias: bool = True) -> None:
    lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], lora_bias=bias)
    model = hf.as_if_tuned(get_peft_model(hf.llama(attention_bias=True), lora)).to(ctx.device)
    ids = weights.tokens(hf.SIZES["vocab_size"], ctx.device)
    reference = model(ids).logits

    model.add_weighted_adapter(["default"], [1.0], "combined", combination_type="linear")
    model.set_adapter("combined")

    assert_matches(model(ids).logits, reference, name="logits")
