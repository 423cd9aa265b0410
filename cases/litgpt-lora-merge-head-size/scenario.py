"""Merge LoRA into a fused QKV projection, and compare with the update placed by hand."""

import torch
from litgpt.lora import GPT, Config, merge_lora_weights

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches

HEADS, RANK, ALPHA = 2, 2, 4


@torch.no_grad()
def run(ctx: Context, head_size: int = 24, keys: bool = False) -> None:
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": HEADS, "padded_vocab_size": 64, "block_size": 16}
    targets = {"lora_query": True, "lora_key": keys, "lora_value": True}
    config = Config(**sizes, **targets, head_size=head_size, lora_r=RANK, lora_alpha=ALPHA)
    model = weights.initialised(GPT(config)).to(ctx.device)
    qkv, width = model.transformer.h[0].attn.qkv, HEADS * head_size

    reference = qkv.linear.weight.clone()
    query, key, value = reference.split(width)
    adapted = [query, key, value] if keys else [query, value]
    for rows, a, b in zip(adapted, qkv.lora_A.split(RANK), qkv.lora_B.split(width), strict=True):
        rows += b @ a * ALPHA / RANK

    merge_lora_weights(model)

    assert_matches(qkv.linear.weight, reference, name="merged weight")
