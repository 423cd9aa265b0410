"""Train a tied model's head beside an adapter, merge, save, and load the result."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


@torch.no_grad()
def run(ctx: Context, tied: bool = True, untie: bool = False) -> None:
    lora = LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"])
    tuned = hf.as_if_tuned(get_peft_model(hf.llama(tie_word_embeddings=tied), lora)).to(ctx.device)
    ids = weights.tokens(hf.SIZES["vocab_size"], ctx.device)
    reference = tuned(ids).logits

    merged = tuned.merge_and_unload()
    assert_matches(merged(ids).logits, reference, name="logits after merging")
    if untie:
        merged.config.tie_word_embeddings = False
    merged.save_pretrained("merged")

    loaded = AutoModelForCausalLM.from_pretrained("merged").to(ctx.device)
    assert_matches(loaded(ids).logits, reference, name="logits after loading")
