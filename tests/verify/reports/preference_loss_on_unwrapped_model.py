"""The memory-saving loss reaches into the bare model, so the DDP wrapper never runs and each rank
trains on its own pairs alone.

Report: https://github.com/huggingface/trl/issues/7245
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 8), nn.Tanh())
        self.head = nn.Linear(8, 1, bias=False)

    def fused_loss(self, chosen, rejected):
        margin = F.linear(self.body(chosen) - self.body(rejected), self.head.weight)
        return -F.logsigmoid(margin).mean()

    def forward(self, chosen, rejected=None):
        if rejected is None:
            return self.head(self.body(chosen))
        return self.fused_loss(chosen, rejected)


pairs, probe = torch.randn(5, 8, 2, 6), torch.randn(4, 6)
model = Scorer()
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for batch in pairs:
    chosen, rejected = batch.chunk(world)[rank].unbind(1)
    loss = ddp(chosen, rejected) if args.fixed else ddp.module.fused_loss(chosen, rejected)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
