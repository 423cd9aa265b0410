"""Each rank reads only the checkpoint piece that bears its number. With fewer ranks than pieces
all names are still found, and part of every weight stays empty.

Report: https://github.com/sgl-project/sglang/pull/36438
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--save", type=Path, required=True)
parser.add_argument("--pieces", type=int, default=1)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(28)


def build(width):
    return nn.Sequential(
        nn.Linear(6, width, bias=False), nn.GELU(), nn.Linear(width, 2, bias=False)
    )


SPLIT_DIM = {"0.weight": 0, "2.weight": 1}
inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = build(8)
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    for i in range(args.pieces):
        state = model.state_dict()
        piece = {
            key: state[key].chunk(args.pieces, dim)[i].clone() for key, dim in SPLIT_DIM.items()
        }
        torch.save(piece, args.save / f"piece-{i}.pt")
dist.barrier()

served = build(8 // world).requires_grad_(False)
per_rank = args.pieces // world
mine = range(rank * per_rank, (rank + 1) * per_rank) if args.fixed else [rank]
pieces = [torch.load(args.save / f"piece-{i}.pt") for i in mine]
for key, p in served.named_parameters():
    dim = SPLIT_DIM[key]
    weight = torch.cat([piece[key] for piece in pieces], dim)
    p.zero_().narrow(dim, 0, weight.shape[dim]).copy_(weight)
output = served(probe)
dist.all_reduce(output)

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
