"""Resume a model with a frozen layer from a universal checkpoint."""

from pathlib import Path
from typing import Any

import torch

from shardcase_fixtures import Context, training, zero


def _engine(model: torch.nn.Module, universal: bool = False) -> Any:
    model.get_submodule("first").requires_grad_(False)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return zero.engine(model, stage=2, parameters=trainable, universal=universal)


def train(ctx: Context) -> None:
    zero.train_uninterrupted(ctx, _engine(training.model(ctx.device)))


def resume(ctx: Context, universal: bool = True, load_module: bool = False) -> None:
    if universal:
        zero.to_universal(ctx, "checkpoint", "universal")
    model = training.model(ctx.device)
    for parameter in model.parameters():  # as a fresh process would build it, before any load
        torch.nn.init.normal_(parameter)
    engine = _engine(model, universal)
    engine.load_checkpoint("universal" if universal else "checkpoint")
    if load_module:
        (file,) = Path("universal").glob("*/mp_rank_00_model_states.pt")
        model.load_state_dict(torch.load(file)["module"])

    zero.assert_partitioned(ctx, engine)
    zero.assert_resumed(ctx, engine)
