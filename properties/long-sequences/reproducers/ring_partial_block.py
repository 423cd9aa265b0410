"""In float32, context_parallel fails unless each rank has a multiple of 64 tokens

With --control, each rank has 64 tokens, and not 96.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.tensor.experimental import _attention, context_parallel
from torch.nn import functional

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
mesh = dist.init_device_mesh("cuda", (2,))
torch.manual_seed(0)
length = 128 if "--control" in sys.argv else 192
inputs = [torch.randn(1, 2, length, 8).cuda() for _ in range(3)]  # float32, so not the flash kernel

expected = functional.scaled_dot_product_attention(*inputs, is_causal=True)
with context_parallel(mesh, buffers=inputs, buffer_seq_dims=[2, 2, 2]):
    own = functional.scaled_dot_product_attention(*inputs, is_causal=True)
torch.testing.assert_close(_attention.context_parallel_unshard(mesh, [own], [2])[0], expected)
dist.destroy_process_group()
