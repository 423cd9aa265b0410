"""One GRPO step on a group in which one completion runs into the length limit."""

from shardcase_fixtures import Context, grpo
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, ended: bool = False) -> None:
    group = [grpo.completion(first, length=4) for first in (10, 20, 30)]
    group.append(grpo.completion(40, length=12, ended=ended))
    trainer = grpo.trained(ctx, group, mask_truncated_completions=True, max_completion_length=12)
    assert_matches(grpo.updates(ctx, trainer), grpo.reference_updates(ctx, group), name="updates")
