"""The moving average counts its updates in a Python integer that the state dict omits. After a
resume its decay warms up again and washes out the saved average.

Report: https://github.com/lightly-ai/lightly-train/pull/892
"""

import argparse
import copy
import math
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--stop", type=int, default=6)
parser.add_argument("--save", type=Path, required=True)
parser.add_argument("--resume", type=Path)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(23)


class Average(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.net = copy.deepcopy(source).requires_grad_(False)
        if args.fixed:
            self.register_buffer("count", torch.tensor(0))
        else:
            self.count = 0

    def update(self, source):
        self.count += 1
        for mean, p in zip(self.net.parameters(), source.parameters(), strict=True):
            mean.lerp_(p.detach(), max(0.01, math.exp(-int(self.count) / 3)))


inputs, targets = torch.randn(6, 8, 6), torch.randn(6, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
average = Average(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
start = 0
if args.resume:
    state = torch.load(args.resume / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"]
    average.load_state_dict(state["average"])
ddp = DistributedDataParallel(model)
for step in range(start, args.stop):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
    average.update(model)
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    state["average"] = average.state_dict()
    torch.save(state, args.save / "last.pt")
    average.load_state_dict(torch.load(args.save / "last.pt")["average"])
    print("result:", *(f"{v:.6f}" for v in average.net(probe).flatten().tolist()))
dist.destroy_process_group()
