"""One step of bf16 ZeRO-1 over two micro-batches, against plain torch."""

from shardcase_fixtures import Context, zero


def run(ctx: Context, sums: str = "fp32") -> None:
    config = {
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": 1},
        "bf16": {"enabled": True},
        "data_types": {"grad_accum_dtype": sums},
    }
    zero.assert_step_matches(ctx, config)
