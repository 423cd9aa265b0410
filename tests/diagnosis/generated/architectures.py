"""Published models' sizes. Depth is cut to one layer, since the others only repeat its lines."""

_NAMES = {
    "gpt2": ("n_embd", "n_inner", "n_head", None, "n_layer"),
    "opt": ("hidden_size", "ffn_dim", "num_attention_heads", None, "num_hidden_layers"),
    "bloom": ("hidden_size", None, "n_head", None, "n_layer"),
    "t5": ("d_model", "d_ff", "num_heads", None, "num_layers"),
}
_USUAL = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "num_hidden_layers",
)
_AUTO = {"bert": "AutoModelForSequenceClassification", "t5": "AutoModelForSeq2SeqLM"}

# Smallest first: hidden size, inner size, heads, key/value heads, vocabulary.
SIZES = {
    "llama": [
        (576, 1536, 9, 3, 49152),
        (2048, 5632, 32, 4, 32000),
        (4096, 11008, 32, 32, 32000),
        (4096, 14336, 32, 8, 128256),
        (5120, 13824, 40, 40, 32000),
        (8192, 28672, 64, 8, 128256),
    ],
    "qwen2": [
        (896, 4864, 14, 2, 151936),
        (1536, 8960, 12, 2, 151936),
        (3584, 18944, 28, 4, 152064),
    ],
    "mistral": [(4096, 14336, 32, 8, 32000), (6144, 16384, 48, 8, 32768)],
    "phi3": [(3072, 8192, 32, 32, 32064), (5120, 17920, 40, 10, 32064)],
    "gpt_neox": [(512, 2048, 8, None, 50304), (1024, 4096, 16, None, 50304)],
    "gpt2": [(768, 3072, 12, None, 50257), (1024, 4096, 16, None, 50257)],
    "opt": [(768, 3072, 12, None, 50272), (2048, 8192, 32, None, 50272)],
    "bloom": [(1024, None, 16, None, 250880), (2048, None, 16, None, 250880)],
    "bert": [(768, 3072, 12, None, 30522), (1024, 4096, 16, None, 30522)],
    "t5": [(512, 2048, 8, None, 32128), (768, 3072, 12, None, 32128)],
}
SMALL = ["llama", "gpt_neox", "opt", "bert", "t5"]
"""Those whose smallest size is cheap enough to hold in memory."""
LORA_TARGETS = {
    "phi3": ["qkv_proj", "o_proj"],
    "gpt_neox": ["query_key_value"],
    "bloom": ["query_key_value"],
    "gpt2": ["c_attn"],
    "bert": ["query", "value"],
    "t5": ["q", "v"],
}


def model(family, size, layers=1, **changes):
    named = zip(_NAMES.get(family, _USUAL), (*size[:4], layers), strict=True)
    config = {name: value for name, value in named if name and value}
    return {
        "auto": _AUTO.get(family, "AutoModelForCausalLM"),
        "config": {"model_type": family, "vocab_size": size[4], **config, **changes},
    }
