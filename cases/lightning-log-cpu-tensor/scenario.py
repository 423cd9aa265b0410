"""Validate on two ranks, and log the mean of each batch with sync_dist."""

import torch
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from shardcase_fixtures import Context
from shardcase_fixtures.reference import assert_matches


class Averager(LightningModule):  # type: ignore[misc]
    def __init__(self, logged: str) -> None:
        super().__init__()
        self.logged = logged

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        mean = batch[0].mean()
        forms = {"cpu tensor": mean.cpu(), "device tensor": mean, "number": mean.item()}
        self.log("mean", forms[self.logged], sync_dist=True)


def run(ctx: Context, logged: str = "cpu tensor") -> None:
    rows = torch.arange(16.0).square()
    trainer = Trainer(
        accelerator=ctx.device.type,
        devices=1 if ctx.device.type == "cpu" else [ctx.device.index],
        num_nodes=ctx.world_size,
        strategy="ddp",
        logger=False,
        enable_progress_bar=False,
    )
    (result,) = trainer.validate(Averager(logged), DataLoader(TensorDataset(rows), 4))

    # A rank has only its share of the rows, whose mean is another.
    assert_matches(torch.tensor(result["mean"]), rows.mean(), name="the logged mean")
