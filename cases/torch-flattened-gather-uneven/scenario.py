"""Shard a tensor's rows over both dimensions of a mesh, and gather them again."""

from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, rows: int = 5, flatten: bool = True, in_steps: bool = False) -> None:
    mesh = init_device_mesh(ctx.device.type, (2, 2), mesh_dim_names=("dp", "cp"))
    if flatten:
        mesh._flatten("dp_cp")  # as trainers do, to average their loss over both

    whole = weights.drawn("whole", (rows, 3)).to(ctx.device)
    sharded = distribute_tensor(whole, mesh, [Shard(0), Shard(0)])
    mine = whole.chunk(2)[ctx.rank // 2].chunk(2)[ctx.rank % 2]
    assert_matches(sharded.to_local(), mine, name="shard")

    if in_steps:
        sharded = sharded.redistribute(mesh, [Shard(0), Replicate()])
    assert_matches(sharded.full_tensor(), whole, name="gathered")
