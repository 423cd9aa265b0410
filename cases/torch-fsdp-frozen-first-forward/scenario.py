"""Evaluate a sharded model in mixed precision, and then train it. Both ranks get one batch."""

from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from shardcase_fixtures import Context, training, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def run(ctx: Context, freeze: bool = True) -> None:
    model: Any = training.model(ctx.device)
    plain = training.model(ctx.device).bfloat16()
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    fully_shard(model, mesh=init_device_mesh(ctx.device.type, (2,)), mp_policy=policy)
    first = model.first.weight
    assert_sharded(first.to_local().shape, first.shape, parts=2, name="first.weight")
    x = weights.drawn("x", (4, training.WIDTH)).to(ctx.device, torch.bfloat16)

    model.requires_grad_(not freeze)
    with torch.no_grad():
        model(x)
    model.reshard()
    model.requires_grad_(True)

    model(x).square().sum().backward()
    plain(x).square().sum().backward()
    reference = training.gradients(plain.float())
    assert_matches(training.gradients(model), reference, name="gradients", dtype=torch.bfloat16)
