"""Quantise an output head whose vocabulary is padded with rows of zeros."""

import torch
from torchao.quantization import Float8WeightOnlyConfig, PerRow, PerTensor, quantize_

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def _exact_in_float8(rows: int) -> torch.Tensor:
    """Multiples of 1/8 up to 7/8 in each row, which float8 holds with no rounding."""
    eighths = torch.randint(-7, 8, (rows, 32), generator=weights.generator("head"))
    eighths[:, 0] = 7
    return eighths / 8


def run(ctx: Context, padding: int = 2, per_row: bool = True) -> None:
    weight = torch.cat([_exact_in_float8(16 - padding), torch.zeros(padding, 32)]).to(ctx.device)
    x = weights.drawn("x", (4, 32)).to(ctx.device)
    head = torch.nn.Linear(32, 16, bias=False)
    head.weight = torch.nn.Parameter(weight.clone())

    granularity = PerRow() if per_row else PerTensor()
    quantize_(head, Float8WeightOnlyConfig(granularity=granularity, set_inductor_config=False))
    assert_matches(head(x).softmax(-1), (x @ weight.T).softmax(-1), name="probabilities")
