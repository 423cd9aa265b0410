"""To skip the batches already seen, a resume wraps the data in a new loader whose epoch counter
is zero. The rest of that epoch follows the shuffle of the first one.

Report: https://github.com/huggingface/accelerate/pull/4071
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--stop", type=int, default=6)
parser.add_argument("--save", type=Path, required=True)
parser.add_argument("--resume", type=Path)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(17)


class EpochLoader:
    def __init__(self, dataset, skip=0):
        self.dataset, self.skip, self.epoch = dataset, skip, 0

    def __iter__(self):
        generator = torch.Generator().manual_seed(self.epoch)
        for rows in torch.randperm(len(self.dataset), generator=generator).split(8)[self.skip :]:
            yield self.dataset[rows.chunk(world)[rank]]


dataset, probe = TensorDataset(torch.randn(24, 6), torch.randn(24, 2)), torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
step = 0
if args.resume:
    state = torch.load(args.resume / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    step = state["step"]
ddp = DistributedDataParallel(model)
while step < args.stop:
    epoch, seen = divmod(step, 3)
    loader = EpochLoader(dataset)
    loader.epoch = epoch
    if seen:
        loader = EpochLoader(dataset, skip=seen)
        if args.fixed:
            loader.epoch = epoch
    for x, y in loader:
        optimizer.zero_grad()
        F.mse_loss(ddp(x), y).backward()
        optimizer.step()
        step += 1
        if step == args.stop:
            break
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    torch.save(state, args.save / "last.pt")
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
