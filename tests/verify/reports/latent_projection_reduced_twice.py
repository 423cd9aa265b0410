"""A replicated low-rank projection feeds a column-parallel layer that already sums its input
gradient over ranks. The trainer then sums the projection's gradient a second time.

Report: https://github.com/inclusionAI/AReno/pull/496
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(4)


def summed(tensor):
    total = tensor.detach().clone()
    dist.all_reduce(total)
    return total


class LatentBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.compress = nn.Sequential(nn.Linear(6, 4, bias=False), nn.RMSNorm(4))
        self.expand = nn.Parameter(0.4 * torch.randn(8, 4).chunk(world)[rank])
        self.out = nn.Parameter(0.4 * torch.randn(2, 8).chunk(world, dim=1)[rank])

    def forward(self, x):
        latent = self.compress(x)
        if not args.fixed:
            latent.register_hook(summed)
        partial = F.linear(F.silu(F.linear(latent, self.expand)), self.out)
        return summed(partial) + (partial - partial.detach())


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = LatentBlock()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x, y in zip(inputs, targets, strict=True):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    for p in model.compress.parameters():
        dist.all_reduce(p.grad)
    optimizer.step()

output = model(probe)
if rank == 0:
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
