"""What a tensor is for, from the names that model families give their layers."""

import re
from enum import Enum


class Part(Enum):
    """The setting that sizes a layer on the axis that is not the hidden size."""

    VOCABULARY = "vocabulary"
    ATTENTION = "attention width (heads x head size)"
    KEY_VALUE = "number of key-value heads"
    MLP = "MLP's inner size"
    HEAD_SIZE = "head size or head count"
    LABELS = "number of labels"
    POSITIONS = "number of positions"
    EXPERTS = "number of experts"
    HIDDEN = "hidden size"
    OTHER = "layer width"


SPLIT = (Part.VOCABULARY, Part.ATTENTION, Part.KEY_VALUE, Part.MLP, Part.OTHER)
"""The parts that tensor parallelism cuts."""

_ATTENTION = r"\w*(attention|attn)\w*"
# A module's path, the part, and whether that part is the layer's input. The first match counts.
_LAYERS = [
    (r"[qk]_?(layer)?norm|rotary_emb|relative_attention_bias", Part.HEAD_SIZE, False),
    (r"\w*norm\w*|ln(_\w+|\d)?", Part.HIDDEN, False),
    (r"wpe|\w*pos(ition)?(al)?_emb\w*|embed_positions|position_ids", Part.POSITIONS, False),
    (
        r"embed_tokens|\w*(word|tok|token|vocab)_?emb\w*|(input_|src_|tgt_)?emb(edding)?|wte"
        r"|lm_head(\.decoder)?|embed(_in|_out)?"
        r"|embeddings?|output_layer|^(model\.)?output|shared|final_logits_bias"
        r"|predictions(\.decoder)?|vocab_projector",
        Part.VOCABULARY,
        False,
    ),
    (
        r"classifier(\.(out_proj|\d+))?|score|classification_head\.out_proj|qa_outputs"
        r"|^((module|model)\.)?(fc|head)|class_embed(\.\d+)?|cls_score|conv_seg|logits_proj",
        Part.LABELS,
        False,
    ),
    (r"(mlp|\w*moe)\.gate|router", Part.EXPERTS, False),
    (r"[kv]_(proj|lin)|w[kv]|(linear_)?kv(_proj)?|key_value", Part.KEY_VALUE, False),
    (
        r"q_(proj|lin)|wq|\w*qkv\w*|query(_key_value)?|key|value|c_attn|w_pack|to_[qkv]"
        rf"|linear_q|{_ATTENTION}\.([qkv]|in_proj)",
        Part.ATTENTION,
        False,
    ),
    (
        rf"o_proj|out_proj|out_lin|{_ATTENTION}\.(output\.)?(dense|wo|o|(c_|linear_)?proj)",
        Part.ATTENTION,
        True,
    ),
    (
        r"(gate|up|gate_up)_proj|dense_h_to_4h|(linear_)?fc(1|_in)|w1|w3|w13|c_fc|wi(_\d)?"
        r"|intermediate\.dense|lin(ear)?1",
        Part.MLP,
        False,
    ),
    (
        r"down_proj|dense_4h_to_h|(linear_)?fc(2|_out)|w2|c_proj|wo|output\.dense|lin(ear)?2",
        Part.MLP,
        True,
    ),
]
_COMPILED = [(re.compile(rf"(?:^|\.)(?:{path})$"), part, row) for path, part, row in _LAYERS]

_LORA = re.compile(
    r"(?:\.\w?|_)lora(?:_linear_layer|_layer)?[_.]?(?:embedding_)?(a|b|down|up)(?=\.|$).*"
    r"|\.matrix_(a|b)(?=\.|$).*",
    re.IGNORECASE,
)
_QUANTIZED = re.compile(
    r"(?:^|\.)(qweight|qzeros|scales(?:_and_zeros)?|zeros|g_idx|scb|absmax|quant_map|quant_state"
    r"|weight_(?:scale\w*|packed|zero_point|format|shape)|nested_absmax|(?:input|kv?|v)_scale"
    r"|scale_(?:weight|input)|zero_point|\w*_quantizer|_packed_params|\w*fake_quant)(?=\.|$).*",
    re.IGNORECASE,
)
_WRAPPERS = re.compile(
    r"\.(modules_to_save(\.\w+(?=\.))?|original_module|base_layer|_fsdp_wrapped_module|original)"
    r"(?=\.|$)"
)


def layer(name: str) -> tuple[Part, bool]:
    """The part that sizes a tensor's layer, and whether it is the layer's input."""
    module = _WRAPPERS.sub("", _QUANTIZED.sub("", _LORA.sub("", name))).lower()
    module = re.sub(r"[._](weight|bias|inv_freq)$", "", module)
    for candidate in module, name.lower():
        for pattern, part, row in _COMPILED:
            if pattern.search(candidate):
                return part, row
    return Part.OTHER, False


def lora_rank_axis(name: str) -> int | None:
    """The axis that holds the rank, if this is one of LoRA's two matrices."""
    match = _LORA.search(f".{name}")
    if not match:
        return None
    if (match[1] or match[2]).lower() in ("a", "down"):
        return 0
    return 1


def quantizer_field(name: str) -> str | None:
    """What a quantizer keeps under this name, if only a quantizer would."""
    match = _QUANTIZED.search(name)
    return match[1].lower() if match else None


def may_be_transposed(name: str) -> bool:
    """These names belong to a Conv1D, stored [in, out], in some models and a Linear in others."""
    return bool(re.search(r"(^|\.)c_(attn|fc|proj)\.weight$", name))


def is_anonymous(name: str) -> bool:
    return name.removeprefix("Linear.").removeprefix("Conv1D.") in ("weight", "bias")
