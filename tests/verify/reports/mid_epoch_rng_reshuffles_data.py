"""The resume restores the random state from the middle of the epoch, and the loader draws a new
order from it. Skipping by position then repeats some samples and misses others.

Report: https://github.com/wyim-pgl/transgenic/issues/59
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--stop", type=int, default=6)
parser.add_argument("--save", type=Path, required=True)
parser.add_argument("--resume", type=Path)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(18)

dataset, probe = TensorDataset(torch.randn(48, 6), torch.randn(48, 2)), torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
start = 0
if args.resume:
    state = torch.load(args.resume / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"]
    torch.set_rng_state(state["epoch_rng" if args.fixed else "rng"])
ddp = DistributedDataParallel(model)
epoch_rng = torch.get_rng_state()
for step, batch in enumerate(DataLoader(dataset, batch_size=8, shuffle=True)):
    if step < start:
        continue
    x, y = (tensor.chunk(world)[rank] for tensor in batch)
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
    if step + 1 == args.stop:
        break
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    state["rng"] = torch.get_rng_state()
    if args.fixed:
        state["epoch_rng"] = epoch_rng
    torch.save(state, args.save / "last.pt")
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
