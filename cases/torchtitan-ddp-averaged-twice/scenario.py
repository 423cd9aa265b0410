"""One step of torchtitan's trainer on two data-parallel ranks."""

from shardcase_fixtures import Context, titan


def run(ctx: Context, degree: str = "data_parallel_replicate_degree") -> None:
    options = [f"--parallelism.{degree}=2"]
    titan.compare_a_step(ctx, options, divides_the_batch=True)
