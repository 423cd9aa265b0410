"""The checkpoint leaves out the learning-rate scheduler, so a resumed run goes through its warm-
up again.

Report: https://github.com/PolymathicAI/the_well/issues/77
"""

import argparse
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
torch.manual_seed(16)


def warmup_cosine(step):
    return (step + 1) / 3 if step < 2 else 0.5 * (1 + math.cos(math.pi * (step - 2) / 4))


inputs, targets = torch.randn(6, 8, 6), torch.randn(6, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, warmup_cosine)
start = 0
if args.resume:
    state = torch.load(args.resume / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"]
    if "scheduler" in state:
        scheduler.load_state_dict(state["scheduler"])
ddp = DistributedDataParallel(model)
for step in range(start, args.stop):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
    scheduler.step()
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    if args.fixed:
        state["scheduler"] = scheduler.state_dict()
    torch.save(state, args.save / "last.pt")
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
