"""The checkpoint is written before the finished epoch enters the history. A resume counts the
history to find its place and trains that epoch twice.

Report: https://github.com/pytorchbearer/torchbearer/issues/412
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
torch.manual_seed(20)


def checkpoint():
    if rank == 0:
        args.save.mkdir(parents=True, exist_ok=True)
        state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "history": history,
        }
        torch.save(state, args.save / "last.pt")


inputs, targets, probe = torch.randn(8, 6), torch.randn(8, 2), torch.randn(3, 6)
x, y = inputs.chunk(world)[rank], targets.chunk(world)[rank]
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
history = []
if args.resume:
    state = torch.load(args.resume / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    history = state["history"]
ddp = DistributedDataParallel(model)
for _ in range(len(history), args.stop):
    optimizer.zero_grad()
    loss = F.mse_loss(ddp(x), y)
    loss.backward()
    optimizer.step()
    if not args.fixed:
        checkpoint()
    history.append(loss.item())
    if args.fixed:
        checkpoint()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
