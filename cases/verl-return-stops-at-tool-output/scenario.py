"""The returns of an episode of four generated tokens, the last of which is rewarded."""

from collections.abc import Sequence

import torch
from verl.trainer.config import AlgoConfig
from verl.trainer.ppo.core_algos import get_adv_estimator_fn

from shardcase_fixtures import Context
from shardcase_fixtures.reference import assert_matches

GAMMA = 0.9


def run(ctx: Context, mask: Sequence[int] = (1, 1, 0, 0, 1, 1)) -> None:
    response_mask = torch.tensor([mask], dtype=torch.float32, device=ctx.device)
    generated = response_mask[0].nonzero().flatten()
    rewards = torch.zeros_like(response_mask)
    rewards[0, generated[-1]] = 1.0

    estimator = get_adv_estimator_fn("reinforce_plus_plus")
    _, returns = estimator(rewards, response_mask, config=AlgoConfig(gamma=GAMMA))

    steps_left = torch.arange(len(generated), device=ctx.device).flip(0)
    assert_matches(returns[0, generated], GAMMA**steps_left, name="returns")
