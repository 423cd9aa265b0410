"""Load a tuned adapter into a model whose base layer is frozen in int8."""

from collections import OrderedDict

import torch
from optimum.quanto import freeze, qint8, quantize
from torch import nn

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def _model(device: torch.device) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        base=nn.Linear(32, 32), adapter=nn.Linear(32, 32, bias=False)
    )
    model = weights.initialised(nn.Sequential(layers)).to(device)
    quantize(model, weights=qint8, exclude="adapter")
    freeze(model)
    return model


@torch.no_grad()
def run(ctx: Context, adapter_alone: bool = True) -> None:
    tuned, loaded = _model(ctx.device), _model(ctx.device)
    tuned.get_parameter("adapter.weight").copy_(weights.drawn("tuned", (32, 32)))

    state = tuned.state_dict()
    if adapter_alone:
        state = {"adapter.weight": state["adapter.weight"]}
    loaded.load_state_dict(state, strict=False)

    x = weights.drawn("x", (4, 32)).to(ctx.device)
    assert_matches(loaded(x), tuned(x), name="output")
