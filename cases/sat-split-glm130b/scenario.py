"""Split a whole GLM130B over the ranks, as `from_pretrained` does for a new model_parallel_size."""

from argparse import Namespace
from typing import Any

import torch
from sat import mpu
from sat.model import BaseModel
from sat.model.official.glm130B_model import GLM130B
from sat.mpu.operation import mp_split_model_rank0, mp_split_model_receive

from shardcase_fixtures import Context, glm, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def _build(ctx: Context, args: Namespace, generic: bool, degree: int) -> Any:
    mpu.destroy_model_parallel()
    mpu.initialize_model_parallel(degree)
    args = Namespace(**vars(args) | {"model_parallel_size": degree})
    return (BaseModel if generic else GLM130B)(args).half().eval().to(ctx.device)


@torch.no_grad()
def _logits(ctx: Context, model: Any) -> Any:
    ids = weights.tokens(glm.TINY["vocab-size"], ctx.device)
    positions = torch.arange(ids.shape[1], device=ctx.device).expand_as(ids)
    model.transformer.parallel_output = True  # GLM130B leaves its logits sharded in any case
    return mpu.gather_from_model_parallel_region(model(ids, positions, None)[0])


def run(ctx: Context, generic: bool = False, mend_strides: bool = False) -> None:
    args = glm.arguments(ctx, glm.TINY)
    whole = weights.initialised(_build(ctx, args, generic, degree=1))
    reference = _logits(ctx, whole)
    for layer in whole.transformer.layers if mend_strides else ():
        layer.attention.query_key_value.stride, layer.mlp.dense_h_to_4h.stride = 1, 2

    model = _build(ctx, args, generic, degree=ctx.world_size)
    if ctx.rank == 0:
        mp_split_model_rank0(model, whole, use_node_group=False)
    else:
        mp_split_model_receive(model, use_node_group=False)

    local, full = (m.transformer.layers[0].attention.query_key_value.weight for m in (model, whole))
    assert_sharded(local.shape, full.shape, parts=ctx.world_size, name="QKV")
    assert_matches(_logits(ctx, model), reference, name="logits against mp=1")
