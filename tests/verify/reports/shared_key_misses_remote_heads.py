"""One replicated key component is shared by attention heads that are split over ranks. Its
gradient only includes the local heads, although the forward pass is right.

Report: https://github.com/pytorch/torchtitan/pull/1373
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
torch.manual_seed(5)


def summed(tensor):
    total = tensor.detach().clone()
    dist.all_reduce(total)
    return total


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Parameter(0.4 * torch.randn(4, 6, 5).chunk(world)[rank])
        self.key = nn.Parameter(0.4 * torch.randn(4, 6, 3).chunk(world)[rank])
        self.value = nn.Parameter(0.4 * torch.randn(4, 6, 2).chunk(world)[rank])
        self.shared_key = nn.Linear(6, 2, bias=False)

    def forward(self, x):
        x = x.unsqueeze(1)
        shared = self.shared_key(x)
        if args.fixed:
            shared.register_hook(summed)
        key = torch.cat([x @ self.key, shared.expand(-1, len(self.key), -1, -1)], dim=-1)
        heads = F.scaled_dot_product_attention(x @ self.query, key, x @ self.value)
        partial = heads.sum(1)
        return summed(partial) + (partial - partial.detach())


inputs, targets = torch.randn(5, 4, 3, 6), torch.randn(5, 4, 3, 2)
probe = torch.randn(1, 3, 6)
model = Attention()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
for x, y in zip(inputs, targets, strict=True):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()

output = model(probe)
if rank == 0:
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
