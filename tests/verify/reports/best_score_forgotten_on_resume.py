"""The best validation score is not part of the checkpoint, so the first evaluation after a resume
replaces the best weights with worse ones.

Report: https://github.com/AlexeyAB/darknet/issues/4387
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
parser.add_argument("--stop", type=int, default=6)
parser.add_argument("--save", type=Path, required=True)
parser.add_argument("--resume", type=Path)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(21)

teacher = 0.3 * torch.randn(6, 2)
inputs, held_out, probe = torch.randn(8, 6), torch.randn(64, 6), torch.randn(3, 6)
targets = inputs @ teacher + torch.randn(8, 2)
x, y = inputs.chunk(world)[rank], targets.chunk(world)[rank]
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
best = float("inf")
start = 0
if args.resume:
    state = torch.load(args.resume / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"]
    if args.fixed:
        best = state["best"]
ddp = DistributedDataParallel(model)
args.save.mkdir(parents=True, exist_ok=True)
for _ in range(start, args.stop):
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
    with torch.no_grad():
        score = F.mse_loss(model(held_out), held_out @ teacher).item()
    if score < best:
        best = score
        if rank == 0:
            torch.save(model.state_dict(), args.save / "best.pt")
if rank == 0:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    if args.fixed:
        state["best"] = best
    torch.save(state, args.save / "last.pt")
    model.load_state_dict(torch.load(args.save / "best.pt"))
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
