"""Jamba ignores seq_idx, so its Mamba layers carry one packed text into the next.

The control has attention in every layer.
"""

import sys

import torch
import transformers

CONTROL = "--control" in sys.argv
SIZES = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

torch.manual_seed(0)
config = transformers.JambaConfig(
    **SIZES,
    num_experts=1,
    num_experts_per_tok=1,
    attn_layer_period=1 if CONTROL else 2,
    attn_layer_offset=0,
)
model = transformers.JambaForCausalLM(config).eval()

texts = torch.randint(3, 32, (2, 8))
collator = transformers.DataCollatorWithFlattening(
    return_flash_attn_kwargs=True, return_seq_idx=True
)
batch = collator([{"input_ids": text.tolist()} for text in texts])
with torch.no_grad():
    packed = model(**batch, use_cache=False).logits[0, 8:]
    alone = model(texts[1:], use_cache=False).logits[0]
torch.testing.assert_close(packed, alone, rtol=1e-3, atol=1e-4)
