"""A stage prepares itself again whenever the sequence length changes, and clears its gradients as
it does so. Under accumulation that discards the earlier micro-batches.

Report: https://github.com/NVIDIA-NeMo/Automodel/pull/3530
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
torch.manual_seed(13)


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(10, 8, padding_idx=0), nn.Linear(8, 8), nn.Tanh())
        self.head = nn.Linear(8, 3)
        self.length = None

    def prepare(self, length):
        if length != self.length:
            self.length = length
            if not args.fixed:
                self.zero_grad()

    def forward(self, tokens):
        mask = (tokens != 0).unsqueeze(-1)
        return self.head((self.layers(tokens) * mask).sum(1) / mask.sum(1))


lengths, labels = torch.randint(2, 8, (5, 4)), torch.randint(3, (5, 4))
texts = [[torch.randint(1, 10, (n,)) for n in row] for row in lengths.tolist()]
probe = torch.randint(1, 10, (2, 5))
model = Stage()
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(5):
    optimizer.zero_grad()
    for rows in torch.arange(4).chunk(world)[rank].chunk(args.accum):
        x = nn.utils.rnn.pad_sequence([texts[step][i] for i in rows], batch_first=True)
        model.prepare(x.shape[1])
        (F.cross_entropy(ddp(x), labels[step, rows]) / args.accum).backward()
    optimizer.step()

if rank == 0:
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
