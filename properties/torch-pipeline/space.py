"""A model cut into stages, the schedule that runs them, and what the training loop asks of it."""

from typing import Annotated, Any, Literal, get_args

from hypothesis import strategies as st
from pydantic import Field, model_validator

from shardcase.explore.schema import Configuration, Phase
from shardcase.explore.sizes import yes

Schedule = Literal[
    "GPipe",
    "1F1B",
    "Interleaved1F1B",
    "LoopedBFS",
    "InterleavedZeroBubble",
    "ZBVZeroBubble",
    "DualPipeV",
]
_ONE_STAGE = ("GPipe", "1F1B")
_V_SHAPED = ("ZBVZeroBubble", "DualPipeV")
_TRACED = ("split_spec", "pipe_split")


class Config(Configuration):
    schedule: Schedule = "GPipe"
    ranks: int = Field(default=2, ge=2, le=4)
    stages_per_rank: int = Field(default=1, ge=1, le=3)
    blocks: tuple[Annotated[int, Field(ge=1, le=3)], ...] = ()
    """In each of the first stages. The others have one."""
    microbatches: int = Field(default=1, ge=1, le=12)
    front_end: Literal["inferred", "shapes", "split_spec", "pipe_split"] = "inferred"
    data_parallel: Literal["none", "ddp", "fsdp"] = "none"
    """Over two replicas."""
    tied: Literal["no", "in-stage", "ends"] = "no"
    """Each stage runs its first block twice, or the head has the embedding's weight."""
    loop: Literal["one-step", "two-steps", "accumulate", "inference"] = "one-step"
    evaluate: Literal["never", "first", "after-a-step"] = "never"
    scale_grads: bool = True
    frozen: bool = False
    """Whether the first stage is."""
    skip: bool = False
    """Whether the embedding's output also goes to the head."""
    buffers: bool = False
    keywords: bool = False
    """A mask for the stages, and an argument for the loss."""
    sequence_first: bool = False
    defer_pp_recv: bool = False

    @property
    def stages(self) -> int:
        return self.ranks * self.stages_per_rank

    @model_validator(mode="after")
    def _can_be_written_down(self) -> "Config":
        if self.schedule in _ONE_STAGE and (self.stages_per_rank > 1 or self.defer_pp_recv):
            raise ValueError(f"{self.schedule} takes one stage for each rank, and no defer_pp_recv")
        if self.schedule == "LoopedBFS" and self.sequence_first:
            raise ValueError("LoopedBFS takes no args_chunk_spec, which sequence_first needs")
        if self.data_parallel != "none" and self.ranks > 2:
            raise ValueError(f"2 replicas of {self.ranks} ranks are more than 4 ranks")
        if len(self.blocks) > self.stages:
            raise ValueError(f"blocks names {len(self.blocks)} of {self.stages} stages")
        if self.loop == "inference" and self.evaluate != "never":
            raise ValueError("a schedule for inference has no loss to evaluate")
        return self


@st.composite
def configurations(draw: st.DrawFn) -> Config:
    def one_of(*choices: Any) -> Any:
        return draw(st.sampled_from(choices))

    def mostly(usual: Any, *others: Any) -> Any:
        """A known finding ends its example, so most examples have few of the rarer features."""
        return one_of(*[usual] * 3 * len(others), *others)

    schedule = one_of(*get_args(Schedule))
    data_parallel = one_of("none", "none", "ddp", "fsdp")
    ranks = draw(st.integers(2, 4)) if data_parallel == "none" else 2
    if schedule in _ONE_STAGE:
        stages_per_rank = 1
    elif schedule in _V_SHAPED:
        stages_per_rank = one_of(*[2] * 9, 1)
    else:
        stages_per_rank = one_of(2, 2, 1, 3)
    stages = ranks * stages_per_rank
    loop = one_of("one-step", *["two-steps"] * 3, "accumulate", "inference")
    return Config(
        schedule=schedule,
        ranks=ranks,
        stages_per_rank=stages_per_rank,
        blocks=tuple(draw(st.lists(st.integers(1, 3), max_size=stages))),
        microbatches=draw(st.integers(1, 9) | st.integers(min(stages, 9), 9)),
        front_end=one_of(*["inferred"] * 4, *["shapes"] * 2, *_TRACED),
        data_parallel=data_parallel,
        tied=one_of("no", "no", "in-stage", "ends"),
        loop=loop,
        evaluate="never" if loop == "inference" else mostly("never", "first", "after-a-step"),
        scale_grads=mostly(True, False),
        frozen=mostly(False, True),
        skip=mostly(False, True),
        buffers=mostly(False, True),
        keywords=mostly(False, True),
        sequence_first=schedule != "LoopedBFS" and mostly(False, True),
        defer_pp_recv=schedule not in _ONE_STAGE and mostly(False, True),
    )


def invalid(config: Config) -> str | None:
    if config.schedule in _V_SHAPED and config.stages_per_rank != 2:
        return "a V takes two stages for each rank"
    if config.schedule in ("1F1B", "DualPipeV") and config.microbatches < config.stages:
        return "there are fewer micro-batches than stages"
    rounds = max(1, config.microbatches // config.ranks)
    if config.schedule.startswith("Interleaved") and config.microbatches % rounds:
        return "the rounds do not divide the micro-batches"
    far = config.front_end in _TRACED and config.skip and config.stages > 2
    if far and config.schedule not in _ONE_STAGE:
        return "a tensor jumps over a stage"
    return None


def labels(config: Config) -> dict[str, str]:
    blocks = {*config.blocks, *[1] * (config.stages - len(config.blocks))}
    spare = config.microbatches - config.stages
    named = ("schedule", "ranks", "stages_per_rank", "front_end", "data_parallel", "tied", "loop")
    flags = ("frozen", "skip", "buffers", "keywords", "sequence_first", "defer_pp_recv")
    return {
        **{name: str(getattr(config, name)) for name in (*named, "evaluate")},
        **{name: yes(getattr(config, name)) for name in (*flags, "scale_grads")},
        "forward_only": yes(config.loop == "inference" or config.evaluate != "never"),
        "stages": "even" if len(blocks) == 1 else "uneven",
        "microbatches": "fewer" if spare < 0 else "more" if spare else "as-many",
    }


def phases(config: Config) -> list[Phase]:
    replicas = 1 if config.data_parallel == "none" else 2
    return [Phase(function="run", world_size=config.ranks * replicas)]
