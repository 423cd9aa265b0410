"""Save a model with tied embeddings through accelerate, and load it back."""

import copy

import torch
from accelerate import Accelerator

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, tied: bool = True, **save_options: bool) -> None:
    embedding, lm_head = torch.nn.Embedding(64, 32), torch.nn.Linear(32, 64, bias=False)
    if tied:
        lm_head.weight = embedding.weight
    accelerator = Accelerator(cpu=ctx.device.type == "cpu")
    model = accelerator.prepare(torch.nn.ModuleDict({"embedding": embedding, "lm_head": lm_head}))
    saved = copy.deepcopy(model.state_dict())
    accelerator.save_state("checkpoint", **save_options)

    weights.initialised(model)  # other values, which the load has to replace
    accelerator.load_state("checkpoint")
    assert_matches(model.state_dict(), saved, name="loaded weights", exact=True)
