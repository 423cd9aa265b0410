"""A dequantised GPT-2 saves a checkpoint that from_pretrained cannot load.

The control is a Llama, whose layers are Linear to begin with.
"""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

CONTROL = "--control" in sys.argv

config = AutoConfig.for_model(
    "llama" if CONTROL else "gpt2",
    vocab_size=32,
    hidden_size=64,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
)
AutoModelForCausalLM.from_config(config).save_pretrained("original")
four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
model = AutoModelForCausalLM.from_pretrained(
    "original", quantization_config=four_bits, device_map="cpu"
).dequantize()
model.save_pretrained("dequantised")

loaded = AutoModelForCausalLM.from_pretrained("dequantised")
ids = torch.randint(config.vocab_size, (2, 8))
torch.testing.assert_close(loaded(ids).logits, model.eval()(ids).logits)
