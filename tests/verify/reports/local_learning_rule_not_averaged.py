"""Lateral weights learn by a local rule inside the forward pass. DDP only averages gradients, so
these weights drift apart between ranks.

Report: https://github.com/iCog-Labs-Dev/PC-Transformers/pull/135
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
torch.manual_seed(1)


class Lateral(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, width), requires_grad=False)

    def forward(self, h):
        if self.training:
            with torch.no_grad():
                self.weight += 0.1 * (h.T @ h / len(h) - self.weight)
                if args.fixed:
                    dist.all_reduce(self.weight)
                    self.weight /= world
        return h - h @ self.weight


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), Lateral(8), nn.Linear(8, 2))
ddp = DistributedDataParallel(model)
optimizer = torch.optim.SGD([p for p in ddp.parameters() if p.requires_grad], lr=0.1)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
model.eval()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
