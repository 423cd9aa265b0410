"""Feature shards are plain tensors under the same names on all ranks, so the distributed
checkpoint takes them for replicas and keeps one copy. The merged model repeats that shard.

Report: https://github.com/curt-tigges/crosslayer-coding/pull/36
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--save", type=Path, required=True)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(29)


class Transcoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Parameter(0.4 * torch.randn(8, 6).chunk(world)[rank])
        self.decoder = nn.Parameter(0.4 * torch.randn(8, 2).chunk(world)[rank])

    def forward(self, x):
        partial = F.relu(x @ self.encoder.T) @ self.decoder
        total = partial.detach().clone()
        dist.all_reduce(total)
        return total + (partial - partial.detach())


def shard_state(owner):
    prefix = f"rank{owner}." if args.fixed else ""
    return {prefix + key: value.clone() for key, value in model.state_dict().items()}


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = Transcoder()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for x, y in zip(inputs, targets, strict=True):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()

dcp.save(
    shard_state(rank),
    checkpoint_id=args.save / "shards",
    planner=dcp.DefaultSavePlanner(dedup_save_to_lowest_rank=True),
)
shards = [shard_state(owner) for owner in range(world)]
for shard in shards:
    dcp.load(shard, checkpoint_id=args.save / "shards")
if rank == 0:
    columns = zip(*(shard.values() for shard in shards), strict=True)
    merged = dict(zip(model.state_dict(), map(torch.cat, columns), strict=True))
    torch.save(merged, args.save / "model.pt")
    saved = torch.load(args.save / "model.pt")
    output = F.relu(probe @ saved["encoder"].T) @ saved["decoder"]
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
