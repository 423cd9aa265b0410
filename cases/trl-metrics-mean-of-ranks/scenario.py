"""One GRPO step on two ranks, and the entropy that it logs."""

from collections.abc import Sequence

import torch

from shardcase_fixtures import Context, grpo, hf
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, lengths: Sequence[int] = (2, 2, 12, 12)) -> None:
    group = [grpo.completion(10 * (n + 1), length) for n, length in enumerate(lengths)]
    logged = grpo.trained(ctx, group).state.log_history[0]["entropy"]

    model = hf.llama().to(ctx.device)
    tokens = torch.cat([grpo.log_probabilities(model, ids) for ids in group])
    entropy = -(tokens.exp() * tokens).sum(-1).mean()
    assert_matches(logged, entropy.item(), name="entropy", dtype=torch.float32)
