"""Ask peft which modules of a LoRA model FSDP should wrap."""

import os

import torch
from peft import LoraConfig, get_peft_model
from peft.utils.other import fsdp_auto_wrap_policy

from shardcase_fixtures import Context, hf, training
from shardcase_fixtures.reference import assert_matches


class Block(torch.nn.Sequential):
    pass


def run(ctx: Context, named_in: str | None = None) -> None:
    base = torch.nn.ModuleDict({"block": Block(training.model(ctx.device))})
    block, target = "block", "first"
    if named_in == "model":
        base, block, target = hf.llama(num_hidden_layers=1), "model.layers.0", "q_proj"
    if named_in == "environment":
        os.environ["FSDP_TRANSFORMER_CLS_TO_WRAP"] = "Block"
    model = get_peft_model(base, LoraConfig(target_modules=[target]))

    policy = fsdp_auto_wrap_policy(model)

    modules = base.named_modules()
    wrapped = [name for name, m in modules if policy(module=m, recurse=False, nonwrapped_numel=0)]
    trainable = [n.removesuffix(".weight") for n, p in base.named_parameters() if p.requires_grad]
    assert_matches(wrapped, [block, *trainable] if named_in else trainable, name="wrapped modules")
