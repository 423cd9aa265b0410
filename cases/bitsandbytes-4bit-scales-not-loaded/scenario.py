"""Load the state dict of one 4-bit layer into another."""

import torch
from bitsandbytes.nn import Linear4bit, Params4bit

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def _quantised(weight: torch.Tensor, device: torch.device) -> Linear4bit:
    layer = Linear4bit(64, 8, bias=False, compute_dtype=torch.float32, quant_type="nf4")
    layer.load_state_dict({"weight": weight})
    return layer.to(device)


def run(
    ctx: Context, strict: bool = False, same_scales: bool = False, prequantized: bool = False
) -> None:
    trained = weights.drawn("trained", (8, 64))
    initial = -trained if same_scales else weights.drawn("initial", (8, 64))
    saved, loaded = _quantised(trained, ctx.device), _quantised(initial, ctx.device)

    state = saved.state_dict()
    if prequantized:
        codes = state.pop("weight")
        loaded.weight = Params4bit.from_prequantized(codes, state, device=ctx.device, module=loaded)
    else:
        loaded.load_state_dict(state, strict=strict)

    x = weights.drawn("x", (4, 64)).to(ctx.device)
    assert_matches(loaded(x), saved(x), name="output")
