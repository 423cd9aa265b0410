"""A StatefulDataLoader over a dataset with no state loses rows at its second resume.

The control resumes only once.
"""

import sys
from itertools import islice

import torch
from torchdata.stateful_dataloader import StatefulDataLoader

CONTROL = "--control" in sys.argv


class Rows(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from range(20)


first, second, third = (StatefulDataLoader(Rows()) for _ in range(3))
if not CONTROL:
    list(islice(first, 3))
    second.load_state_dict(first.state_dict())
rows = iter(second)
next(rows)
third.load_state_dict(second.state_dict())
torch.testing.assert_close(next(iter(third)), next(rows))
