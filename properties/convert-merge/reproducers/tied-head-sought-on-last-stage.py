"""The last pipeline stage of a tied Llama cannot be loaded, for want of lm_head.weight.

The control is a tied Qwen2. Only that stage's output layer is built, so that no GPU is needed.
"""

import sys

import torch
import torch.distributed as dist
from mbridge import AutoBridge
from megatron.core import parallel_state
from transformers import AutoConfig, AutoModelForCausalLM

CONTROL = "--control" in sys.argv
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel()

config = AutoConfig.for_model(
    "qwen2" if CONTROL else "llama",
    vocab_size=32,
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)
model = AutoModelForCausalLM.from_config(config)
model.save_pretrained("tied")

# In a pipeline, GPTModel gives the last stage a copy of the tied weight under this name.
stage = torch.nn.ModuleDict({"output_layer": torch.nn.Linear(16, 32, bias=False)})
AutoBridge.from_pretrained("tied", dtype=torch.float32).load_weights([stage], "tied")
torch.testing.assert_close(stage["output_layer"].weight, model.lm_head.weight)
