"""Under Gemma 3n's tp_plan, each rank computes its own cutoff for the sparse activations.

The control has no activation sparsity.
"""

import sys

import torch
import torch.distributed as dist
import transformers
from transformers.distributed import DistributedConfig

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

dist.init_process_group("gloo")
torch.manual_seed(0)
config = transformers.Gemma3nTextConfig(
    **SIZES,
    head_dim=8,
    vocab_size_per_layer_input=32,
    hidden_size_per_layer_input=8,
    laurel_rank=4,
    num_kv_shared_layers=0,
    activation_sparsity_pattern=[0.0 if CONTROL else 0.95, 0.0],
)
whole = transformers.Gemma3nForCausalLM(config)
whole.save_pretrained("saved")
dist.barrier()
plan = DistributedConfig(tp_size=2)
sharded = type(whole).from_pretrained("saved", distributed_config=plan)

ids = torch.randint(3, 32, (2, 8))
with torch.no_grad():
    logits = [model.eval()(ids, use_cache=False).logits for model in (sharded, whole)]
torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-4)
