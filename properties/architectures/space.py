"""Every causal language model of transformers, in each of ten uses."""

from pathlib import Path
from typing import Literal, get_args

from hypothesis import strategies as st
from pydantic import Field

from shardcase._support.toml import read_toml
from shardcase.explore.schema import Configuration, Phase

Use = Literal[
    "one-rank",  # saved and loaded, unsharded: the control of the others
    "tensor-parallel",
    "expert-parallel",
    "fsdp2",
    "zero3",
    "autotp",
    "colossalai",
    "reshard",
    "packed",
    "lora",
]
_UNSHARDED = ("one-rank", "packed", "lora")
_OTHER = "other"
"""The label of an architecture that a later release adds."""
_MODELS: list[str] = read_toml(Path(__file__).with_name("property.toml"))["coverage"]["model"]


class Config(Configuration):
    model: str = Field(default="llama", pattern=r"^[\w.-]+$")
    use: Use = "one-rank"
    draw: int = Field(default=0, ge=0)
    """Which weights and tokens."""
    length: int = Field(default=12, ge=2, le=64)


def configurations() -> st.SearchStrategy[Config]:
    models = ["llama", *(model for model in _MODELS if model not in ("llama", _OTHER))]
    return st.builds(
        Config,
        model=st.sampled_from(models),
        use=st.sampled_from(get_args(Use)),
        draw=st.integers(0, 999),
        length=st.sampled_from([12, 9, 17]),
    )


def invalid(config: Config) -> None:
    """Two ranks divide every size of a miniature."""


def labels(config: Config) -> dict[str, str]:
    if config.model not in _MODELS:
        return {"model": _OTHER, "use": config.use}
    return {"model": config.model, "use": config.use}


def environment(config: Config) -> str:
    if config.use == "colossalai":
        return "colossalai"
    return "current"


def phases(config: Config) -> list[Phase]:
    if config.use in _UNSHARDED:
        return [Phase(function="run")]
    return [Phase(function="run", world_size=2)]
