"""Documents of uneven lengths, how they are put into rows, and how the rows are cut."""

import math
from typing import Annotated, Any, Literal, get_args

from hypothesis import strategies as st
from pydantic import Field, model_validator

from shardcase.explore.schema import Configuration, Phase
from shardcase.explore.sizes import yes

Entry = Literal["packer", "tiles", "attention", "Trainer", "SFTTrainer"]
Rows = Literal["padded", "flattened", "padding_free", "bfd", "bfd_split", "wrapped"]
Length = Annotated[int, Field(ge=2, le=512)]

_TRAINERS = ("Trainer", "SFTTrainer")
_ROWS = {
    "packer": get_args(Rows),
    "Trainer": ("padded", "flattened", "bfd"),
    "SFTTrainer": ("padded", "padding_free", "bfd"),
}
_SHARED = {"entry", "lengths", "batch"}
_MODEL = {"rows", "prompts", "heads", "kv_heads", "window"}
_CUT = {"cut", "degree", "rotation"}
_STEP = {"replicas", "accumulation", "stage", "loss", "recompute", "evaluate"}
_FIELDS = {
    "packer": _SHARED | _MODEL | {"row_length", "map_batch", "eager"},
    "tiles": _SHARED | {"prompts", "tiled", "tiles", "stage"},
    "attention": _SHARED | _CUT | {"heads", "kv_heads", "half", "balanced", "sequence_first"},
    "Trainer": _SHARED | _MODEL | _CUT | _STEP,
    "SFTTrainer": _SHARED | _MODEL | _CUT | _STEP,
}


class Config(Configuration):
    entry: Entry = "packer"
    lengths: tuple[Length, ...] = Field(default=(4,), min_length=1, max_length=8)
    """Of the documents. `attention` and `tiles` take the first, `attention` for each rank."""
    prompts: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(0,), min_length=1)
    """How many tokens at the start of each document have no label."""
    batch: int = Field(default=1, ge=1, le=3)
    heads: int = Field(default=4, ge=1, le=12)
    kv_heads: int = Field(default=4, ge=1, le=12)
    window: int = Field(default=0, ge=0)

    rows: Rows = "padded"
    row_length: Length = 8
    """To which trl packs."""
    map_batch: int = Field(default=1000, ge=1)
    """How many documents it packs at a time."""
    eager: bool = False

    cut: Literal["none", "ring", "ulysses"] = "none"
    degree: int = Field(default=1, ge=1, le=4)
    rotation: Literal["allgather", "alltoall"] = "allgather"
    balanced: bool = True
    """Whether each rank of the ring gets a head and a tail of the sequence."""
    sequence_first: bool = False
    half: bool = False

    replicas: int = Field(default=1, ge=1, le=2)
    accumulation: int = Field(default=1, ge=1, le=3)
    stage: int = Field(default=0, ge=0, le=3)
    """Of ZeRO."""
    loss: Literal["model", "smoothed"] = "model"
    recompute: bool = False
    evaluate: bool = False

    tiled: Literal["TiledMLP", "sequence_tiled_compute", "TiledFusedLogitsLoss"] = "TiledMLP"
    tiles: int = Field(default=1, ge=1, le=8)

    @model_validator(mode="after")
    def _can_be_written_down(self) -> "Config":
        changed = set(self.model_dump(exclude_defaults=True))
        if unused := sorted(changed - _FIELDS[self.entry]):
            raise ValueError(f"{self.entry} has no use for {', '.join(unused)}")
        if self.rows not in _ROWS.get(self.entry, ("padded",)):
            raise ValueError(f"{self.entry} takes the rows {', '.join(_ROWS[self.entry])}")
        if self.heads % self.kv_heads:
            raise ValueError(f"kv_heads {self.kv_heads} does not divide heads {self.heads}")
        if (self.cut == "none") != (self.degree == 1):
            raise ValueError("a cut takes a degree above 1, and the reverse")
        if self.entry == "attention" and self.cut == "none":
            raise ValueError("attention takes a cut")
        if self.degree * self.replicas > 4:
            raise ValueError(f"{self.replicas} replicas of {self.degree} are more than 4 ranks")
        return self


def _one_of(draw: st.DrawFn, *choices: Any) -> Any:
    return draw(st.sampled_from(choices))


def _documents(draw: st.DrawFn, longest: int, most: int) -> dict[str, Any]:
    prompts = st.lists(st.integers(0, longest), min_size=1, max_size=3)
    return {
        "lengths": tuple(draw(st.lists(st.integers(2, longest), min_size=1, max_size=most))),
        "prompts": tuple(draw(st.just([0]) | prompts)),
    }


def _heads(draw: st.DrawFn, degree: int) -> dict[str, Any]:
    """Mostly a number that the degree divides."""
    heads = _one_of(draw, 4, 12, 2 * degree, 2 * degree, 2 * degree + 1)
    divisors = [each for each in range(heads, 0, -1) if heads % each == 0]
    return {"heads": heads, "kv_heads": _one_of(draw, heads, *divisors)}


@st.composite
def _packer(draw: st.DrawFn) -> Config:
    rows = _one_of(draw, *_ROWS["packer"])
    packing: dict[str, Any] = {}
    if rows in ("bfd", "bfd_split", "wrapped"):
        packing = {
            "row_length": draw(st.integers(2, 16)),
            "map_batch": _one_of(draw, 1000, 1, 2, 3),
        }
    return Config(
        rows=rows,
        batch=draw(st.integers(1, 3)),
        window=_one_of(draw, 0, 0, 3),
        eager=draw(st.booleans()),
        **packing,
        **_documents(draw, longest=12, most=8),
        **_heads(draw, 1),
    )


@st.composite
def _tiles(draw: st.DrawFn) -> Config:
    return Config(
        entry="tiles",
        tiled=_one_of(draw, "TiledMLP", "sequence_tiled_compute", "TiledFusedLogitsLoss"),
        tiles=draw(st.integers(1, 8)),
        batch=draw(st.integers(1, 3)),
        stage=draw(st.integers(0, 3)),
        **_documents(draw, longest=16, most=1),
    )


@st.composite
def _attention(draw: st.DrawFn) -> Config:
    cut, degree = _one_of(draw, "ulysses", "ring"), _one_of(draw, 2, 2, 2, 3, 4)
    if cut == "ring":
        own = {
            "lengths": (draw(st.sampled_from([64, 128]) | st.integers(2, 70)),),
            "rotation": _one_of(draw, "allgather", "alltoall"),
            "balanced": _one_of(draw, True, True, False),
            "half": draw(st.booleans()),
        }
    else:
        own = {"lengths": (draw(st.integers(2, 7)),), "sequence_first": draw(st.booleans())}
    batch = draw(st.integers(1, 3))
    return Config(
        entry="attention", cut=cut, degree=degree, batch=batch, **own, **_heads(draw, degree)
    )


@st.composite
def _trainer(draw: st.DrawFn) -> Config:
    entry, cut = _one_of(draw, *_TRAINERS), _one_of(draw, "none", "ulysses", "ring")
    degree, longest, own = 1, 12, {}
    if cut != "none":
        degree = _one_of(draw, 2, 2, 2, 2, 2, 2, 3, 4)
    heads = _heads(draw, degree)
    if cut == "ring":
        heads["kv_heads"] = heads["heads"]  # in float32 it has no kernel for grouped heads
        longest = 64 * degree  # the multiple to which its rows are padded
        own["rotation"] = _one_of(draw, "allgather", "alltoall")
    if cut == "ulysses":
        own["stage"] = draw(st.integers(0, 3))
    return Config(
        entry=entry,
        cut=cut,
        degree=degree,
        replicas=_one_of(draw, 1, 1, 1, 2) if degree <= 2 else 1,
        rows=_one_of(draw, "padded", *_ROWS[entry]),
        batch=draw(st.integers(1, 2)),
        accumulation=_one_of(draw, 1, 1, 2, 3),
        window=_one_of(draw, 0, 0, 0, 0, 3),
        loss=_one_of(draw, "model", "model", "model", "smoothed"),
        recompute=_one_of(draw, False, False, True),
        evaluate=_one_of(draw, False, False, True),
        **own,
        **heads,
        **_documents(draw, longest, most=4),
    )


def configurations() -> st.SearchStrategy[Config]:
    return st.one_of(_packer(), _tiles(), _attention(), _trainer())


def invalid(config: Config) -> str | None:
    if config.entry in _TRAINERS and config.cut == "ring":
        if config.window:
            return "the ring has no sliding window"
        if config.rows == "bfd" and config.entry == "SFTTrainer":
            return "the ring has no mask for packed rows"
    if config.entry in _TRAINERS and config.cut == "ulysses":
        if _head_split(config) == "uneven":
            return "the degree does not divide the heads"
        if config.entry == "SFTTrainer" and config.loss == "smoothed":
            return "Ulysses takes only the model's own loss"
    if config.entry == "attention" and config.cut == "ulysses" and config.kv_heads < config.degree:
        return "there are fewer key/value heads than ranks"
    return None


def _head_split(config: Config) -> str:
    if config.kv_heads % config.degree == 0:
        return "even"
    if config.heads % config.degree == 0 and config.degree % config.kv_heads == 0:
        return "repeated"
    return "uneven"


def _shares_rows(config: Config) -> bool:
    if config.rows in ("flattened", "padding_free"):
        return config.batch > 1
    return config.rows != "padded"


def _kernel(config: Config) -> str:
    """The one that torch chooses for the ring. The efficient one works in blocks of 32 queries."""
    if config.cut != "ring":
        return "none"
    if config.half:
        return "flash"
    if config.kv_heads < config.heads:
        return "math"
    block = 64 if config.balanced else 32  # a balanced ring also attends with half of its queries
    if config.entry == "attention" and config.lengths[0] % block:
        return "efficient-partial-block"
    return "efficient"


def _tile_split(config: Config) -> str:
    """`torch.chunk` rounds the size up, and may then give fewer tiles than were asked for."""
    tokens = config.lengths[0]
    if config.tiled != "sequence_tiled_compute":
        tokens *= config.batch
    if tokens % config.tiles == 0:
        return "even"
    if math.ceil(tokens / math.ceil(tokens / config.tiles)) < config.tiles:
        return "fewer"
    return "uneven"


def labels(config: Config) -> dict[str, str]:
    named = ("entry", "rows", "cut", "degree", "replicas", "stage", "loss", "rotation")
    flags = ("window", "eager", "balanced", "sequence_first", "half", "recompute", "evaluate")
    tiled = config.entry == "tiles"
    return {
        **{name: str(getattr(config, name)) for name in named},
        **{name: yes(bool(getattr(config, name))) for name in flags},
        "uneven": yes(len(set(config.lengths)) > 1 or len(set(config.prompts)) > 1),
        "shared_rows": yes(_shares_rows(config)),
        "micro_batches": "several" if config.accumulation * config.replicas > 1 else "one",
        "kernel": _kernel(config),
        "prompts": yes(any(config.prompts)),
        "grouped": yes(config.kv_heads < config.heads),
        "heads": _head_split(config),
        "several_maps": yes(config.map_batch < len(config.lengths)),
        "tiled": config.tiled if tiled else "none",
        "tiles": _tile_split(config) if tiled else "none",
    }


def phases(config: Config) -> list[Phase]:
    function = "train" if config.entry in _TRAINERS else config.entry
    return [Phase(function=function, world_size=config.degree * config.replicas)]
