"""ZeRO runs, resumed directly or through a universal checkpoint, perhaps with other parameters."""

import math
from typing import Annotated, Literal, get_args

from hypothesis import strategies as st
from packaging.version import Version
from pydantic import Field, model_validator

from shardcase.explore.schema import Configuration, Phase
from shardcase.explore.sizes import Ranks, Size, yes
from shardcase.strategies import zero_setups

Change = Literal["none", "grown", "shrunk", "swapped", "replaced", "reordered"]
Restore = Literal["everything", "no_optimizer", "module_only"]
Export = Literal[
    "no",
    "state_dict",  # get_fp32_state_dict_from_zero_checkpoint
    "lazy",  # the same with lazy_mode
    "into_model",  # load_state_dict_from_zero_checkpoint
    "files",  # convert_zero_checkpoint_to_fp32_state_dict, in shards
    "16bit",  # save_16bit_model
]
Option = Literal[
    "none",
    "round_robin_gradients",
    "parameter_alignment",
    "loose_gradients",  # contiguous_gradients and reduce_scatter are off
    "sub_groups",  # a sub_group_size that cuts each group up
    "nothing_persistent",  # by default, stage 3 keeps parameters as small as these whole
    "hpz",  # zero_hpz_partition_size, as the number of ranks
]
_OPTIONS: dict[int, list[Option]] = {
    0: [],
    1: ["round_robin_gradients", "parameter_alignment", "loose_gradients"],
    2: ["round_robin_gradients", "parameter_alignment", "loose_gradients"],
    3: ["loose_gradients", "sub_groups", "nothing_persistent", "hpz"],
}

# From here on, a check that is meant for alignment stops a group whose count of parameters differs.
_COUNTS_PARAMETERS = Version("0.19.7")


class Config(Configuration):
    stage: Literal[0, 1, 2, 3] = 0
    dtype: Literal["float32", "bfloat16"] = "float32"
    save_ranks: Ranks = 1
    resume_ranks: Ranks = 1
    universal: bool = False
    groups: tuple[Annotated[tuple[Size, ...], Field(min_length=1)], ...] = Field(
        default=((1,),), min_length=1, max_length=3
    )
    """The sizes of the trainable parameters in each of the optimizer's groups."""
    frozen: tuple[Size, ...] = ()
    own_rates: bool = False
    """Whether each group has a learning rate of its own."""
    adapter_only: bool = False
    """Whether frozen parameters are left out of the checkpoint, as they are for LoRA."""
    relinked: bool = True
    """Whether the scenario works round a fault in reading the moments, to see past it."""
    change: Change = "none"
    """What happens on resume to a parameter of `extra` elements in the first group: it joins,
    leaves, gives way to one of the same size or to a larger one, or moves to the front."""
    extra: Annotated[int, Field(ge=0, le=4096)] = 0
    restore: Restore = "everything"
    """What load_checkpoint is asked for. After a warm start, the reference is a fresh Adam."""
    export: Export = "no"
    """How the whole weights are also taken out of the run."""
    elastic: bool = False
    offload: bool = False
    """Whether the optimizer is kept on the CPU."""
    scheduler: bool = False
    shared: bool = False
    """Whether the model has a buffer, and a second name for its first parameter."""
    option: Option = "none"
    """One more of ZeRO's settings, in both runs."""

    @model_validator(mode="after")
    def _changes_something(self) -> "Config":
        if (self.change == "none") != (self.extra == 0):
            raise ValueError("a change needs the size of an extra parameter, and only a change")
        if self.change != "none" and (self.restore, self.export) != ("everything", "no"):
            raise ValueError("a change goes with neither a warm start nor an export")
        if self.elastic and (self.stage not in (1, 2) or self.universal or self.change != "none"):
            raise ValueError("elastic is for a direct resume at stage 1 or 2, with no change")
        if self.stage == 0 and (self.offload or self.export not in ("no", "16bit")):
            raise ValueError("offload and the fp32 exports need ZeRO")
        if self.option != "none" and self.change != "none":
            raise ValueError("a change goes with no option")
        if self.option not in ("none", *_OPTIONS[self.stage]):
            raise ValueError(f"{self.option} does nothing at stage {self.stage}")
        return self


@st.composite
def configurations(draw: st.DrawFn) -> Config:
    # DeepSpeed has no float16 on a CPU.
    setup = draw(zero_setups(dtypes=["float32", "bfloat16"], max_world_size=3))
    trainable = [p for p in setup.parameters if not p.frozen]
    change = draw(st.sampled_from(["none"] * 6 + ["grown", *get_args(Change)[1:]]))
    extra = draw(st.integers(1, 16))
    universal, same = draw(st.booleans()) and setup.stage > 0, change == "none"
    restore = draw(st.sampled_from(["everything", *get_args(Restore)]))
    export = draw(st.sampled_from(get_args(Export) if setup.stage else ["no", "16bit"]))
    elastic, offload, scheduler, shared = (draw(st.booleans()) for _ in range(4))
    option = draw(st.sampled_from(["none", *_OPTIONS[setup.stage]]))
    return Config.model_validate(
        {
            "stage": setup.stage,
            "dtype": setup.dtype,
            "save_ranks": setup.save_world_size,
            "resume_ranks": setup.resume_world_size,
            "universal": universal,
            "own_rates": draw(st.booleans()),
            "adapter_only": draw(st.booleans()),
            "groups": tuple(
                tuple(p.size for p in trainable if p.group == group)
                for group in sorted({p.group for p in trainable})
            ),
            "frozen": tuple(p.size for p in setup.parameters if p.frozen),
            "relinked": draw(st.sampled_from([True, True, True, False])),
            "change": change,
            "extra": 0 if change == "none" else extra,
            "restore": restore if same else "everything",
            "export": export if same else "no",
            "elastic": elastic and same and setup.stage in (1, 2) and not universal,
            "offload": offload and setup.stage > 0,
            "scheduler": scheduler,
            "shared": shared,
            "option": option if same else "none",
        }
    )


def _first_group(config: Config) -> tuple[list[int], list[int]]:
    """Its sizes at the save and at the resume, as scenario.py arranges them."""
    plain, extra = list(config.groups[0]), [config.extra]
    return {
        "none": (plain, plain),
        "grown": (plain, plain + extra),
        "shrunk": (plain + extra, plain),
        "swapped": (plain + extra, plain + extra),
        "replaced": (plain + extra, [*plain, config.extra + 8]),
        "reordered": (plain + extra, extra + plain),
    }[config.change]


def predicts(config: Config, release: Version) -> bool:
    """Adam fails if its partition has grown, and nothing in the load has tripped over that."""
    if config.stage not in (1, 2) or config.universal or config.save_ranks != config.resume_ranks:
        return False
    if len(config.groups) > 1 and not config.relinked:
        return False  # the first run stops at reading its moments
    # A group is padded to two elements a rank, which can hide a little growth.
    saved, resumed = (math.ceil(sum(g) / (2 * config.save_ranks)) for g in _first_group(config))
    if config.change == "grown":
        return resumed > saved and release < _COUNTS_PARAMETERS
    # Stage 2 saves frozen parameters apart, and its load then misses the newly frozen one.
    return resumed > saved and (config.stage == 1 or config.adapter_only)


def invalid(config: Config) -> str | None:
    if config.universal and config.stage == 0:
        return "only a ZeRO checkpoint can be made universal"
    weights_alone = config.elastic if config.restore == "no_optimizer" else config.stage < 3
    movable = config.universal or (config.restore != "everything" and weights_alone)
    if config.stage and not movable and config.save_ranks != config.resume_ranks:
        return "a direct resume needs the same world size"
    return None if config.change == "none" else f"the trainable set is {config.change}"


def _leaves_a_rank_empty(config: Config, sizes: list[int]) -> bool:
    """Whether some rank's part of a group's flat buffer is nothing but padding."""
    unit = 1
    if config.option == "parameter_alignment":  # each parameter starts at a multiple of 16 bytes
        unit = {"float32": 4, "bfloat16": 8}[config.dtype]
    is_real: list[bool] = []
    for size in sizes:
        is_real += [False] * (-len(is_real) % unit) + [True] * size
    part = 2 * math.ceil(len(is_real) / (2 * config.resume_ranks))
    return not all(any(is_real[r * part : (r + 1) * part]) for r in range(config.resume_ranks))


def labels(config: Config) -> dict[str, str]:
    saved, resumed = config.save_ranks, config.resume_ranks
    groups = [_first_group(config)[1], *map(list, config.groups[1:])]
    uneven = any(sum(group) % resumed for group in groups)
    empty = any(_leaves_a_rank_empty(config, group) for group in groups)
    return {
        "stage": str(config.stage),
        "dtype": config.dtype,
        "world_size": "same" if saved == resumed else "smaller" if resumed < saved else "larger",
        "universal": yes(config.universal),
        "change": config.change,
        "groups": str(len(config.groups)),
        "own_rates": yes(config.own_rates),
        "adapter_only": yes(config.adapter_only),
        "relinked": yes(config.relinked),
        "restore": config.restore,
        "export": config.export,
        "option": config.option,
        **{
            name: yes(getattr(config, name))
            for name in ("elastic", "offload", "scheduler", "shared")
        },
        "frozen": yes(config.frozen),
        "partitions": "empty" if empty else "uneven" if uneven else "even",
    }


def phases(config: Config) -> list[Phase]:
    return [
        Phase(function="train", world_size=config.save_ranks),
        Phase(function="resume", world_size=config.resume_ranks),
    ]
