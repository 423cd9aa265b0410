"""One GRPO step over two accumulated batches, which are generated together or one by one."""

from shardcase_fixtures import Context, grpo
from shardcase_fixtures.reference import assert_matches

GROUP = [grpo.completion(first, length=4) for first in (10, 20, 30, 40)]


def run(ctx: Context, steps_per_generation: int = 1) -> None:
    trainer = grpo.trained(
        ctx, GROUP, gradient_accumulation_steps=2, steps_per_generation=steps_per_generation
    )
    assert_matches(grpo.updates(ctx, trainer), grpo.reference_updates(ctx, GROUP), name="updates")
