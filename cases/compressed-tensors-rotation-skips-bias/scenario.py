"""Fold a Hadamard rotation into a value projection, and its inverse into the output projection."""

from collections import OrderedDict

from compressed_tensors.transform import (
    TransformArgs,
    TransformConfig,
    TransformScheme,
    apply_transform_config,
)
from torch import nn

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_differs, assert_matches


def run(ctx: Context, bias: bool = True) -> None:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        v_proj=nn.Linear(16, 16, bias=bias), o_proj=nn.Linear(16, 16, bias=bias)
    )
    model = weights.initialised(nn.Sequential(layers)).to(ctx.device)
    x = weights.drawn("x", (4, 16)).to(ctx.device)
    values, output = model[0](x), model(x)

    rotate = TransformArgs(targets=["v_proj"], location="weight_output")
    undo = TransformArgs(targets=["o_proj"], location="weight_input", inverse=True)
    scheme = TransformScheme(type="hadamard", apply=[rotate, undo])
    apply_transform_config(model, TransformConfig(config_groups={"R2": scheme}))

    assert_differs(model[0](x), values, name="rotated values")
    assert_matches(model(x), output, name="output")
