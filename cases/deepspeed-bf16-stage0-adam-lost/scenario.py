"""Resume a bf16 DeepSpeed run that does not use ZeRO."""

from typing import Any

import torch

from shardcase_fixtures import Context, training, zero
from shardcase_fixtures.reference import assert_matches


def _step_count(engine: Any) -> int:
    return max(int(state["step"]) for state in engine.basic_optimizer.state.values())


def train(ctx: Context, stage: int = 0) -> None:
    engine = zero.engine(training.model(ctx.device), stage=stage, bf16=True)
    zero.train(ctx, engine, range(3))
    engine.save_checkpoint("checkpoint")
    zero.train(ctx, engine, range(3, 6))
    torch.save((_step_count(engine), zero.weights(engine)), "uninterrupted.pt")


def resume(ctx: Context, stage: int = 0) -> None:
    engine = zero.engine(training.model(ctx.device), stage=stage, bf16=True)
    engine.load_checkpoint("checkpoint")
    zero.train(ctx, engine, range(3, 6))

    steps, weights = torch.load("uninterrupted.pt")
    assert_matches(_step_count(engine), steps, name="Adam's step count")
    assert_matches(zero.weights(engine), weights, name="weights", exact=True)
