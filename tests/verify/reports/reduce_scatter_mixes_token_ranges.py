"""The sequence-parallel reduce-scatter slices each rank's partial output first and sums
afterwards, which adds up activations of different tokens.

Report: https://github.com/inclusionAI/AReno/issues/511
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
torch.manual_seed(9)


class ReduceScatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, partial):
        if args.fixed:
            total = partial.clone()
            dist.all_reduce(total)
            return total.chunk(world)[rank].clone()
        piece = partial.chunk(world)[rank].clone()
        dist.all_reduce(piece)
        return piece

    @staticmethod
    def backward(ctx, grad):
        pieces = [torch.empty_like(grad) for _ in range(world)]
        dist.all_gather(pieces, grad.contiguous())
        return torch.cat(pieces)


class ParallelMLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(0.4 * torch.randn(8, 6).chunk(world)[rank])
        self.down = nn.Parameter(0.4 * torch.randn(2, 8).chunk(world, dim=1)[rank])

    def forward(self, x):
        return ReduceScatter.apply(F.linear(F.gelu(F.linear(x, self.up)), self.down))


inputs, targets, probe = torch.randn(5, 8, 6), torch.randn(5, 8, 2), torch.randn(8, 6)
model = ParallelMLP()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
for x, y in zip(inputs, targets, strict=True):
    optimizer.zero_grad()
    (F.mse_loss(model(x), y.chunk(world)[rank]) / world).backward()
    optimizer.step()

output = model(probe)[:2]
if rank == 0:
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
