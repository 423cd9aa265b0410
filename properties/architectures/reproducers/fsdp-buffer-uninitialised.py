"""Loading Falcon-H1 with fsdp_size leaves its buffer mup_vector uninitialised.

The control loads it without FSDP.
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
config = transformers.FalconH1Config(
    **SIZES,
    mamba_d_ssm=32,
    mamba_n_heads=4,
    mamba_d_state=8,
    mamba_chunk_size=8,
    ssm_multipliers=[0.3, 0.4, 0.5, 0.6, 0.7],
)
whole = transformers.FalconH1ForCausalLM(config)
whole.save_pretrained("saved")
dist.barrier()
plan = None if CONTROL else DistributedConfig(fsdp_size=2)
sharded = type(whole).from_pretrained("saved", distributed_config=plan)

buffers = [model.model.layers[0].mamba.mup_vector for model in (sharded, whole)]
torch.testing.assert_close(*buffers)
