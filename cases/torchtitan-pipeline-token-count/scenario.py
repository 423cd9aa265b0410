"""One step of torchtitan's trainer on two ranks, as two stages or as FSDP."""

from shardcase_fixtures import Context, titan


def run(ctx: Context, degree: str = "pipeline_parallel_degree") -> None:
    options = [f"--parallelism.{degree}=2"]
    titan.compare_a_step(ctx, options, divides_the_batch=degree.startswith("data"))
