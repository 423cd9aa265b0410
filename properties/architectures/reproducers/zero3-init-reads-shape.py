"""BLT cannot be loaded under ZeRO-3.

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
part = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
local = part | {"hidden_size_global": 16}
config = transformers.BltConfig(
    encoder_hash_byte_group_vocab=8,
    patcher_config=part,
    global_config=part,
    encoder_config=local,
    decoder_config=local,
)
whole = transformers.BltForCausalLM(config)
whole.save_pretrained("saved")
dist.barrier()

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes a minute to compile
settings = {
    "train_micro_batch_size_per_gpu": 1,
    "zero_optimization": {"stage": 2 if CONTROL else 3},
}
while_loading = HfDeepSpeedConfig(settings)
loaded = type(whole).from_pretrained("saved")
with deepspeed.zero.GatheredParameters(loaded.lm_head.weight):
    torch.testing.assert_close(loaded.lm_head.weight, whole.lm_head.weight)
