"""TiledFusedLogitsLoss does not scale the head's gradient with the loss

With --control, the summed loss is not divided.
"""

import sys

import torch
from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledFusedLogitsLoss
from torch.nn.functional import cross_entropy

torch.manual_seed(0)
head = torch.nn.Linear(4, 16, bias=False)
hidden, labels = torch.randn(1, 8, 4, requires_grad=True), torch.randint(16, (1, 8))
count = 1 if "--control" in sys.argv else labels.numel()


def total(head, hidden, labels):
    return cross_entropy(head(hidden).flatten(0, -2), labels.flatten(), reduction="sum")


(expected,) = torch.autograd.grad(total(head, hidden, labels) / count, head.weight)
tiled = TiledFusedLogitsLoss.apply(total, head, hidden, labels, None, 2, [head.weight], "sum")
(tiled / count).backward()
torch.testing.assert_close(head.weight.grad, expected)
