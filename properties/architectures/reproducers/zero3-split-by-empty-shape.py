"""Sarvam's mixture of experts cannot be loaded under ZeRO-3.

The control has stage 2.
"""

import sys

import deepspeed
import torch
import torch.distributed as dist
import transformers
from transformers.integrations import HfDeepSpeedConfig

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
config = transformers.AutoConfig.for_model(
    "sarvam_moe",
    **SIZES,
    head_dim=8,
    moe_intermediate_size=16,
    num_experts=4,
    num_experts_per_tok=2,
)
whole = transformers.AutoModelForCausalLM.from_config(config)
whole.save_pretrained("saved")
dist.barrier()

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes a minute to compile
settings = {
    "train_micro_batch_size_per_gpu": 1,
    "zero_optimization": {"stage": 2 if CONTROL else 3},
}
while_loading = HfDeepSpeedConfig(settings)
loaded = type(whole).from_pretrained("saved")
weights = [model.model.layers[0].self_attn.k_proj.weight for model in (loaded, whole)]
with deepspeed.zero.GatheredParameters(weights[0]):
    torch.testing.assert_close(*weights)
