"""Train for two steps on two ranks, then resume from the first step on another layout."""

from typing import Any

import torch
from safetensors.torch import load_file
from transformers import Trainer

from shardcase_fixtures import Context, hf, training_hf
from shardcase_fixtures.reference import assert_differs, assert_matches


def _trainer(ctx: Context, output: str) -> Any:
    arguments = training_hf.arguments(
        ctx,
        output,
        per_device_train_batch_size=2,
        max_steps=2,
        save_strategy="steps",
        save_steps=1,
        save_on_each_node=False,
        ddp_backend=ctx.backend,
    )
    return Trainer(hf.llama(), arguments, train_dataset=training_hf.rows([4] * 8))


def train(ctx: Context) -> None:
    _trainer(ctx, "unbroken").train()
    torch.distributed.barrier()


def resume(ctx: Context) -> None:
    trainer = _trainer(ctx, "resumed")
    trainer.train("unbroken/checkpoint-1")

    first, second = (load_file(f"unbroken/checkpoint-{n}/model.safetensors") for n in (1, 2))
    assert_differs(first, second, name="the weights before the last step")
    assert_matches(dict(trainer.model.state_dict()), second, name="weights")
