"""Pick up a shuffled data loader part-way through an epoch, as a resumed training loop does."""

from typing import Any

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, TensorDataset

from shardcase_fixtures import Context
from shardcase_fixtures.reference import assert_matches

SEEN = 2


def _loader(accelerator: Any) -> Any:
    return accelerator.prepare(DataLoader(TensorDataset(torch.arange(16)), 2, shuffle=True))


def run(ctx: Context, epoch: int = 1, set_again: bool = False) -> None:
    seedable = DataLoaderConfiguration(use_seedable_sampler=True)
    accelerator = Accelerator(cpu=ctx.device.type == "cpu", dataloader_config=seedable)
    uninterrupted = _loader(accelerator)
    epochs = [list(uninterrupted) for _ in range(epoch + 1)]

    loader = _loader(accelerator)
    loader.set_epoch(epoch)
    rest = accelerator.skip_first_batches(loader, SEEN)
    if set_again:
        rest.set_epoch(epoch)
    assert_matches(list(rest), epochs[epoch][SEEN:], name="remaining batches")
