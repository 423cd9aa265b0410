"""Each micro-batch contributes its mean loss at full weight, so splitting a batch multiplies the
gradient by the number of pieces.

Report: https://github.com/openai/guided-diffusion/issues/111
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--accum", type=int, default=1)
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(12)

clean, noise, probe = torch.randn(5, 8, 4), torch.randn(5, 8, 4), torch.randn(2, 5)
level = torch.rand(5, 8, 1)
noisy = torch.cat([(1 - level).sqrt() * clean + level.sqrt() * noise, level], dim=-1)
model = nn.Sequential(nn.Linear(5, 8), nn.SiLU(), nn.Linear(8, 4))
ddp = DistributedDataParallel(model)
optimizer = torch.optim.SGD(ddp.parameters(), lr=0.03, momentum=0.9)
for step in range(5):
    x, y = noisy[step].chunk(world)[rank], noise[step].chunk(world)[rank]
    optimizer.zero_grad()
    for micro_x, micro_y in zip(x.chunk(args.accum), y.chunk(args.accum), strict=True):
        loss = F.mse_loss(ddp(micro_x), micro_y)
        if args.fixed:
            loss = loss * len(micro_x) / len(x)
        loss.backward()
    optimizer.step()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
