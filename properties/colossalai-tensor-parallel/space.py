"""ChatGLM2 and Llama, at every tensor-parallel degree."""

import math
from typing import Annotated, Literal, get_args

from hypothesis import strategies as st
from pydantic import Field, model_validator

from shardcase.explore.schema import Phase
from shardcase.explore.sizes import Ranks, Transformer, sizes_of, yes
from shardcase.strategies import tensor_parallel_layouts

# ShardFormer pads the vocabulary to a multiple of this for each rank.
_PADDING = 64

Entry = Literal[
    "shardformer",  # ShardFormer.optimize, with ChatGLM's policy named
    "booster",  # Booster with HybridParallelPlugin, and a step of its optimizer
    "lazy",  # the same from LazyInitContext, with the weights from load_model
]
Saved = Literal["no", "state_dict", "file", "shards"]
Sequence = Literal["no", "split_gather", "ring"]


class Config(Transformer):
    model: Literal["chatglm", "llama"] = "chatglm"
    degree: Annotated[Ranks, Field(ge=2)] = 2
    multi_query: bool = False
    """For ChatGLM this is a switch, which changes the row order even with a group for each head."""
    bias: bool = False
    tied: bool = False
    parallel_output: bool = False
    sequence_group: bool = True
    """Whether ShardConfig gets a sequence-parallel group of one rank, or its default of None."""
    entry: Entry = "shardformer"
    saved: Saved = "no"
    """How the sharded model is saved, and loaded into another: by itself, or by the booster."""
    sequence: Sequence = "no"
    """The modes of sequence parallelism that share the tensor-parallel group."""
    clipped: bool = False
    eager: bool = False
    """Whether Llama gets eager attention in place of its default, SDPA."""
    masked: bool = False
    """Whether the batch comes with an attention mask, which is all ones."""
    ignored: bool = False
    """Whether the labels leave out a prompt, of another length in each row."""
    own_head_size: bool = False
    """Whether the heads together are narrower than the hidden size."""
    recompute: bool = False
    """Llama's gradient checkpointing."""
    layer_norm: bool = False
    """Whether ChatGLM has LayerNorm in place of RMSNorm."""
    jit_fused: bool = False
    """ChatGLM's block with a fused dropout and sum."""

    @model_validator(mode="after")
    def _is_a_model(self) -> "Config":
        if self.kv_groups != self.heads and not self.multi_query:
            raise ValueError("without multi_query, kv_groups must equal heads")
        if self.model == "chatglm" and (self.tied or self.parallel_output or self.eager):
            raise ValueError("tied, parallel_output and eager are for llama only")
        if self.model == "chatglm" and self.recompute:
            raise ValueError("recompute is for llama only")
        if self.model == "llama" and (self.layer_norm or self.jit_fused):
            raise ValueError("layer_norm and jit_fused are for chatglm only")
        if self.entry in ("booster", "lazy"):
            if not self.sequence_group:
                raise ValueError("the booster makes its own sequence_group")
        elif self.saved in ("file", "shards") or self.sequence != "no" or self.clipped:
            raise ValueError("files, sequence and clipped need the entry booster or lazy")
        return self


@st.composite
def configurations(draw: st.DrawFn) -> Config:
    llama = draw(st.booleans())
    most = draw(st.sampled_from([2, 3, 4]))  # favours few ranks, which cost less
    layout = draw(tensor_parallel_layouts(min_degree=2, max_degree=most, reshard=False))
    multi_query, bias, tied, parallel_output = (draw(st.booleans()) for _ in range(4))
    sizes = sizes_of(layout) | ({} if multi_query else {"kv_groups": layout.heads})
    sizes["vocabulary"] += draw(st.sampled_from([0, 1, 2, 4])) * _PADDING * layout.load_degree
    entry = draw(st.sampled_from(get_args(Entry)))
    boosted = entry in ("booster", "lazy")
    modes: list[Sequence] = ["no", *get_args(Sequence)]
    sequence: Sequence = draw(st.sampled_from(modes)) if boosted else "no"
    # Clipping would spread a known fault in one gradient to every weight.
    unsummed = llama and (bias or sizes["inner_size"] < layout.load_degree)
    wrong_gradient = sequence == "ring" or (sequence == "split_gather" and unsummed)
    return Config(
        **sizes,
        model="llama" if llama else "chatglm",
        degree=layout.load_degree,
        multi_query=multi_query,
        bias=bias,
        tied=llama and tied,
        parallel_output=llama and parallel_output,
        sequence_group=draw(st.sampled_from([True, True, False])) or boosted,
        entry=entry,
        saved=draw(st.sampled_from(get_args(Saved)[: 4 if boosted else 2])),
        sequence=sequence,
        eager=llama and draw(st.booleans()),
        masked=draw(st.booleans()),
        clipped=boosted and not wrong_gradient and draw(st.booleans()),
        ignored=draw(st.booleans()),
        own_head_size=draw(st.booleans()),
        recompute=llama and draw(st.booleans()),
        layer_norm=not llama and draw(st.booleans()),
        jit_fused=not llama and draw(st.booleans()),
    )


def invalid(config: Config) -> str | None:
    # ShardFormer pads the vocabulary, and leaves ChatGLM's MLP whole.
    free = ["none", "vocabulary"]
    if config.model == "chatglm":
        free.append("inner_size")
    size = config.undivided(config.degree)
    return None if size in free else f"the degree does not divide {size}"


def labels(config: Config) -> dict[str, str]:
    switches = (
        "multi_query",
        "bias",
        "tied",
        "parallel_output",
        "sequence_group",
        "clipped",
        "eager",
        "masked",
        "ignored",
        "own_head_size",
        "recompute",
        "layer_norm",
        "jit_fused",
    )
    per_rank = _PADDING * math.ceil(config.vocabulary / (_PADDING * config.degree))
    return {
        "padding_only_rank": yes(per_rank * (config.degree - 1) >= config.vocabulary),
        "model": config.model,
        "entry": config.entry,
        "saved": config.saved,
        "sequence": config.sequence,
        "degree": str(config.degree),
        "undivided": config.undivided(config.degree),
        **{name: yes(getattr(config, name)) for name in switches},
    }


def phases(config: Config) -> list[Phase]:
    return [Phase(function="run", world_size=config.degree)]
