"""With ensure_weight_tying, add_weighted_adapter leaves the tied head out of the new adapter.

One adapter with weight 1 should give that adapter again. The control's model is not tied.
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

model.add_weighted_adapter(["default"], [1.0], "again", combination_type="cat")
model.set_adapter("again")
print("Adapters on the head:", list(model.lm_head.lora_A))
print("Tied to the embedding:", getattr(model.peft_config["again"], "target_modules_to_tie", None))
torch.testing.assert_close(model(ids).logits, logits, rtol=1e-4, atol=1e-4)
