"""A model's way between checkpoints: quantised, tuned, exported, merged and converted."""

from typing import Any, Literal, get_args

from hypothesis import strategies as st
from pydantic import model_validator

from shardcase.explore.schema import Configuration, Phase
from shardcase.explore.sizes import yes

Model = Literal["llama", "qwen2", "qwen3", "mixtral", "qwen3_moe", "gpt2"]
Rope = Literal["default", "linear", "llama3"]
Quantised = Literal["no", "nf4", "nested_fp4"]
Adapter = Literal[
    "none",
    "lora",
    "patterns",  # rsLoRA, with another rank and alpha for one projection
    "dora",
    "ia3",
    "embedding",  # LoRA on the embedding too
    "saved_head",  # a trained copy of the head, through modules_to_save
    "saved_embedding",
    "tokens",  # a few trainable rows of the embedding
    "experts",  # LoRA on the experts' fused parameters
]
Combined = Literal["no", "cat", "svd"]  # two adapters made one by add_weighted_adapter
Merge = Literal["plain", "safe", "after_unmerge"]
Export = Literal[
    "merge_fsdp_weights",  # FSDP2, a distributed checkpoint, and accelerate's converter
    "dcp_to_torch_save",
    "consolidated",  # FSDP2, and HuggingFaceStorageWriter
    "zero2_to_fp32",
    "zero3_to_fp32",
    "zero3_16bit",
    "autotp",  # the state dict that accelerate asks of an engine under AutoTP
    "autotp_zero3",
    "none",
]
Megatron = Literal["none", "tp", "pp", "vpp", "tp_pp", "ep", "tp_ep", "tp_whole_experts", "ep_etp"]

# The ranks of each layout, and its degrees.
LAYOUTS: dict[str, tuple[int, dict[str, int]]] = {
    "tp": (2, {"tp": 2}),
    "pp": (2, {"pp": 2}),
    "vpp": (2, {"pp": 2, "vpp": 2}),
    "tp_pp": (4, {"tp": 2, "pp": 2}),
    "ep": (2, {"ep": 2}),
    "tp_ep": (2, {"tp": 2, "ep": 2, "etp": 1}),
    "tp_whole_experts": (2, {"tp": 2, "etp": 1}),
    "ep_etp": (4, {"tp": 2, "ep": 2, "etp": 2}),
}
_WITH_EXPERTS = ("mixtral", "qwen3_moe")
_AUTOTP = ("autotp", "autotp_zero3")


class Config(Configuration):
    model: Model = "llama"
    tied: bool = False
    bias: bool = False
    rope: Rope = "default"
    odd_vocabulary: bool = False
    several_files: bool = False
    quantised: Quantised = "no"
    adapter: Adapter = "none"
    combined: Combined = "no"
    merge: Merge = "plain"
    export: Export = "merge_fsdp_weights"
    ranks: Literal[2, 3] = 2
    bfloat16: bool = False
    megatron: Megatron = "none"
    memory_efficient: bool = False

    @model_validator(mode="after")
    def _has_those_choices(self) -> "Config":
        chosen = self.model_dump()
        for name, value in chosen.items():
            if value not in (choices := _choices(name, chosen)):
                raise ValueError(f"with these settings, {name} can only be one of {choices}")
        return self


def _choices(name: str, earlier: dict[str, Any]) -> list[Any]:
    """The values of a field that mean something, given those of the fields above it."""
    values = list(get_args(Config.model_fields[name].annotation)) or [False, True]
    return [value for value in values if _fits(name, value, earlier)]


def _fits(name: str, value: Any, earlier: dict[str, Any]) -> bool:
    model, adapter, export = (earlier.get(key) for key in ("model", "adapter", "export"))
    match name, value:
        case "bias", True:
            return model in ("llama", "qwen3")
        case "rope", "linear":
            return model in ("llama", "qwen2")
        case "rope", "llama3":
            return model == "llama"
        case "adapter", "embedding":
            return not (model == "gpt2" and earlier["tied"])  # peft ties adapters by Llama's names
        case "adapter", "experts":
            return model in _WITH_EXPERTS
        case "combined", "cat" | "svd":
            return adapter in ("lora", "patterns", "dora", "embedding")
        case "merge", "safe" | "after_unmerge":
            return adapter != "none"
        case "export", "autotp" | "autotp_zero3":
            return model in ("llama", "qwen2", "qwen3")
        case "export", "none":
            return model != "gpt2"  # it then needs Megatron, which has no bridge for this one
        case "ranks", 3:
            return export not in ("none", *_AUTOTP)
        case "bfloat16", True:
            # Only weights as they were drawn fit it exactly, which keeps the comparison sharp.
            computed = earlier["quantised"] != "no" or earlier["combined"] != "no"
            merged = export in _AUTOTP and adapter != "none"
            return export != "none" and not computed and not merged
        case "megatron", "none":
            return export != "none"
        case "megatron", "tp" | "pp" | "vpp" | "tp_pp":
            return model != "gpt2"
        case "megatron", _:
            return model in _WITH_EXPERTS
        case "memory_efficient", True:
            return bool(earlier["megatron"] != "none")
    return True


@st.composite
def configurations(draw: st.DrawFn) -> Config:
    chosen: dict[str, Any] = {}
    for name in Config.model_fields:
        choices = _choices(name, chosen)
        # Half of the examples leave out each step that costs most.
        if name in ("quantised", "megatron") and draw(st.booleans()):
            choices = choices[:1]
        chosen[name] = draw(st.sampled_from(choices))
    return Config(**chosen)


def invalid(config: Config) -> str | None:
    if config.adapter == "dora" and config.combined != "no":
        return "DoRA adapters cannot be added up"
    if config.adapter == "embedding" and config.tied and config.export not in ("none", *_AUTOTP):
        return "a tied adapter is a transposed view, which cannot be sharded"
    return None


def labels(config: Config) -> dict[str, str]:
    named = {}
    for name, value in config.model_dump().items():
        named[name] = yes(value) if isinstance(value, bool) else str(value)
    return named


def phases(config: Config) -> list[Phase]:
    steps = [Phase(function="prepare")]
    if config.export != "none":
        steps += [Phase(function="shard", world_size=config.ranks), Phase(function="collect")]
    if config.megatron != "none":
        ranks, layout = LAYOUTS[config.megatron]
        steps.append(
            Phase(function="through_megatron", world_size=ranks, params={"layout": {**layout}})
        )
    return steps
