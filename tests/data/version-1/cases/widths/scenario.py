import torch

from shardcase_fixtures.reference import assert_matches


def run(ctx, width):
    saved, loaded = torch.nn.Linear(width, 2), torch.nn.Linear(2, 2)
    loaded.load_state_dict(saved.state_dict())
    assert_matches(loaded.state_dict(), saved.state_dict(), name="weights")
