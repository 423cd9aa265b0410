"""The loss sum is all-reduced in place and divided by the global token count before backward.
Autograd sees only the local share, which is then averaged, so the step shrinks by the number of
ranks.

Report: https://github.com/verl-project/verl-SpeCo/pull/29
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(8)

inputs, targets = torch.randint(10, (5, 4, 6)), torch.randint(10, (5, 4, 6))
targets[torch.rand(5, 4, 6) < 0.3] = -100
probe = torch.tensor([2])
model = nn.Sequential(nn.Embedding(10, 8), nn.Tanh(), nn.Linear(8, 10))
ddp = DistributedDataParallel(model)
optimizer = torch.optim.SGD(ddp.parameters(), lr=0.2)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    total = F.cross_entropy(ddp(x).flatten(0, 1), y.flatten(), reduction="sum")
    count = (y != -100).sum()
    dist.all_reduce(count)
    if args.fixed:
        total = total * world
    else:
        dist.all_reduce(total)
    optimizer.zero_grad()
    (total / count).backward()
    nn.utils.clip_grad_norm_(ddp.parameters(), 1.0)
    optimizer.step()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
