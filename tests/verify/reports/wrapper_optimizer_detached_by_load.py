"""After a load the inner optimizer has other groups than its wrapper and misses rate changes.

Report: https://github.com/davda54/sam/pull/39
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
torch.manual_seed(19)


class SharpnessAware(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.inner = torch.optim.SGD(self.param_groups, lr=lr)
        self.param_groups = self.inner.param_groups

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        if args.fixed:
            self.inner.param_groups = self.param_groups

    def step(self, closure):
        params = self.param_groups[0]["params"]
        closure()
        origin = nn.utils.parameters_to_vector(params).detach()
        slope = nn.utils.parameters_to_vector(p.grad for p in params)
        nn.utils.vector_to_parameters(origin + 0.05 * slope / slope.norm(), params)
        self.zero_grad()
        closure()
        nn.utils.vector_to_parameters(origin, params)
        self.inner.step()
        self.zero_grad()


inputs, targets = torch.randn(6, 8, 6), torch.randn(6, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = SharpnessAware(model.parameters(), lr=0.1)
start = 0
if args.resume:
    state = torch.load(args.resume / "last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"]
ddp = DistributedDataParallel(model)
for step in range(start, args.stop):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.param_groups[0]["lr"] = 0.1 * 0.8**step
    optimizer.step(lambda x=x, y=y: F.mse_loss(ddp(x), y).backward())
if rank == 0:
    args.save.mkdir(parents=True, exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": args.stop}
    torch.save(state, args.save / "last.pt")
    print("result:", *(f"{v:.6f}" for v in model(probe).flatten().tolist()))
dist.destroy_process_group()
