"""A traced model that takes a keyword argument cannot run with two stages on a rank

With --control, the same argument is given by position.
"""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.nn.functional import mse_loss


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)))

    def forward(self, x, mask):
        return self.layers(x * mask)


def arguments(x, mask):
    if "--control" in sys.argv:
        return (x, mask), {}
    return (x,), {"mask": mask}


dist.init_process_group("gloo")
rank, cpu = dist.get_rank(), torch.device("cpu")
torch.manual_seed(0)
x, mask, y = torch.randn(3, 8, 4)
whole = Model()
cuts = {f"layers.{index}": pipelining.SplitPoint.BEGINNING for index in (1, 2, 3)}
pipe = pipelining.pipeline(copy.deepcopy(whole), *arguments(x[:4], mask[:4]), split_spec=cuts)
stages = [pipe.build_stage(index, cpu) for index in (rank, rank + 2)]
schedule = pipelining.ScheduleInterleaved1F1B(stages, 2, loss_fn=mse_loss)
if rank == 0:
    args, kwargs = arguments(x, mask)
    schedule.step(*args, **kwargs)
else:
    torch.testing.assert_close(schedule.step(target=y), whole(x, mask))
dist.barrier()
dist.destroy_process_group()
