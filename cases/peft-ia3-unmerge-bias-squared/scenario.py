"""Merge an IA3 adapter into a convolution and take it out again, as for an evaluation."""

import copy

import torch
from peft import IA3Config, get_peft_model
from torch import nn

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


@torch.no_grad()
def run(ctx: Context, bias: bool = True) -> None:
    base = weights.initialised(nn.Sequential(nn.Conv2d(4, 8, 3, bias=bias))).to(ctx.device)
    reference = copy.deepcopy(base.state_dict())
    model = get_peft_model(base, IA3Config(target_modules=["0"], feedforward_modules=[]))
    gains = base.get_parameter("0.ia3_l.default")
    gains.add_(weights.drawn("gains", [8]).view_as(gains).to(ctx.device))

    model.merge_adapter()
    model.unmerge_adapter()

    assert_matches(model.unload().state_dict(), reference, name="base weights")
