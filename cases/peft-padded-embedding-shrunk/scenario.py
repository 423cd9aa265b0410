"""Save a LoRA adapter with its lm_head and its tokenizer, and load it with AutoPeftModel."""

import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, rows: int = 80, auto: bool = True) -> None:
    base, adapter, tokenizer = str(ctx.workdir / "base"), "adapter", hf.tokenizer()
    hf.llama(vocab_size=rows).save_pretrained(base)
    lora = LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], modules_to_save=["lm_head"])
    tuned = hf.as_if_tuned(get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora))
    tuned.save_pretrained(adapter)
    tokenizer.save_pretrained(adapter)

    if auto:
        loaded = AutoPeftModelForCausalLM.from_pretrained(adapter)
    else:
        loaded = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)

    ids = weights.tokens(len(tokenizer), ctx.device)
    with torch.no_grad():
        logits, reference = (m.to(ctx.device).eval()(input_ids=ids).logits for m in (loaded, tuned))
    assert_matches(logits, reference, name="logits")
