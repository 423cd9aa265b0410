"""Quantise a bfloat16 layer to int8, and read its weight back."""

import torch
from torchao.quantization import Int8WeightOnlyConfig, quantize_

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, deviation: float = 0.02, version: int = 2) -> None:
    weight = torch.randn(16, 64, generator=weights.generator("weight")) * deviation
    weight = weight.to(ctx.device, torch.bfloat16)
    layer = torch.nn.Linear(64, 16, bias=False)
    layer.weight = torch.nn.Parameter(weight.clone())
    quantize_(layer, Int8WeightOnlyConfig(version=version))
    # Half a step of int8 is 1/256 of a row's largest value, which bfloat16's tolerance allows.
    assert_matches(layer.weight.dequantize().to(weight.dtype), weight, name="weight")
