"""Quantise every layer but a router, which has to keep its precision."""

from torch import nn
from torchao.quantization import FqnToConfig, Int8WeightOnlyConfig, quantize_

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_differs, assert_matches


def run(ctx: Context, excluded: str = "re:.*router") -> None:
    model = nn.ModuleDict({"router": nn.Linear(32, 4), "expert": nn.Linear(32, 32)})
    weights.initialised(model).to(ctx.device)
    x = weights.drawn("x", (8, 32)).to(ctx.device)
    scores, output = model["router"](x), model["expert"](x)

    default = Int8WeightOnlyConfig(set_inductor_config=False)
    quantize_(model, FqnToConfig({excluded: None, "_default": default}), filter_fn=None)
    assert_differs(model["expert"](x), output, name="expert's output")
    assert_matches(model["router"](x), scores, name="router's scores")
