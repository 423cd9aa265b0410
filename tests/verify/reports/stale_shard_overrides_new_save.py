"""Saving fewer shards into a used folder leaves the tail of the earlier save behind. The loader
reads every shard it finds, so old tensors replace new ones.

Report: https://github.com/mflux-community/mflux/pull/603
"""

import argparse
import json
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
parser.add_argument("--shards", type=int, default=1)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(27)


def save(state, folder):
    folder.mkdir(parents=True, exist_ok=True)
    index = {key: f"shard-{i * args.shards // len(state)}.pt" for i, key in enumerate(state)}
    for name in sorted(set(index.values())):
        torch.save({key: state[key] for key in state if index[key] == name}, folder / name)
    (folder / "index.json").write_text(json.dumps(index))


def load(folder):
    if args.fixed:
        index = json.loads((folder / "index.json").read_text())
        files = {folder / name for name in index.values()}
    else:
        files = folder.glob("shard-*.pt")
    state = {}
    for file in sorted(files):
        state.update(torch.load(file))
    return state


inputs, targets = torch.randn(6, 8, 6), torch.randn(6, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(args.stop):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
if rank == 0:
    save(model.state_dict(), args.save)
    served = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
    served.load_state_dict(load(args.save))
    print("result:", *(f"{v:.6f}" for v in served(probe).flatten().tolist()))
dist.destroy_process_group()
