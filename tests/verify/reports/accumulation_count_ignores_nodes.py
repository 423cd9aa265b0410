"""The number of micro-batches per update is worked out from the devices of one node. On several
nodes each update covers a multiple of the requested global batch.

Report: https://github.com/Lightning-AI/litgpt/pull/1947
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--nodes", type=int, default=1)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(11)

GLOBAL_BATCH, MICRO_BATCH = 8, 2
devices = world // args.nodes
workers = devices * args.nodes if args.fixed else devices
accum = GLOBAL_BATCH // workers // MICRO_BATCH

inputs, targets, probe = torch.randn(48, 6), torch.randn(48, 2), torch.randn(3, 6)
dataset = TensorDataset(inputs, targets)
loader = DataLoader(dataset, MICRO_BATCH, sampler=DistributedSampler(dataset, shuffle=False))
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for index, (x, y) in enumerate(loader, start=1):
    (F.mse_loss(ddp(x), y) / accum).backward()
    if index % accum == 0:
        optimizer.step()
        optimizer.zero_grad()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
