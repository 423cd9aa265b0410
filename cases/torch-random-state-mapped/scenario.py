"""Save the random state beside the weights, and resume with map_location set to the device."""

import torch

from shardcase_fixtures import Context, training
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, mapped: bool = True, move_back: bool = False) -> None:
    model = training.model(ctx.device)
    torch.save({"model": model.state_dict(), "random": torch.get_rng_state()}, "checkpoint.pt")
    unbroken = torch.randperm(32)

    checkpoint = torch.load("checkpoint.pt", map_location=ctx.device if mapped else None)
    model.load_state_dict(checkpoint["model"])
    torch.set_rng_state(checkpoint["random"].cpu() if move_back else checkpoint["random"])

    assert_matches(torch.randperm(32), unbroken, name="the order of the next epoch")
