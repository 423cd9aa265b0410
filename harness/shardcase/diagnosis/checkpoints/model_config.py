"""A hub folder's config.json, held against the weights, and the other files beside them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import (
    attempt,
    check_json,
    count,
    label,
    matching,
    read_settings,
    sequence,
    table,
)
from shardcase.diagnosis.checkpoints.tensors import Tensor
from shardcase.models import keys

_COMPANION = re.compile(
    r"(generation_config|tokenizer(_config)?|special_tokens_map|added_tokens|vocab"
    r"|(pre)?processor_config|scheduler_config)\.json"
)
_VOCABULARY = re.compile(r"tokenizer\.json|.*\.(model|tiktoken|spm)|vocab.*|tekken\.json")
_WRAPPED = re.compile(r"(module|_orig_mod|_fsdp_wrapped_module)\.")

# Only names under these prefixes are judged: towers and heads have sizes of their own.
_ROOT = (
    r"(?:(?:model\.)?language_model\.)?"
    r"(?:(?:model|model\.text_model|transformer|gpt_neox|backbone|bert|roberta|deberta|electra|distilbert|biogpt)\.)?"
)
_STACK = r"(?:(?:en|de)coder\.|transformer\.)?(?:layers?|h|block)|transformer\.blocks"
_BLOCK = re.compile(rf"({_ROOT}(?:{_STACK}))\.(\d{{1,5}})\.(.+)")
_TABLE = r"embed_tokens|wte|embed_in|(?:embeddings\.)?word_embeddings|shared"
_EMBEDDING = re.compile(rf"{_ROOT}(?:decoder\.)?(?:{_TABLE})\.weight")
_HEAD = re.compile(r"(.*\.)?(lm_head|embed_out|output_layer|output|head)\..*")
_EXPERT = re.compile(r"(?:mlp|block_sparse_moe)\.experts\.(\d{1,5})\.")
# Tokens that these models embed and do not count.
_EXTRA_ROWS = {"mllama": 8, "moshi": 1}
_DEPTHS = {"layers": keys.LAYERS, "encoder": keys.ENCODER_LAYERS, "decoder": keys.DECODER_LAYERS}


def read(checkpoint: Checkpoint) -> dict[str, Any]:
    """The configuration, empty if there is none, with the small files beside it checked."""
    folder = checkpoint.path
    config = read_settings(folder / "config.json", checkpoint.missing)
    for library in ("transformers", "_diffusers"):
        if version := label(config.get(f"{library}_version")):
            checkpoint.writer = f"{library.lstrip('_')} {version}"
    names = [match[0] for match in matching(_COMPANION, folder)]
    for name in names:
        attempt(check_json, folder / name, checkpoint.missing)
    if "generation_config.json" in names and not os.path.lexists(folder / "config.json"):
        checkpoint.missing.append("config.json is missing.")
    if "auto_map" in config:
        checkpoint.unchecked.append("The model's own code, which auto_map names, was not checked.")
    vocabularies = [match[0] for match in matching(_VOCABULARY, folder)]
    if "tokenizer_config.json" in names and "tokenizer.json" not in names:
        read_instead = "no vocabulary"
        if vocabularies:
            read_instead = f"{some(vocabularies)} cannot be checked"
        checkpoint.unchecked.append(f"The tokenizer has no tokenizer.json, and {read_instead}.")
    elif "tokenizer.json" in names and "tokenizer_config.json" not in names:
        checkpoint.unchecked.append("There is no tokenizer_config.json. Older folders have none.")
    return config


def check(checkpoint: Checkpoint, config: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Compare the sizes in config.json with the tensors whose names are familiar."""
    if not config:
        return
    if tensors and all(map(_WRAPPED.match, tensors)):
        checkpoint.disagreements.append(
            f"Every name has a wrapper's prefix, which no loader expects: {some(tensors)}."
        )
        return
    sizes = table(config.get("text_config")) or config
    blocks = [match for name in tensors if (match := _BLOCK.fullmatch(name))]
    if sizes is not config or "encoder_config" in config:
        # Beside a language model, an encoder is another tower.
        blocks = [block for block in blocks if "encoder" not in block[1]]
    embeddings = {name: t for name, t in tensors.items() if _EMBEDDING.fullmatch(name)}
    verdicts = [
        *_depths(sizes, blocks),
        *_embeddings(sizes, embeddings),
        *_projections(sizes, blocks, tensors),
    ]
    if not verdicts:
        checkpoint.unchecked.append(
            "The tensors' shapes were not held against config.json: their names, or its sizes, "
            "are unfamiliar."
        )
    faults = dict(filter(None, verdicts))
    texts = [f"config.json says {stated}, but {found}." for stated, found in faults.items()]
    generates = any(str(a).endswith("ForCausalLM") for a in sequence(config.get("architectures")))
    untied = config.get("tie_word_embeddings") is False
    if generates and untied and embeddings and not any(map(_HEAD.fullmatch, tensors)):
        texts.append("config.json says tie_word_embeddings=false, but the weights have no lm_head.")
    if "auto_map" in config:
        checkpoint.unchecked += [f"{text} The model's own code may mean it so." for text in texts]
    else:
        checkpoint.disagreements += texts


Verdict = tuple[str, str] | None
"""What the configuration states and what the weights hold, or None where they agree."""


def _verdict(agrees: bool, stated: str, found: str) -> Verdict:
    if agrees:
        return None
    return stated, found


def _stated(sizes: dict[str, Any], names: tuple[str, ...]) -> tuple[str, int]:
    """The first of these keys that gives a size, with that size."""
    return next(((key, size) for key in names if (size := count(sizes.get(key)))), ("", 0))


def _depths(sizes: dict[str, Any], blocks: list[re.Match[str]]) -> Iterator[Verdict]:
    """The number of layers in each stack of blocks."""
    stacks: dict[str, set[int]] = defaultdict(set)
    for block in blocks:
        stacks[block[1]].add(int(block[2]))
    # Multi-token prediction may add its layers after the model's own.
    extra = count(sizes.get("num_nextn_predict_layers")) or 0
    # A model that loops over its layers may count each pass.
    if any("loop" in key for key in sizes):
        return
    for stack, held in stacks.items():
        role = next((role for role in ("encoder", "decoder") if role in stack), "layers")
        key, depth = _stated(sizes, _DEPTHS[role])
        if depth:
            lost = sorted(set(range(min(depth, 10**5))) - held)
            found = f"the weights hold {len(held)} in {stack}"
            if lost:
                found += f", without {some(lost)}"
            yield _verdict(not lost and len(held) <= depth + extra, f"{key}={depth}", found)


def _embeddings(sizes: dict[str, Any], embeddings: dict[str, Tensor]) -> Iterator[Verdict]:
    """The rows and the width of each embedding."""
    key, vocabulary = _stated(sizes, keys.VOCABULARY)
    family = (label(sizes.get("model_type")) or "").partition("_")[0]
    rows = vocabulary + _EXTRA_ROWS.get(family, 0)
    width_key, width = _stated(sizes, (*keys.EMBEDDING_WIDTH, *keys.HIDDEN))
    for name, tensor in embeddings.items():
        if _is_plain_matrix(tensor):
            found = f"{name} is {list(tensor.shape)}"
            if vocabulary:
                yield _verdict(tensor.shape[0] == rows, f"{key}={vocabulary}", found)
            if width:
                yield _verdict(tensor.shape[1] == width, f"{width_key}={width}", found)


def _projections(
    sizes: dict[str, Any], blocks: list[re.Match[str]], tensors: Mapping[str, Tensor]
) -> Iterator[Verdict]:
    """The rows of the blocks' projections, and the number of experts."""
    inner, heads = count(sizes.get("intermediate_size")), count(sizes.get("num_attention_heads"))
    groups = count(sizes.get("num_key_value_heads"))
    size = count(sizes.get("head_dim")) or (heads and _stated(sizes, keys.HIDDEN)[1] // heads)
    rows = {}
    if inner:
        for name in ("mlp.gate_proj", "intermediate.dense", "mlp.dense_h_to_4h"):
            rows[f"{name}.weight"] = f"intermediate_size={inner}", {inner}
    if size and heads:
        # Gated attention keeps its gate in the same projection.
        wanted = {heads * size, 2 * heads * size}
        rows["self_attn.q_proj.weight"] = f"{heads} attention heads of size {size}", wanted
    if size and groups:
        rows["self_attn.k_proj.weight"] = (
            f"{groups} key-value heads of size {size}",
            {groups * size},
        )
    # Latent attention has sizes of their own.
    if sizes.get("kv_lora_rank"):
        rows = {name: row for name, row in rows.items() if not name.startswith("self_attn")}
    for name, (stated, wanted) in rows.items():
        shapes = {block[0]: tensors[block[0]] for block in blocks if block[3] == name}
        plain = {n: t.shape for n, t in shapes.items() if _is_plain_matrix(t)}
        # A hybrid model has blocks of several sizes, and one that fits is enough.
        if any(shape[0] in wanted for shape in plain.values()):
            yield None
        elif plain:
            yield stated, f"{min(plain)} is {list(plain[min(plain)])}"
    key, experts = _stated(sizes, keys.EXPERTS)
    held = {int(match[1]) for block in blocks if (match := _EXPERT.match(block[3]))}
    if experts and held:
        yield _verdict(len(held) == experts, f"{key}={experts}", f"the weights hold {len(held)}")


def _is_plain_matrix(tensor: Tensor) -> bool:
    """bitsandbytes packs a matrix into one column, of any type."""
    return len(tensor.shape) == 2 and "float" in tensor.dtype and tensor.shape[1] > 1
