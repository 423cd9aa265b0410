"""With StatefulDistributedSampler, the epoch after a resume between epochs is empty.

The control has torch's own DistributedSampler.
"""

import sys

import torch
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

CONTROL = "--control" in sys.argv
ROWS = list(range(8))
Sampler = DistributedSampler if CONTROL else StatefulDistributedSampler
saved, resumed = (
    StatefulDataLoader(ROWS, sampler=Sampler(ROWS, num_replicas=1, rank=0)) for _ in range(2)
)

list(saved)
resumed.load_state_dict(saved.state_dict())
batches = []
for loader in (resumed, saved):
    loader.sampler.set_epoch(1)
    batches.append(len(list(loader)))
torch.testing.assert_close(*batches)
