"""The optimizer is created before FSDP replaces the parameters with shards, so it holds tensors
that the model no longer uses.

Report: https://github.com/intelligent-machine-learning/dlrover/pull/585
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(6)

inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
if world > 1:
    fully_shard(model, mesh=init_device_mesh("cpu", (world,)))
    if args.fixed:
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    F.mse_loss(model(x), y).backward()
    optimizer.step()
    optimizer.zero_grad()

output = model(probe)
if rank == 0:
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
