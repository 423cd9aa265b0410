"""Each of two ranks has half of a sequence, and back-propagates its share of the mean loss."""

import deepspeed
import torch
from deepspeed.runtime.sequence_parallel import parallel_state_sp
from deepspeed.utils import safe_get_full_grad

from shardcase_fixtures import Context, deepspeed_setup, long_sequences, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded

LENGTH = 8


def run(ctx: Context, stage: int = 3) -> None:
    deepspeed_setup.join()
    parallel_state_sp.initialize_sequence_parallel(ctx.world_size)
    model, whole = (weights.initialised(torch.nn.Linear(4, 4)).to(ctx.device) for _ in range(2))
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": long_sequences.zero(stage),
        "optimizer": {"type": "Adam", "params": {"torch_adam": True}},
    }
    engine, *_ = deepspeed.initialize(model=model, config=config, mpu=parallel_state_sp)

    tokens = weights.drawn("tokens", (1, LENGTH, 4)).to(ctx.device)
    mine = tokens.chunk(ctx.world_size, dim=1)[ctx.rank]
    assert_sharded(mine.shape, tokens.shape, parts=2, dim=1, name="sequence")
    engine.backward(engine(mine).square().sum() / LENGTH)
    (whole(tokens).square().sum() / LENGTH).backward()
    assert_matches(safe_get_full_grad(model.weight), whole.weight.grad, name="gradients")
