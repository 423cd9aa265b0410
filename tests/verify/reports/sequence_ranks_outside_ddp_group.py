"""With every rank used for sequence parallelism, the data-parallel group given to DDP has one
member. Gradients from the other slices of the sequence never arrive.

Report: https://github.com/ByteDance-Seed/VeOmni/pull/1086
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(2)

mesh = init_device_mesh("cpu", (1, world), mesh_dim_names=("dp", "sp"))
tokens = torch.randint(12, (5, 4, 9))
probe = torch.tensor([3])
model = nn.Sequential(nn.Embedding(12, 8), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 12))
group = dist.group.WORLD if args.fixed else mesh.get_group("dp")
ddp = DistributedDataParallel(model, process_group=group)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.01)
for batch in tokens:
    x = batch[:, :-1].chunk(world, dim=1)[mesh.get_local_rank("sp")]
    y = batch[:, 1:].chunk(world, dim=1)[mesh.get_local_rank("sp")]
    optimizer.zero_grad()
    F.cross_entropy(ddp(x).flatten(0, 1), y.flatten()).backward()
    nn.utils.clip_grad_norm_(ddp.parameters(), 1.0)
    optimizer.step()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
