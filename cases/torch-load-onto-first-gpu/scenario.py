"""Rank 0 saves a model, and both ranks of the node load it."""

import torch
import torch.distributed as dist

from shardcase_fixtures import Context, training
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, from_cpu: bool = False, mapped: bool = False) -> None:
    saved = training.model(torch.device("cpu") if from_cpu else ctx.device)
    if ctx.rank == 0:
        torch.save(saved.state_dict(), "model.pt")
    dist.barrier()

    neighbour = 1 - ctx.local_rank
    before = torch.cuda.max_memory_allocated(neighbour)
    loaded = training.model(ctx.device).apply(_forget)
    loaded.load_state_dict(torch.load("model.pt", map_location=ctx.device if mapped else None))

    assert_matches(loaded.state_dict(), saved.state_dict(), name="weights", exact=True)
    after = torch.cuda.max_memory_allocated(neighbour)
    assert_matches(after, before, name="bytes taken on another rank's GPU")


def _forget(module: torch.nn.Module) -> None:
    for parameter in module.parameters(recurse=False):
        torch.nn.init.zeros_(parameter)
