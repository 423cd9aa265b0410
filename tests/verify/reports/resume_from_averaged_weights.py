"""Only the moving average of the weights is saved, and a resume starts both the average and the
live model from it.

Report: https://github.com/Megvii-BaseDetection/YOLOX/issues/1318
"""

import argparse
import copy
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
torch.manual_seed(22)

inputs, targets = torch.randn(6, 8, 6), torch.randn(6, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
start = 0
if args.resume:
    state = torch.load(args.resume / "last.pt")
    average.load_state_dict(state["model"])
    model.load_state_dict(state.get("live", state["model"]))
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"]
ddp = DistributedDataParallel(model)
for step in range(start, args.stop):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
    for mean, p in zip(average.parameters(), model.parameters(), strict=True):
        mean.lerp_(p.detach(), 0.2)
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = {"model": average.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    if args.fixed:
        state["live"] = model.state_dict()
    torch.save(state, args.save / "last.pt")
    model.load_state_dict(torch.load(args.save / "last.pt")["model"])
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
