"""The same architecture made tiny, with what makes it awkward to shard left in."""

import re
from dataclasses import dataclass
from itertools import cycle, islice
from math import lcm

from shardcase.models import keys
from shardcase.preflight.files import Config, Table
from shardcase.preflight.model import NAMES, Model, Size

_RANDOM = re.compile(r"dropout|pdrop|layerdrop|jitter|drop_path")
_HEAD = 16
_MOST_QUERIES = 16
"""For each key/value head."""
_MOST_KINDS_OF_LAYER = 4
_ALWAYS_GIVEN: dict[Size, str] = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "vocabulary": "vocab_size",
}
"""A file that leaves one of these out gets the architecture's default, which is full-size."""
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
class Degree:
    """A degree of the real launch, and the miniature's. What divides by one does by the other."""

    real: int = 1
    tiny: int = 1

    def like(self, size: int | None, least: int, step: int = 1) -> int:
        """The first number from `least` that divides, or does not, as the real size does."""
        divides = (size or 0) % self.real == 0
        for number in range(least, least + step * self.tiny, step):
            if (number % self.tiny == 0) == divides:
                return number
        return least


@dataclass(frozen=True)
class Cuts:
    """The degrees that cut a model's sizes."""

    heads: Degree = Degree()
    features: Degree = Degree()
    experts: Degree = Degree()
    stages: int = 1


def shrunk(model: Model, cuts: Cuts, *, every_expert: bool) -> Model:
    """With `every_expert`, each token goes to all experts, so that no rounding can reroute it."""
    dropped = (*_DROPPED, "vision_config")
    table = {name: value for name, value in model.table.items() if name not in dropped}
    table |= {"model_type": model.type, "use_cache": False}
    if model.tied is not None:
        table["tie_word_embeddings"] = model.tied
    sizes = _tiny_sizes(model, cuts)
    sizes["layers"] = _keep_each_kind_of_layer(table, model.size("layers"), cuts.stages)
    _set_sizes(table, sizes)
    if model.tower and not model.size("heads"):  # the defaults that it leaves out are full-size
        table |= {"num_key_value_heads": sizes["heads"], "head_dim": _HEAD}
    for name, value in table.items():
        if type(value) is int and name in _CAPS:
            table[name] = min(value, _CAPS[name])
        elif name.endswith(("_token_id", "_token_index")) and value is not None:
            table[name] = int(not name.startswith("pad"))  # inside the tiny vocabulary
        elif _RANDOM.search(name) and type(value) is float:
            table[name] = 0.0
        elif name in ("rope_scaling", "rope_parameters") and isinstance(value, dict):
            table[name] = _rope(value, table)
    _set_routing(table, sizes["experts"], every_expert)
    return Model(Config(model.file.path, table))


def _tiny_sizes(model: Model, cuts: Cuts) -> dict[Size, int]:
    heads, kv_heads = _tiny_heads(model, cuts.heads)
    hidden = heads * _HEAD
    if model.size("head_size") and model.attention_width != model.size("hidden"):
        hidden *= 2  # code that takes one for the other must still fail
    vocabulary = cuts.features
    if vocabulary.real == 1:
        vocabulary = Degree(2, 2)  # an odd one makes uneven shards under FSDP
    experts = 1
    if model.experts:
        experts = cuts.experts.like(model.experts, 4)
    return {
        "hidden": hidden,
        "heads": heads,
        "kv_heads": kv_heads,
        "head_size": _HEAD,
        "inner": cuts.features.like(model.size("inner"), 96),
        "vocabulary": vocabulary.like(model.size("vocabulary"), 120),
        "experts": experts,
        "expert_inner": cuts.features.like(model.size("expert_inner"), 48),
        "shared_inner": cuts.features.like(model.size("shared_inner"), 48),
    }


def _tiny_heads(model: Model, degree: Degree) -> tuple[int, int]:
    """Query heads and key/value heads, in the real ratio where the degree allows it."""
    real_heads, real_kv = model.size("heads") or 1, model.kv_heads or 1
    queries = max(1, real_heads // real_kv)
    if queries > _MOST_QUERIES:
        queries = 4 + queries % 2
    multi_query = real_kv == 1 and real_heads > 1
    shared_by_ranks = real_kv < degree.real and degree.real % real_kv == 0
    kv = degree.like(real_kv, 2)
    if multi_query or shared_by_ranks:
        kv = 1
    step = kv
    if kv % degree.tiny == 0:
        step = kv * degree.tiny
    return degree.like(real_heads, kv * queries, step), kv


def _set_sizes(table: Table, sizes: dict[Size, int]) -> None:
    for what, size in sizes.items():
        given = [name for name in NAMES[what] if table.get(name)]
        if given:
            table |= dict.fromkeys(given, size)
        elif what in _ALWAYS_GIVEN:
            table[_ALWAYS_GIVEN[what]] = size
        elif what == "inner" and not table.keys() & keys.INNER:
            table[keys.INNER[0]] = size


def _set_routing(table: Table, experts: int, every_expert: bool) -> None:
    chosen = 2
    if every_expert:
        chosen = experts
    for name in keys.EXPERTS_PER_TOKEN:
        if table.get(name):
            table[name] = chosen
    if groups := table.get("n_group"):
        if experts % groups:
            table |= {"n_group": 1, "topk_group": 1}
        elif every_expert:
            table["topk_group"] = groups


def _keep_each_kind_of_layer(table: Table, layers: int | None, stages: int) -> int:
    """Cuts the lists that have an entry for each layer, and returns how many layers are left."""
    numbered = [name for name in ("mlp_only_layers", "moe_layers") if table.get(name)]
    table |= {name: [0] for name in numbered}
    if isinstance(pattern := table.get("hybrid_override_pattern"), str):  # a letter for each
        letters = list(dict.fromkeys(pattern))
        count = lcm(len(letters), stages)
        table["hybrid_override_pattern"] = "".join(islice(cycle(letters), count))
        return count
    lists = {
        name: value
        for name, value in table.items()
        if isinstance(value, list) and len(value) == layers and re.search("layer|block", name)
        if name not in numbered
    }
    kinds = [str(entries) for entries in zip(*lists.values(), strict=True)]
    firsts = sorted({kinds.index(kind) for kind in kinds})[:_MOST_KINDS_OF_LAYER]
    count = max(2, len(firsts))
    count += -count % stages
    for name, value in lists.items():
        table[name] = [value[index] for index in islice(cycle(firsts), count)]
    return count


def _rope(rope: Table, table: Table) -> Table:
    """Its lists have an entry for each pair of a head's rotated features."""
    share = rope.get("partial_rotary_factor") or table.get("partial_rotary_factor") or 1
    pairs = int(_HEAD * share) // 2
    rope = dict(rope)
    for name in rope.keys() & {"short_factor", "long_factor"}:
        rope[name] = rope[name][:pairs]
    if "mrope_section" in rope:
        third = pairs // 3
        rope["mrope_section"] = [pairs - 2 * third, third, third]
    return rope
