"""One accumulated step of ZeRO-2 with its optimizer on the CPU, against plain torch."""

from shardcase_fixtures import Context, zero


def run(ctx: Context, accumulation: int = 4, offload: str = "cpu") -> None:
    config = {
        "gradient_accumulation_steps": accumulation,
        "zero_optimization": {"stage": 2, "offload_optimizer": {"device": offload}},
        "zero_force_ds_cpu_optimizer": False,
    }
    zero.assert_step_matches(ctx, config)
