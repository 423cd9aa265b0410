"""A save at one degree and format, a conversion, and a load at another."""

from typing import Literal, get_args

from hypothesis import strategies as st
from packaging.version import Version
from pydantic import model_validator

from shardcase.explore.schema import Phase
from shardcase.explore.sizes import Ranks, Size, Transformer, sizes_of, yes
from shardcase.strategies import quantizations, tensor_parallel_layouts

Bits = Literal[16, 8, 4]
Conversion = Literal[
    "offline",  # shardcase's own layout code
    "library",  # mp_merge_model_rank0 and mp_split_model_rank0
    "none",
    "in_place",  # the same merge, and mp_split_model
    "pretrained",  # save_checkpoint, and the model's from_pretrained with a new model_parallel_size
    "auto_model",  # the same through AutoModel
]
Bias = Literal[
    "all",
    "qkv",  # use_qkv_bias alone
    "none",
    "before_sum",  # row_parallel_linear_final_bias is off, so each rank adds its share
]
_GENERIC_ONLY = ("bias", "cross_attention", "experts", "own_head_size")

# SAT shards no vocabulary under 1000. Every degree divides the padding that takes one past that.
_SHARDED_FROM, _PADDING = 1000, 1008


class Config(Transformer):
    model: Literal["generic", "glm130b"] = "generic"
    conversion: Conversion = "offline"
    save_degree: Ranks = 1
    load_degree: Ranks = 1
    save_bits: Bits = 16
    load_bits: Bits = 16
    gated_mlp: bool = False
    vocabulary: Size = _PADDING + 2
    bias: Bias = "all"
    cross_attention: bool = False
    experts: bool = False
    own_head_size: bool = False
    """Whether the heads together are narrower than the hidden size."""

    @model_validator(mode="after")
    def _is_a_model(self) -> "Config":
        if self.model == "glm130b" and self.kv_groups != self.heads:
            raise ValueError("glm130b has no multi-query attention, so kv_groups must equal heads")
        for name in _GENERIC_ONLY:
            if self.model == "glm130b" and getattr(self, name) != Config.model_fields[name].default:
                raise ValueError(f"{name} is for the generic model only")
        if self.conversion not in ("offline", "none") and self.save_bits != 16:
            raise ValueError("the library merges only unquantised shards, so save_bits must be 16")
        for degree, bits in (self.save_degree, self.save_bits), (self.load_degree, self.load_bits):
            if bits == 4 and self.inner_size % (2 * degree) == degree:
                raise ValueError(f"int4 packs pairs, but inner_size / {degree} is odd")
        return self


@st.composite
def configurations(draw: st.DrawFn) -> Config:
    glm, conversion = draw(st.booleans()), draw(st.sampled_from(get_args(Conversion)))
    layout = draw(tensor_parallel_layouts(uneven=draw(st.sampled_from([False, False, True]))))
    save_bits, load_bits = draw(quantizations()) or 16, draw(quantizations()) or 16
    # A load with no conversion is of most interest where little differs.
    same_degree = draw(st.booleans()) and conversion == "none"
    small = draw(st.sampled_from([False, False, False, True]))
    save_bits = save_bits if conversion in ("offline", "none") else 16
    options = {name: draw(st.booleans()) for name in _GENERIC_ONLY[1:]}
    bias = draw(st.sampled_from(get_args(Bias)))
    return Config.model_validate(
        {
            **({} if glm else {"bias": bias, **options}),
            **sizes_of(layout),
            "model": "glm130b" if glm else "generic",
            "conversion": conversion,
            "save_degree": layout.save_degree,
            "load_degree": layout.save_degree if same_degree else layout.load_degree,
            "save_bits": save_bits,
            "load_bits": load_bits,
            "gated_mlp": layout.gated_mlp,
            "kv_groups": layout.heads if glm else layout.kv_groups,
            "inner_size": layout.inner_size * (8 if 4 in (save_bits, load_bits) else 1),
            "vocabulary": layout.vocabulary + (0 if small else _PADDING),
        }
    )


def _undivided(config: Config) -> str:
    size = config.undivided(config.save_degree, config.load_degree)
    return "none" if size == "vocabulary" and config.vocabulary < _SHARDED_FROM else size


def invalid(config: Config) -> str | None:
    if (size := _undivided(config)) != "none":
        return f"a degree does not divide {size}"
    if config.conversion == "none" and config.save_degree != config.load_degree:
        return "the checkpoint has another degree"
    if config.conversion == "none" and config.save_bits != config.load_bits:
        return "the checkpoint has another format"
    return None


def predicts(config: Config, release: Version) -> bool:
    """Shapes differ with the degree, and with packing: int8 has the shapes of fp16."""
    repacked = (config.save_bits == 4) != (config.load_bits == 4)
    differs = config.save_degree != config.load_degree or repacked
    return differs and config.conversion == "none" and _undivided(config) == "none"


def labels(config: Config) -> dict[str, str]:
    saved, loaded = config.save_degree, config.load_degree
    formats = {16: "fp16", 8: "int8", 4: "int4"}
    return {
        "model": config.model,
        "conversion": config.conversion,
        "degree": "same" if saved == loaded else "smaller" if loaded < saved else "larger",
        "saved_on": str(saved),
        "loaded_on": str(loaded),
        "saved_as": formats[config.save_bits],
        "loaded_as": formats[config.load_bits],
        "multi_query": yes(config.kv_groups < config.heads),
        "gated_mlp": yes(config.gated_mlp),
        "bias": config.bias,
        "cross_attention": yes(config.cross_attention),
        "experts": yes(config.experts),
        "own_head_size": yes(config.own_head_size),
        "save_degree_divides_head_size": yes(config.head_size % saved == 0),
        "load_degree_divides_head_size": yes(config.head_size % loaded == 0),
        "vocabulary": "whole" if config.vocabulary < _SHARDED_FROM else "sharded",
        "undivided": _undivided(config),
    }


def phases(config: Config) -> list[Phase]:
    return [
        Phase(function="save", world_size=config.save_degree),
        Phase(function="load", world_size=config.load_degree),
    ]
