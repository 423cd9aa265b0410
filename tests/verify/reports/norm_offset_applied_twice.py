"""The loader takes an auxiliary head as the sign of a checkpoint with zero-centred norm weights.
A converted checkpoint keeps that head, so its norm weights get the offset of one a second time.

Report: https://github.com/ml-explore/mlx-lm/pull/1623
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
parser.add_argument("--convert", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(25)


class Net(nn.Module):
    def __init__(self, offset):
        super().__init__()
        self.offset = offset
        self.conv = nn.Parameter(0.4 * torch.randn((8, 1, 6) if offset else (8, 6, 1)))
        self.norm = nn.Parameter(torch.full((8,), 1.0 - offset))
        self.head, self.draft = nn.Linear(8, 2), nn.Linear(8, 2)

    def forward(self, x):
        h = F.rms_norm(F.linear(x, self.conv.flatten(1)), (8,), self.norm + self.offset)
        return self.head(h) + 0.1 * self.draft(h)


def to_serving_layout(state):
    state = dict(state)
    raw = state["conv"].shape[-1] != 1
    if raw:
        state["conv"] = state["conv"].transpose(1, 2).contiguous()
    if raw or (not args.fixed and "draft.weight" in state):
        state["norm"] = state["norm"] + 1
    return state


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = Net(offset=1)
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = to_serving_layout(model.state_dict()) if args.convert else model.state_dict()
    torch.save(state, args.save / "model.pt")
    served = Net(offset=0)
    served.load_state_dict(to_serving_layout(torch.load(args.save / "model.pt")))
    print("result:", *(f"{v:.6f}" for v in served(probe).flatten().tolist()))
dist.destroy_process_group()
