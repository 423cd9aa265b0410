"""The merge command moves the adapter to a file of its own and writes the untouched base weights
as the merged model.

Report: https://github.com/verl-project/verl/issues/7285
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
parser.add_argument("--merge", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(26)


class LoRA(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.lora_a = nn.Parameter(0.3 * torch.randn(2, base.in_features))
        self.lora_b = nn.Parameter(torch.zeros(base.out_features, 2))

    def forward(self, x):
        return self.base(x) + 2.0 * x @ self.lora_a.T @ self.lora_b.T


def build(wrap=lambda layer: layer):
    return nn.Sequential(wrap(nn.Linear(6, 8)), nn.Tanh(), wrap(nn.Linear(8, 2)))


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = build(LoRA)
ddp = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(ddp.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(ddp(x), y).backward()
    optimizer.step()
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = model.state_dict()
    if args.merge:
        adapter = {key: value for key, value in state.items() if "lora_" in key}
        state = {key.replace("base.", ""): state[key] for key in state if key not in adapter}
        torch.save(adapter, args.save / "adapter.pt")
        if args.fixed:
            for i in (0, 2):
                delta = 2.0 * adapter[f"{i}.lora_b"] @ adapter[f"{i}.lora_a"]
                state[f"{i}.weight"] = state[f"{i}.weight"] + delta
    torch.save(state, args.save / "model.pt")
    served = build() if args.merge else build(LoRA)
    served.load_state_dict(torch.load(args.save / "model.pt"))
    print("result:", *(f"{v:.6f}" for v in served(probe).flatten().tolist()))
dist.destroy_process_group()
