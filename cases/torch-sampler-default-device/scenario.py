"""One epoch over a DistributedSampler, with the rank's device as torch's default."""

import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from shardcase_fixtures import Context
from shardcase_fixtures.reference import assert_matches, assert_sharded
from shardcase_fixtures.rows import times_seen

ROWS = 16


def run(ctx: Context, shuffle: bool = True, draw_on_cpu: bool = False) -> None:
    torch.set_default_device(ctx.device)
    dataset = TensorDataset(torch.arange(ROWS))
    sampler = DistributedSampler[int](dataset, shuffle=shuffle)
    if draw_on_cpu:
        with torch.device("cpu"):
            loader = DataLoader(dataset, 4, sampler=list(sampler))
    else:
        loader = DataLoader(dataset, 4, sampler=sampler)
    rows = [row for (batch,) in loader for row in batch.tolist()]

    assert_sharded([len(rows)], [ROWS], parts=ctx.world_size, name="rows")
    reference = dataset.tensors[0].bincount()
    assert_matches(times_seen(ctx, rows, ROWS), reference, name="times each row was read")
