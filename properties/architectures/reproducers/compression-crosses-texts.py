"""DeepSeek-V4's compressed attention reads earlier texts of a packed row.

The control has only sliding attention.
"""

import sys

import torch
import transformers

CONTROL = "--control" in sys.argv

torch.manual_seed(0)
kind = "sliding_attention" if CONTROL else "heavily_compressed_attention"
config = transformers.DeepseekV4Config(
    vocab_size=32,
    hidden_size=32,
    moe_intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=4,
    head_dim=16,
    q_lora_rank=16,
    o_lora_rank=16,
    o_groups=2,
    n_routed_experts=2,
    num_experts_per_tok=2,
    layer_types=[kind],
    mlp_layer_types=["moe"],
    initializer_range=0.2,
    compress_rates={"compressed_sparse_attention": 2, "heavily_compressed_attention": 4},
)
model = transformers.DeepseekV4ForCausalLM(config).eval()

texts = torch.randint(3, 32, (2, 8))
collator = transformers.DataCollatorWithFlattening(
    return_flash_attn_kwargs=True, return_seq_idx=True
)
batch = collator([{"input_ids": text.tolist()} for text in texts])
with torch.no_grad():
    packed = model(**batch, use_cache=False).logits[0, 8:]
    alone = model(texts[1:], use_cache=False).logits[0]
torch.testing.assert_close(packed, alone, rtol=1e-3, atol=1e-4)
