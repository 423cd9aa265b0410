"""Lightning's Trainer, which gives the optimizer both passes as a closure."""

import common
import lightning
import torch
from common import BATCH, WORLD_SIZE
from torch.utils.data import DataLoader

args = common.options(per_rank=False)


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = common.build(args)

    def training_step(self, rows):
        loss = common.summed_loss(self.model(rows), rows.roll(-1, 1)) / rows.numel()
        return loss / self.trainer.world_size if args.fault == "divided-by-ranks" else loss

    def configure_optimizers(self):
        return torch.optim.AdamW(common.groups(self), lr=1e-2)


tokens = torch.cat([common.batch(args, step)[0] for step in range(args.steps)])
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=WORLD_SIZE,
    strategy="ddp" if WORLD_SIZE > 1 else "auto",
    precision="bf16-mixed" if args.precision == "bf16" else "32-true",
    accumulate_grad_batches=args.accumulate,
    gradient_clip_val=args.clip or None,
    max_steps=args.steps,
    use_distributed_sampler=False,
    barebones=True,
)
ours = tokens if args.fault == "same-rows" else tokens[common.RANK :: WORLD_SIZE]
size = BATCH // (2 if args.per_rank else WORLD_SIZE) // args.accumulate
trainer.fit(Task(), DataLoader(ours, batch_size=size))
