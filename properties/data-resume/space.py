"""A way of dealing rows out to ranks and workers, and the places at which the job is stopped."""

from typing import Annotated, Any, Literal, get_args

from hypothesis import strategies as st
from pydantic import Field, model_validator

from shardcase.explore.schema import Configuration, Phase
from shardcase.explore.sizes import Ranks, Size, yes

Way = Literal[
    "torch",
    "stateful-loader",
    "stateful-sampler",
    "nodes",
    "table",
    "stream",
    "stream-iter",
    "stream-loader",
    "accelerate",
    "accelerate-stream",
]
Step = Literal[
    "none", "map", "batched-map", "filter", "format", "skip", "concatenate", "interleave"
]
Strategy = Literal["auto", "shards", "examples"]
Resume = Literal["state_dict", "skip_first_batches", "save_state"]
Stop = tuple[Annotated[int, Field(ge=0, le=2)], Annotated[int, Field(ge=0)]]
"""An epoch, and how many of its batches have been read. With 0, the epoch before has just ended."""


class Config(Configuration):
    way: Way = "torch"
    ranks: Ranks = 1
    rows: Size = 24
    batch: Size = 1
    """Rows on each rank."""
    workers: Annotated[int, Field(ge=0, le=2)] = 0
    persistent: bool = False
    shuffle: bool = False
    drop_last: bool = False
    stops: tuple[Stop, ...] = Field(default=(), max_length=2)
    # For streams.
    shards: Size = 1
    source: Literal["arrow", "generator"] = "arrow"
    step: Step = "none"
    strategy: Strategy = "auto"
    # For Accelerate.
    resume: Resume = "state_dict"
    dispatch: bool = False
    split_batches: bool = False
    even_batches: bool = True
    seedable: bool = True

    @property
    def is_stream(self) -> bool:
        return "stream" in self.way

    @property
    def is_prepared(self) -> bool:
        return "accelerate" in self.way

    @property
    def all_shards(self) -> int:
        """A concatenated stream has those of both its sources."""
        return 2 * self.shards if self.step == "concatenate" else self.shards

    @property
    def fewest_batches(self) -> int:
        """No rank has fewer in an epoch."""
        share = self.rows // self.ranks
        if not self.is_stream:
            return share // self.batch
        by_shards = self.rows // self.shards * (self.shards // self.ranks) or share
        return (min(share, by_shards) - 4) // self.batch - self.workers

    @model_validator(mode="after")
    def _can_be_run(self) -> "Config":
        if self.rows < max(self.shards, self.ranks if self.way == "table" else 1):
            raise ValueError(f"{self.rows} rows leave a shard empty")
        if (0, 0) in self.stops or list(self.stops) != sorted(set(self.stops)):
            raise ValueError("stops must be in order, and after the first batch")
        # The libraries disagree on which epoch follows a stop on an epoch's very last batch.
        if any(batches and batches >= self.fewest_batches for _, batches in self.stops):
            raise ValueError(f"a stop must come before batch {self.fewest_batches}")
        return self


@st.composite
def configurations(draw: st.DrawFn) -> Config:
    def one_of(choices: Any) -> Any:
        return draw(st.sampled_from(get_args(choices)))

    # Those with the most options are drawn most often.
    way = draw(st.sampled_from([*get_args(Way), "stream-loader", *get_args(Way)[-2:] * 2]))
    ranks = draw(st.integers(1, 4))
    rows = draw(st.integers(24, 96) | st.integers(ranks if way == "table" else 1, 96))
    fields: dict[str, Any] = {"way": way, "ranks": ranks, "rows": rows}
    fields["batch"] = draw(st.integers(1, 3))
    fields |= {"shuffle": draw(st.booleans()), "drop_last": draw(st.booleans())}
    if way not in ("stream", "stream-iter"):
        fields["workers"] = draw(st.sampled_from([0, 0, 1, 2]))
        fields["persistent"] = bool(fields["workers"]) and way != "nodes" and draw(st.booleans())
    if "stream" in way:
        fields["shards"] = draw(st.integers(1, min(rows, 6)))
        fields["source"] = draw(st.sampled_from(["arrow", "generator"]))
        fields["step"] = one_of(Step)
        fields["strategy"] = "auto" if "accelerate" in way else one_of(Strategy)
    if "accelerate" in way:
        fields["resume"] = one_of(Resume)
        fields |= {name: draw(st.booleans()) for name in ("dispatch", "split_batches")}
        if way == "accelerate":
            fields["even_batches"] = fields["dispatch"] or not draw(st.booleans())
            # Skipping is promised to find the same rows only with the seedable sampler.
            if fields["shuffle"] and fields["resume"] != "skip_first_batches":
                fields["seedable"] = not draw(st.booleans())
    batches = st.integers(0, max(Config(**fields).fewest_batches - 1, 0))
    stops = [draw(st.tuples(st.integers(0, 2), batches)) for _ in range(draw(st.integers(1, 2)))]
    return Config(**fields, stops=tuple(sorted(set(stops) - {(0, 0)})))


def invalid(config: Config) -> str | None:
    too_few = config.is_stream and config.strategy == "shards" and config.all_shards < config.ranks
    return "there are fewer shards than ranks" if too_few else None


def _dealt(config: Config) -> str:
    """What the library hands to each rank in turn."""
    if config.is_prepared and config.dispatch:
        return "dispatched"
    if not config.is_stream:
        return "indices"
    if config.is_prepared:
        by_shards = config.all_shards >= config.ranks and not config.split_batches
    else:
        divides = config.all_shards % config.ranks == 0
        by_shards = config.strategy == "shards" or (config.strategy == "auto" and divides)
    return "shards" if by_shards else "examples"


def labels(config: Config) -> dict[str, str]:
    stream, prepared, stops = config.is_stream, config.is_prepared, config.stops
    places = {"inside" if batches else "between" for _, batches in stops}
    return {
        "way": config.way,
        "several_ranks": yes(config.ranks > 1),
        "dealt": _dealt(config),
        "divides": yes(config.rows % (config.ranks * config.batch) == 0),
        "workers": str(config.workers),
        "persistent": yes(config.persistent),
        "shuffle": "no" if not config.shuffle else "seeded" if config.seedable else "generator",
        "drop_last": yes(config.drop_last),
        "resumes": str(len(stops)),
        "stopped": "both" if len(places) > 1 else places.pop() if places else "never",
        "stopped_in_first_epoch": yes(any(epoch == 0 for epoch, _ in stops)),
        "source": config.source if stream else "indexed",
        "step": config.step if stream else "none",
        "position": "snapshot" if stream or config.workers else "counter",
        "resume": config.resume if prepared else "own",
        "split_batches": yes(prepared and config.split_batches),
        "even_batches": yes(prepared and config.even_batches),
    }


def phases(config: Config) -> list[Phase]:
    functions = ["uninterrupted", *["leg"] * len(config.stops), "last_leg"]
    return [Phase(function=name, world_size=config.ranks) for name in functions]
