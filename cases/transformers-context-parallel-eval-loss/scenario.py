"""Train for one step on two ranks, and evaluate."""

import torch
from transformers import Trainer, TrainingArguments

from shardcase_fixtures import Context, long_sequences
from shardcase_fixtures.reference import assert_matches

DOCUMENTS = long_sequences.documents([128, 128], prompts=[1])


def run(ctx: Context, cut: bool = True) -> None:
    settings = long_sequences.one_step(ctx) | {"learning_rate": 0.0}
    if cut:
        settings |= long_sequences.ring(degree=2)
    rows = 2 if cut else 1
    arguments = TrainingArguments(
        **settings, per_device_train_batch_size=rows, per_device_eval_batch_size=rows
    )
    model, whole = (long_sequences.language_model().to(ctx.device) for _ in range(2))
    expected = long_sequences.mean_loss(whole, DOCUMENTS)
    trainer = Trainer(model, arguments, long_sequences.padded, DOCUMENTS, DOCUMENTS)

    watch = long_sequences.assert_rows_are_cut(model, length=128, parts=rows)
    assert_matches(torch.tensor(trainer.train().training_loss), expected, name="training loss")
    watch.remove()
    assert_matches(torch.tensor(trainer.evaluate()["eval_loss"]), expected, name="evaluation loss")
