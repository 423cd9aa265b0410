"""The sizes in a model's config.json, and the same architecture made tiny."""

import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from shardcase.errors import BadInput
from shardcase.preflight.files import Config, Table, read_json

_TOWERS = ("text_config", "llm_config", "language_config")
# The first name of each is transformers' own, which a model with another name also accepts.
_NAMES = {
    "layers": "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_decoder_layers",
    "hidden": "hidden_size n_embd n_embed d_model dim word_embed_proj_dim embedding_size",
    "heads": "num_attention_heads n_head n_heads num_heads decoder_attention_heads "
    "encoder_attention_heads",
    "kv_heads": "num_key_value_heads multi_query_group_num num_kv_heads n_head_kv n_kv_heads "
    "num_query_groups",
    "head_size": "head_dim kv_channels d_kv",
    "inner": "intermediate_size ffn_hidden_size inner_hidden_size n_inner d_ff ffn_dim hidden_dim "
    "decoder_ffn_dim encoder_ffn_dim intermediate_size_mlp",
    "vocabulary": "padded_vocab_size vocab_size",
    "experts": "num_local_experts n_routed_experts num_experts moe_num_experts num_moe_experts",
    "expert_inner": "moe_intermediate_size shared_expert_intermediate_size "
    "moe_shared_expert_intermediate_size",
}
_GATED = re.compile(r"silu|swi|glu|gated|gemma|glm")
_RANDOM = re.compile(r"dropout|pdrop|layerdrop|jitter|drop_path")
_HEAD = 16
_MOST_QUERIES = 16
"""For each key/value head."""
# What the miniature has at most, where the model has the key at all.
_CAPS = {
    "first_k_dense_replace": 1,
    "max_window_layers": 1,
    "sliding_window": 8,
    "attention_chunk_size": 8,
    "sliding_window_pattern": 2,
    "full_attention_interval": 2,
    "no_rope_layer_interval": 2,
    "decoder_sparse_step": 2,
    "interleave_moe_layer_step": 2,
    "global_head_dim": _HEAD,
    "num_global_key_value_heads": 1,
    "mamba_num_heads": 4,
    "mamba_head_dim": _HEAD,
    "ssm_state_size": 8,
    "n_groups": 2,
    "chunk_size": 8,
    "num_nextn_predict_layers": 0,
    "n_group": 2,
    "topk_group": 1,
    "kv_lora_rank": 32,
    "q_lora_rank": 32,
    "qk_rope_head_dim": _HEAD,
    "qk_nope_head_dim": _HEAD,
    "qk_head_dim": 2 * _HEAD,
    "v_head_dim": _HEAD,
    "rotary_dim": _HEAD // 2,
    "query_pre_attn_scalar": _HEAD,
    "linear_key_head_dim": _HEAD,
    "linear_value_head_dim": _HEAD,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "pretraining_tp": 1,
}
_DROPPED = ("quantization_config", "torch_dtype", "dtype", "_name_or_path", "_attn_implementation")


@dataclass(frozen=True)
class Model:
    """None stands for a size that the file does not give."""

    file: Config
    tower: str = ""
    """The key of the language model, with its dot, in a model that has other parts too."""

    @classmethod
    def read(cls, path: Path) -> "Model":
        file = read_json(path / "config.json" if path.is_dir() else path)
        tower = next((f"{key}." for key in _TOWERS if file.table(key)), "")
        model = cls(file, tower)
        if not any([model.type, *map(model.size, _NAMES)]):
            raise BadInput(
                f"{file.path}: is not a model's config.json: it has no model_type, and no size "
                "such as hidden_size."
            )
        return model

    @property
    def table(self) -> Table:
        return self.file.table(self.tower[:-1]) if self.tower else self.file.data

    def size(self, what: str) -> int | None:
        for name in _NAMES[what].split():
            value = self.table.get(name)
            if isinstance(value, list):  # one for each layer
                return next((each for each in value if type(each) is int and each > 0), None)
            if value not in (None, 0, -1):
                return self.file.count(self.tower + name)
        return None

    @property
    def type(self) -> str:
        return str(self.table.get("model_type") or self.file.data.get("model_type") or "")

    @property
    def kv_heads(self) -> int | None:
        table = self.table
        if table.get("multi_query") and not table.get("new_decoder_architecture"):
            return 1
        grouped = table.get("multi_query_attention", True)
        return (grouped and self.size("kv_heads")) or self.size("heads")

    @property
    def experts(self) -> int | None:
        return experts if (experts := self.size("experts")) != 1 else None

    @property
    def tied(self) -> bool | None:
        tied = self.table.get("tie_word_embeddings", self.file.data.get("tie_word_embeddings"))
        return None if tied is None else bool(tied)

    @property
    def dtype(self) -> str | None:
        name = str(self.file.data.get("dtype") or self.file.data.get("torch_dtype"))
        return {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}.get(name)

    @property
    def has_other_parts(self) -> bool:
        return bool(self.tower or self.file.data.keys() & {"vision_config", "audio_config"})

    def parameters(self) -> tuple[int, int] | None:
        """About how many its matrices hold outside the routed experts, and inside them."""
        layers, hidden, heads = map(self.size, ("layers", "hidden", "heads"))
        if not (layers and hidden and heads):
            return None
        table, head = self.table, self.size("head_size") or hidden // heads
        attention = 2 * hidden * head * (heads + (self.kv_heads or heads))
        if latent := self._int("kv_lora_rank"):
            plain, rotary = self._int("qk_nope_head_dim"), self._int("qk_rope_head_dim")
            value, low = self._int("v_head_dim"), self._int("q_lora_rank")
            attention = (hidden * low + (low or hidden) * heads * (plain + rotary)) + (
                hidden * (latent + rotary + heads * value) + latent * heads * (plain + value)
            )
        words = [self.type, *(v for k, v in table.items() if re.search("_act|act_|_proj$", k))]
        width = hidden * (3 if _GATED.search(" ".join(map(str, words))) else 2)
        inner = self.size("inner") or 4 * hidden
        sparse = max(0, layers - self._int("first_k_dense_replace")) if self.experts else 0
        sparse //= self._int("interleave_moe_layer_step") or self._int("decoder_sparse_step") or 1
        expert = self.size("expert_inner") or inner
        shared = self._int("shared_expert_intermediate_size")
        shared = shared or expert * self._int("n_shared_experts")
        dense = layers * attention + width * ((layers - sparse) * inner + sparse * shared)
        if table.get("is_encoder_decoder"):
            dense = 2 * dense + layers * attention
        dense += (self.size("vocabulary") or 0) * hidden * (2 if self.tied is False else 1)
        return dense, sparse * (self.experts or 0) * width * expert

    def _int(self, name: str) -> int:
        return self.file.count(self.tower + name, least=0) or 0

    def shrunk(self, tp: tuple[int, int], ep: tuple[int, int], *, every_expert: bool) -> "Model":
        """Each pair is a real degree and the miniature's. What divides by one does by the other.

        With `every_expert`, each token goes to all experts, so that no rounding can reroute it.
        """
        table = {k: v for k, v in self.table.items() if k not in (*_DROPPED, "vision_config")}
        table |= {"model_type": self.type, "use_cache": False}
        if self.tied is not None:
            table["tie_word_embeddings"] = self.tied
        sizes = self._tiny_sizes(tp, ep)
        _keep_each_kind_of_layer(table, self.size("layers"), sizes)
        for what, size in sizes.items():
            names = _NAMES[what].split()
            given = [name for name in names if table.get(name)]
            needed = what in ("layers", "hidden", "heads", "vocabulary") or (
                what == "inner" and not table.keys() & names
            )
            default = "vocab_size" if what == "vocabulary" else names[0]
            table |= dict.fromkeys(given or [default] * needed, size)
        if self.tower and not self.size("heads"):  # the defaults that it leaves out are full-size
            table |= {"num_key_value_heads": sizes["heads"], "head_dim": _HEAD}
        for name, value in table.items():
            if type(value) is int and name in _CAPS:
                table[name] = min(value, _CAPS[name])
            elif name.endswith(("_token_id", "_token_index")) and value is not None:
                table[name] = 0 if name.startswith("pad") else 1
            elif _RANDOM.search(name) and type(value) is float:
                table[name] = 0.0
            elif name in ("rope_scaling", "rope_parameters") and isinstance(value, dict):
                table[name] = _rope(value, table)
        for name in table.keys() & {
            "num_experts_per_tok",
            "experts_per_token",
            "top_k_experts",
            "moe_k",
        }:
            table[name] = table[name] and (sizes["experts"] if every_expert else 2)
        if every_expert and table.get("n_group"):
            table["topk_group"] = table["n_group"]
        if table.get("n_group") and sizes["experts"] % table["n_group"]:
            table |= {"n_group": 1, "topk_group": 1}
        return Model(Config(self.file.path, table))

    def _tiny_sizes(self, tp: tuple[int, int], ep: tuple[int, int]) -> dict[str, int]:
        real_heads = self.size("heads") or 1
        real_kv = self.kv_heads or 1
        queries = max(1, real_heads // real_kv)
        queries = queries if queries <= _MOST_QUERIES else 4 + queries % 2
        alone = (real_kv == 1 and real_heads > 1) or (real_kv < tp[0] and not tp[0] % real_kv)
        kv = 1 if alone else _like(real_kv, tp, 2)
        heads = _like(real_heads, tp, kv * queries, kv if kv % tp[1] else kv * tp[1])
        head = self.size("head_size")
        wider = head and head * real_heads != self.size("hidden")
        return {
            "layers": 2,
            "hidden": heads * _HEAD * (2 if wider else 1),
            "heads": heads,
            "kv_heads": kv,
            "head_size": _HEAD,
            "inner": _like(self.size("inner"), tp, 96),
            "vocabulary": _like(self.size("vocabulary"), tp if tp[0] > 1 else (2, 2), 120),
            "experts": _like(self.experts, ep, 4) if self.experts else 1,
            "expert_inner": _like(self.size("expert_inner"), tp, 48),
        }


def _like(real: int | None, degrees: tuple[int, int], least: int, step: int = 1) -> int:
    """The first from `least` that the small degree divides just if the real degree does `real`."""
    divides = not (real or 0) % degrees[0]
    tried = zip(count(least, step), range(degrees[1]))
    return next((n for n, _ in tried if (not n % degrees[1]) == divides), least)


def _keep_each_kind_of_layer(table: Table, layers: int | None, sizes: dict[str, int]) -> None:
    """Lists with an entry for each layer keep the first of each kind."""
    numbered = [name for name in ("mlp_only_layers", "moe_layers") if table.get(name)]
    table |= {name: [0] for name in numbered}
    if isinstance(pattern := table.get("hybrid_override_pattern"), str):  # a letter for each
        table["hybrid_override_pattern"] = "".join(dict.fromkeys(pattern))
        sizes["layers"] = len(set(pattern))
    lists = {
        name: value
        for name, value in table.items()
        if isinstance(value, list) and len(value) == layers and re.search("layer|block", name)
        if name not in numbered
    }
    if lists:
        kinds = [str(entries) for entries in zip(*lists.values(), strict=True)]
        kept = sorted({kinds.index(kind) for kind in kinds})[:4]
        kept = kept * 2 if len(kept) == 1 else kept
        table |= {name: [value[index] for index in kept] for name, value in lists.items()}
        sizes["layers"] = len(kept)


def _rope(rope: Table, table: Table) -> Table:
    """Its lists have an entry for each pair of a head's rotated features."""
    share: Any = rope.get("partial_rotary_factor") or table.get("partial_rotary_factor") or 1
    pairs = int(_HEAD * share) // 2
    cut = {name: rope[name][:pairs] for name in ("short_factor", "long_factor") if name in rope}
    third = pairs // 3
    sections = {"mrope_section": [pairs - 2 * third, third, third]}
    return rope | cut | (sections if "mrope_section" in rope else {})
