"""With round_robin_gradients, safe_get_full_fp32_param returns another parameter's values.

The control leaves that option off.
"""

import sys

import deepspeed
import torch
from deepspeed.utils import safe_get_full_fp32_param

CONTROL = "--control" in sys.argv
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # optional, and slow to compile

torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in range(4)))
zero = {"stage": 2, "reduce_bucket_size": 100, "round_robin_gradients": not CONTROL}
config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero}
optimizer = torch.optim.AdamW(model.parameters())
deepspeed.initialize(model=model, optimizer=optimizer, config=config)

weight = model[1].weight
torch.testing.assert_close(safe_get_full_fp32_param(weight), weight.detach())
