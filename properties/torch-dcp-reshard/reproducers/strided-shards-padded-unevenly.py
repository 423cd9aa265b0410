"""A full state dict cannot be loaded under FSDP2 with tensor parallelism if the rows are uneven.

`_StridedShard._shard_tensor` fails an assertion. The control has rows that the ranks divide.
"""

import sys

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

CONTROL = "--control" in sys.argv
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))

torch.manual_seed(0)
model = torch.nn.Linear(4, 8 if CONTROL else 9, bias=False)
whole = torch.randn_like(model.weight)
parallelize_module(model, mesh["tp"], ColwiseParallel())
fully_shard(model, mesh=mesh["dp"])
set_model_state_dict(model, {"weight": whole}, options=StateDictOptions(full_state_dict=True))
torch.testing.assert_close(model.weight.full_tensor(), whole)
