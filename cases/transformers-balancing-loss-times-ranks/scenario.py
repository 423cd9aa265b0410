"""One Trainer step of a Qwen3-MoE. All ranks get the same row, so that they route alike."""

from typing import Any

import torch
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM, Trainer

from shardcase_fixtures import Context, hf, training_hf, weights
from shardcase_fixtures.reference import assert_matches

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}


def _model(coefficient: float) -> Any:
    config = Qwen3MoeConfig(
        **hf.SIZES, **EXPERTS, output_router_logits=True, router_aux_loss_coef=coefficient
    )
    return weights.initialised(Qwen3MoeForCausalLM(config))


def run(ctx: Context, coefficient: float = 1.0) -> None:
    (row,) = training_hf.rows([7])
    model = _model(coefficient)
    arguments = training_hf.arguments(ctx, "output", per_device_train_batch_size=1, max_steps=1)
    Trainer(model, arguments, train_dataset=[row] * ctx.world_size).train()

    plain = _model(1.0).to(ctx.device)
    plain(**{name: each[None].to(ctx.device) for name, each in row.items()}).loss.backward()
    torch.optim.SGD(plain.parameters(), lr=arguments.learning_rate).step()
    assert_matches(model.state_dict(), plain.state_dict(), name="weights")
