"""Accumulation averages the per-token means of the micro-batches, which gives the tokens of short
completions too much weight.

Report: https://github.com/ml-explore/mlx-lm/pull/1413
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--accum", type=int, default=1)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(14)

tokens, probe = torch.randint(10, (5, 8, 9)), torch.tensor([4])
inputs, targets = tokens[..., :-1], tokens[..., 1:].clone()
targets[torch.arange(8) < torch.randint(1, 8, (5, 8, 1))] = -100
model = nn.Sequential(nn.Embedding(10, 8), nn.Tanh(), nn.Linear(8, 10))
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    all_tokens = (targets[step] != -100).sum()
    optimizer.zero_grad()
    for micro_x, micro_y in zip(x.chunk(args.accum), y.chunk(args.accum), strict=True):
        loss = F.cross_entropy(ddp(micro_x).flatten(0, 1), micro_y.flatten())
        share = (micro_y != -100).sum() * world / all_tokens if args.fixed else 1 / args.accum
        (loss * share).backward()
    optimizer.step()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
