"""Train under ZeRO-3 with two parameter groups, convert to a universal checkpoint, and load it."""

from typing import Any

import torch
from deepspeed.utils import safe_get_full_optimizer_state

from shardcase_fixtures import Context, training, zero
from shardcase_fixtures.reference import assert_matches


def _engine(ctx: Context, groups: int = 2, **options: Any) -> Any:
    model = training.model(ctx.device)
    parts = [model[0], model[-1]] if groups == 2 else [model]
    parameters = [{"params": list(part.parameters())} for part in parts]
    engine = zero.engine(model, stage=3, parameters=parameters, **options)
    zero.assert_partitioned(ctx, engine)
    return engine


def _state(engine: Any) -> dict[str, Any]:
    return zero.weights(engine) | {
        f"{name}.{moment}": safe_get_full_optimizer_state(parameter, moment)
        for name, parameter in engine.module.named_parameters()
        for moment in ("exp_avg", "exp_avg_sq")
    }


def train(ctx: Context, **options: Any) -> None:
    engine = _engine(ctx, **options)
    zero.train(ctx, engine, range(3))
    engine.save_checkpoint("checkpoint")
    torch.save(_state(engine), f"saved-{ctx.rank}.pt")


def convert_and_load(ctx: Context, **options: Any) -> None:
    zero.to_universal(ctx, "checkpoint", "universal")
    engine = _engine(ctx, universal=True, **options)
    engine.load_checkpoint("universal")

    saved = torch.load(f"saved-{ctx.rank}.pt")
    assert_matches(_state(engine), saved, name="weights and moments", exact=True)
