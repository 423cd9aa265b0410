"""Under ZeRO-3, from_pretrained loses the final norm of a DeepSeek-V4 that transformers saved.

The control has stage 2.
"""

import sys

import deepspeed
import torch
import torch.distributed as dist
import transformers
from transformers.integrations import HfDeepSpeedConfig

CONTROL = "--control" in sys.argv

dist.init_process_group("gloo")
torch.manual_seed(0)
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
    layer_types=["sliding_attention"],
    mlp_layer_types=["moe"],
)
whole = transformers.DeepseekV4ForCausalLM(config)
torch.nn.init.normal_(whole.model.norm.weight)
whole.save_pretrained("saved")
dist.barrier()

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes a minute to compile
settings = {
    "train_micro_batch_size_per_gpu": 1,
    "zero_optimization": {"stage": 2 if CONTROL else 3},
}
while_loading = HfDeepSpeedConfig(settings)
loaded = type(whole).from_pretrained("saved")
with deepspeed.zero.GatheredParameters(loaded.model.norm.weight):
    torch.testing.assert_close(loaded.model.norm.weight, whole.model.norm.weight)
