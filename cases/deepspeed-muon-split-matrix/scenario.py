"""One Muon step under ZeRO-1, against DeepSpeed's own Muon function on the whole gradients."""

import deepspeed
import torch
from deepspeed.runtime.zero.muon.original_muon import muon_update
from torch import nn

from shardcase_fixtures import Context, deepspeed_setup, training, weights, zero
from shardcase_fixtures.reference import assert_matches


def _model(ctx: Context, layers: int) -> nn.Module:
    each = (nn.Linear(training.WIDTH, training.WIDTH, bias=False) for _ in range(layers))
    return weights.initialised(nn.Sequential(*each)).to(ctx.device)


def run(ctx: Context, layers: int = 3, reduce_scatter: bool = True) -> None:
    deepspeed_setup.join()
    model, plain = _model(ctx, layers), _model(ctx, layers)
    buckets = {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0.0,
        "optimizer": {"type": "muon", "params": {"lr": 1.0}},
        "zero_optimization": {"stage": 1, "reduce_scatter": reduce_scatter, **buckets},
    }
    engine = deepspeed.initialize(
        model=model, model_parameters=list(model.parameters()), config=config
    )[0]
    zero.assert_partitioned(ctx, engine)
    zero.train(ctx, engine, range(1))

    for rank in range(ctx.world_size):
        (training.loss(plain, 0, rank) / ctx.world_size).backward()
    updates, reference = {}, {}
    for name, before in plain.named_parameters():
        updates[name] = before - model.get_parameter(name)
        reference[name] = muon_update(before.grad, torch.zeros_like(before)).float()
    # Muon orthogonalises in half precision.
    assert_matches(updates, reference, name="updates", dtype=torch.bfloat16)
