"""With workers, a stream that resumes between epochs fails if the next epoch has fewer batches.

Each epoch deals the shards to the workers anew. The control's shards all have one size.
"""

import sys

import datasets
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

CONTROL = "--control" in sys.argv
SIZES = [4, 4, 4, 4, 4] if CONTROL else [5, 5, 5, 5, 4]
settings = DataLoaderConfiguration(
    split_batches=True, dispatch_batches=False, use_stateful_dataloader=True
)
accelerator = Accelerator(cpu=True, dataloader_config=settings)


def rows(sizes):
    for size in sizes:
        yield from [{"row": size}] * size


def prepared():
    stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"sizes": SIZES})
    return accelerator.prepare(DataLoader(stream, 2, num_workers=2, drop_last=True))


saved = prepared()
for epoch in range(4):
    saved.set_epoch(epoch)
    print(f"epoch {epoch} has {len(list(saved))} batches")
    resumed = prepared()
    resumed.load_state_dict(saved.state_dict())
    resumed.set_epoch(epoch + 1)
    list(resumed)
