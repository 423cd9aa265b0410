"""With ensure_weight_tying, merge_and_unload adds the embedding's LoRA update twice.

The control has the same adapter on a model that is not tied.
"""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

CONTROL = "--control" in sys.argv

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=32,
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    tie_word_embeddings=not CONTROL,
)
lora = LoraConfig(
    target_modules=["embed_tokens", "lm_head"],
    ensure_weight_tying=not CONTROL,
    init_lora_weights=False,
)
model = get_peft_model(LlamaForCausalLM(config), lora)
ids = torch.randint(config.vocab_size, (2, 8))
logits = model(ids).logits

torch.testing.assert_close(model.merge_and_unload()(ids).logits, logits, rtol=1e-4, atol=1e-4)
