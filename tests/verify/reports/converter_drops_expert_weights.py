"""The converter offers all experts under one stacked key, whereas the target expects a key for
each. Unmatched keys are ignored, so the experts are saved untrained.

Report: https://github.com/NVIDIA/Megatron-LM/issues/5844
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
torch.manual_seed(24)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(6, 3)
        self.experts = nn.ModuleList(nn.Linear(6, 2, bias=False) for _ in range(3))

    def forward(self, x):
        outputs = torch.stack([expert(x) for expert in self.experts], dim=1)
        return (self.router(x).softmax(-1).unsqueeze(-1) * outputs).sum(1)


def convert(source):
    message = {key: value for key, value in source.items() if key.startswith("router.")}
    stacked = torch.stack([source[f"experts.{i}.weight"] for i in range(3)])
    if args.fixed:
        message.update({f"experts.{i}.weight": weight for i, weight in enumerate(stacked)})
    else:
        message["experts.weight"] = stacked
    target = Mixture().state_dict()
    for key in target.keys() & message.keys():
        target[key].copy_(message[key])
    return target


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = Mixture()
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = convert(model.state_dict()) if args.convert else model.state_dict()
    torch.save(state, args.save / "model.pt")
    served = Mixture()
    served.load_state_dict(torch.load(args.save / "model.pt"))
    print("result:", *(f"{v:.6f}" for v in served(probe).flatten().tolist()))
dist.destroy_process_group()
