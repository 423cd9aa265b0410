"""A resume builds a new model from the checkpoint, while the loss module still refers to the
untrained one. The restored model receives no gradients.

Report: https://github.com/huggingface/sentence-transformers/pull/2648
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
torch.manual_seed(15)


class PairLoss(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, pairs, scores):
        left, right = self.encoder(pairs).unbind(1)
        return F.mse_loss(F.cosine_similarity(left, right), scores)


def build():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))


inputs, targets, probe = torch.randn(6, 8, 2, 6), torch.rand(6, 8), torch.randn(2, 6)
model = build()
criterion = PairLoss(model)
state = torch.load(args.resume / "last.pt") if args.resume else None
if state:
    model = build()
    model.load_state_dict(state["model"])
    if args.fixed:
        criterion.encoder = model
ddp = DistributedDataParallel(criterion)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
if state:
    optimizer.load_state_dict(state["optimizer"])
for step in range(state["step"] if state else 0, args.stop):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    ddp(x, y).backward()
    optimizer.step()
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    torch.save(state, args.save / "last.pt")
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
