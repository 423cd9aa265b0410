"""Resume a Lightning run that validates on a stream, from the step just before a validation."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from shardcase_fixtures import Context, training
from shardcase_fixtures.reference import assert_matches


class Stream(IterableDataset[int]):
    def __iter__(self) -> Iterator[int]:
        return iter(range(2))


class Task(LightningModule):  # type: ignore[misc]
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.model = training.model(device)

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        # Lightning does not restore a loader's position, so the step chooses the data.
        return training.loss(self.model, self.global_step)

    def validation_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        return training.loss(self.model, batch_idx)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return training.adam(self.parameters())


def _fit(ctx: Context, output: str, sized: bool, resume: str | None = None) -> Any:
    task, rows = Task(ctx.device), TensorDataset(torch.arange(8))
    trainer = Trainer(
        accelerator=ctx.device.type,
        devices=1,
        max_steps=6,
        val_check_interval=3,
        callbacks=[ModelCheckpoint(output, "{step}", every_n_train_steps=1, save_top_k=-1)],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(task, DataLoader(rows), DataLoader(rows if sized else Stream()), ckpt_path=resume)
    return task.state_dict()


def run(ctx: Context, sized: bool = False, step: int = 3) -> None:
    reference = _fit(ctx, "whole", sized)
    resumed = _fit(ctx, "resumed", sized, resume=f"whole/step={step}.ckpt")
    assert_matches(resumed, reference, name="weights against an uninterrupted run")
