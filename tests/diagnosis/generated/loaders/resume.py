"""Saving and resuming a DeepSpeed engine."""

from pathlib import Path

import torch

from shardcase_fixtures import zero

from . import files


class _Model(torch.nn.Module):
    def __init__(self, parameters):
        super().__init__()
        self.weights = torch.nn.ParameterList(
            torch.nn.Parameter(torch.ones(size), requires_grad=not frozen)
            for size, _, frozen in parameters
        )

    def forward(self):
        return sum(weight.square().mean() for weight in self.weights)


def _engine(stage, bf16, parameters):
    model, groups = _Model(parameters), {}
    for weight, (_, group, frozen) in zip(model.weights, parameters, strict=True):
        if not frozen:
            groups.setdefault(group, []).append(weight)
    given = [{"params": weights} for _, weights in sorted(groups.items())]
    buckets = {"reduce_bucket_size": 10**6, "allgather_bucket_size": 10**6}
    return zero.engine(model, stage=stage, parameters=given, bf16=bf16, **buckets)


def _step(engine):
    engine.backward(engine())
    engine.step()


def save(ctx, **setup):
    engine = _engine(**setup)
    _step(engine)
    engine.save_checkpoint("checkpoint")


def load(ctx, damage=None, **setup):
    engine = _engine(**setup)
    if damage and ctx.rank == 0:
        files.damage(max(Path("checkpoint").rglob(damage[0])), damage[1])
    torch.distributed.barrier()

    def resume():
        engine.load_checkpoint("checkpoint")
        _step(engine)

    return resume
