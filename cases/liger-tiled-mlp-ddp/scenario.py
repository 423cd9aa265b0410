"""An MLP that takes a long sequence one tile at a time, on two data-parallel ranks."""

import torch
from liger_kernel.ops.tiled_mlp import apply_tiled_mlp
from torch import nn

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


class Model(nn.Module):
    def __init__(self, tiles: int = 0) -> None:
        super().__init__()
        self.tiles, self.first = tiles, nn.Linear(4, 4)
        self.mlp = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(x)
        if self.tiles:
            parameters = list(self.mlp.parameters())
            x = apply_tiled_mlp(lambda mlp, tile: mlp(tile), self.mlp, x, self.tiles, parameters)
        else:
            x = self.mlp(x)
        return x


def run(ctx: Context, tiles: int = 2) -> None:
    model, whole = (weights.initialised(each).to(ctx.device) for each in (Model(tiles), Model()))
    rows = weights.drawn("rows", (ctx.world_size, 8, 4)).to(ctx.device)
    replica = nn.parallel.DistributedDataParallel(model)
    replica(rows[ctx.rank, None]).square().mean().backward()
    whole(rows).square().mean().backward()
    found, expected = ([each.grad for each in own.parameters()] for own in (model, whole))
    assert_matches(found, expected, name="gradients")
