import torch.distributed as dist

from shardcase_fixtures import weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def run(ctx, reduce):
    x, whole = (weights.drawn(name, (4, 8)).to(ctx.device) for name in ("x", "weight"))
    mine = whole.chunk(ctx.world_size, dim=1)[ctx.rank]
    assert_sharded(mine.shape, whole.shape, parts=ctx.world_size, dim=1, name="weight")
    output = x.chunk(ctx.world_size, dim=1)[ctx.rank] @ mine.T
    if reduce:
        dist.all_reduce(output)
    assert_matches(output, x @ whole.T, name="output")
