"""Resume a run, and move the model to its device before or after loading the checkpoint."""

import torch

from shardcase_fixtures import Context, training
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, move_first: bool = False) -> None:
    unbroken = training.model(ctx.device)
    optimizer = training.adam(unbroken.parameters())
    training.train(unbroken, optimizer, range(2))
    torch.save({"model": unbroken.state_dict(), "optimizer": optimizer.state_dict()}, "step-2.pt")
    training.train(unbroken, optimizer, range(2, 4))

    resumed = training.model(ctx.device if move_first else torch.device("cpu"))
    optimizer = training.adam(resumed.parameters())
    checkpoint = torch.load("step-2.pt")
    resumed.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    resumed.to(ctx.device)
    training.train(resumed, optimizer, range(2, 4))

    assert_matches(resumed.state_dict(), unbroken.state_dict(), name="weights", exact=True)
