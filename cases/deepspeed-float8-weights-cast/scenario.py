"""Start bf16 training of an adapter beside a frozen, quantised weight."""

import deepspeed
import torch
from torch import nn

from shardcase_fixtures import Context, deepspeed_setup, training, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, storage: str = "float8_e4m3fn") -> None:
    quantised = weights.drawn("base", (8, 8)).to(ctx.device, torch.float8_e4m3fn)
    stored = quantised.view(getattr(torch, storage))
    model = nn.ModuleDict({"adapter": training.model(ctx.device)})
    model.register_parameter("base", nn.Parameter(stored.clone(), requires_grad=False))

    deepspeed_setup.join()
    config = {"train_micro_batch_size_per_gpu": 4, "bf16": {"enabled": True}}
    optimizer = training.adam(model["adapter"].parameters())
    deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    assert_matches(model.get_parameter("base"), stored, name="frozen weight", exact=True)
