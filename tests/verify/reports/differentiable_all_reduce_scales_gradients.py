"""Tensor-parallel partial outputs are added with the differentiable all-reduce, whose backward
pass adds the identical gradients of all ranks too. Every gradient grows by the number of ranks.

Report: https://github.com/InternLM/xtuner/pull/1004
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn.functional import all_reduce

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(3)


class SumPartials(torch.autograd.Function):
    @staticmethod
    def forward(ctx, partial):
        total = partial.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx, grad):
        return grad


class ParallelMLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(0.4 * torch.randn(8, 6).chunk(world)[rank])
        self.down = nn.Parameter(0.4 * torch.randn(2, 8).chunk(world, dim=1)[rank])

    def forward(self, x):
        partial = F.linear(F.gelu(F.linear(x, self.up)), self.down)
        return SumPartials.apply(partial) if args.fixed else all_reduce(partial)


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = ParallelMLP()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for x, y in zip(inputs, targets, strict=True):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()

output = model(probe)
if rank == 0:
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
