"""Gather one object from each rank of a node."""

import torch
import torch.distributed as dist

from shardcase_fixtures import Context
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, backend: str = "nccl", set_device: bool = False) -> None:
    if ctx.device.type == "cuda" and not set_device:
        torch.cuda.set_device(0)  # where a process begins; the harness has chosen for this one
    group = dist.new_group(backend=backend)

    words = ["hello", "world"]
    gathered = [None for _ in words]
    dist.all_gather_object(gathered, words[ctx.rank], group)

    assert_matches(gathered, words, name="the objects")
