"""Save a bf16 DeepSpeed engine that does not use ZeRO, and load the checkpoint into a new one."""

import torch

from shardcase_fixtures import Context, training, zero
from shardcase_fixtures.reference import assert_differs, assert_matches


def save(ctx: Context, stage: int = 0) -> None:
    engine = zero.engine(training.model(ctx.device), stage=stage, bf16=True)
    zero.train(ctx, engine, range(3))
    engine.save_checkpoint("checkpoint")
    torch.save(zero.weights(engine), "saved.pt")


def load(ctx: Context, stage: int = 0, optimizer_states: bool = False) -> None:
    engine = zero.engine(training.model(ctx.device), stage=stage, bf16=True)
    saved = torch.load("saved.pt")
    assert_differs(zero.weights(engine), saved, name="weights before the load")

    engine.load_checkpoint("checkpoint", load_optimizer_states=optimizer_states)
    assert_matches(zero.weights(engine), saved, name="loaded weights", exact=True)
