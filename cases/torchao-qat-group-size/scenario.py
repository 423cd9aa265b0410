"""Prepare a layer for int4 training, and compare it with int4 rounding in plain torch."""

import torch
from torchao.quantization import Int4WeightOnlyConfig, quantize_
from torchao.quantization.qat import QATConfig
from torchao.quantization.qat.fake_quantize_config import Int4WeightFakeQuantizeConfig

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def _rounded(weight: torch.Tensor, group_size: int) -> torch.Tensor:
    """To 16 even levels between each group's least and greatest value."""
    groups = weight.reshape(-1, group_size)
    least, greatest = groups.aminmax(dim=1, keepdim=True)
    step = (greatest - least) / 15
    return (((groups - least) / step).round() * step + least).reshape(weight.shape)


def run(ctx: Context, group_size: int = 32, derived: bool = True) -> None:
    layer = torch.nn.Linear(256, 8, bias=False)
    model = weights.initialised(torch.nn.Sequential(layer)).to(ctx.device)
    x = weights.drawn("x", (4, 256)).to(ctx.device)
    reference = x @ _rounded(layer.weight.detach(), group_size).T

    if derived:
        config = QATConfig(Int4WeightOnlyConfig(group_size=group_size), step="prepare")
    else:
        quantiser = Int4WeightFakeQuantizeConfig(group_size, activation_dtype=torch.bfloat16)
        config = QATConfig(weight_config=quantiser, step="prepare")
    quantize_(model, config)
    assert_matches(model(x), reference, name="output")
