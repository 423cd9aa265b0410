"""An optimizer with one second moment per tensor decides whether to reduce it from the number of
visible devices. With one device per process, every shard keeps a statistic of its own.

Report: https://github.com/zyushun/Adam-mini/issues/42
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(10)


class BlockAdam(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.shards = world if args.fixed else torch.cpu.device_count()

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                weight, grad, state = p.to_local(), p.grad.to_local(), self.state[p]
                square = grad.square().mean()
                if self.shards > 1:
                    dist.all_reduce(square)
                    square /= self.shards
                t = state["step"] = state.get("step", 0) + 1
                state["m"] = 0.9 * state.get("m", 0) + 0.1 * grad
                state["v"] = 0.99 * state.get("v", 0) + 0.01 * square
                scale = (state["v"] / (1 - 0.99**t)).sqrt() + 1e-8
                weight -= group["lr"] * state["m"] / (1 - 0.9**t) / scale


inputs, targets = torch.randn(5, 8, 6), torch.randn(5, 8, 2)
probe = torch.randn(3, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
fully_shard(model, mesh=init_device_mesh("cpu", (world,)))
optimizer = BlockAdam(model.parameters(), lr=0.02)
for step in range(5):
    x, y = inputs[step].chunk(world)[rank], targets[step].chunk(world)[rank]
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    optimizer.step()

output = model(probe)
if rank == 0:
    print("result:", *(f"{v:.6f}" for v in output.flatten().tolist()))
dist.destroy_process_group()
