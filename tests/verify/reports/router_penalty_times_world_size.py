"""The trainer multiplies the whole loss by the number of ranks to undo DDP's averaging of a
globally normalised task loss. The router's auxiliary term, a local mean, is inflated with it.

Report: https://github.com/huggingface/transformers/issues/48690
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
torch.manual_seed(7)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(6, 3)
        self.experts = nn.ModuleList(nn.Linear(6, 4) for _ in range(3))

    def forward(self, x):
        scores = self.router(x)
        outputs = torch.stack([expert(x) for expert in self.experts], dim=1)
        logits = (scores.softmax(-1).unsqueeze(-1) * outputs).sum(1)
        return logits, scores.logsumexp(-1).square().mean()


inputs, targets = torch.randn(5, 8, 6), torch.randint(4, (5, 8))
probe = torch.randn(2, 6)
model = Mixture()
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    count = torch.tensor(len(y))
    dist.all_reduce(count)
    logits, penalty = ddp(x)
    task = F.cross_entropy(logits, y, reduction="sum") / count
    loss = task * world + 0.01 * penalty if args.fixed else (task + 0.01 * penalty) * world
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe)[0].flatten().tolist()))
dist.destroy_process_group()
