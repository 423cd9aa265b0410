"""Save a LoRA adapter and its lm_head from under ZeRO-3, and load it without DeepSpeed."""

from contextlib import nullcontext
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model

from shardcase_fixtures import Context, hf, weights, zero
from shardcase_fixtures.reference import assert_matches


@torch.no_grad()
def _logits(ctx: Context, model: Any) -> Any:
    ids = weights.tokens(model.config.vocab_size, ctx.device)
    return model.to(ctx.device).eval()(input_ids=ids).logits.cpu()


def save(ctx: Context, head: bool = True, gather: bool = False) -> None:
    lora = LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"] if head else None)
    model = hf.as_if_tuned(get_peft_model(hf.llama(), lora))
    if ctx.rank == 0:
        torch.save(_logits(ctx, model), "tuned-logits.pt")
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    engine = zero.engine(model, stage=3, parameters=trainable)
    zero.assert_partitioned(ctx, engine)

    # As transformers' Trainer does: gather a copy of the weights, and hand it to save_pretrained.
    whole = zero.weights(engine)
    with zero.gathered(engine) if gather else nullcontext():
        if ctx.rank == 0:
            model.save_pretrained("adapter", state_dict=whole)


def load(ctx: Context) -> None:
    loaded = PeftModel.from_pretrained(hf.llama(), "adapter")
    assert_matches(_logits(ctx, loaded), torch.load("tuned-logits.pt"), name="logits")
