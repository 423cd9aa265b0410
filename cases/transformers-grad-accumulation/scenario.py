"""Take one Trainer step by accumulating four micro-batches of one row each."""

from collections.abc import Sequence

from transformers import Trainer

from shardcase_fixtures import Context, hf, training_hf
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, label_counts: Sequence[int] = (1, 2, 4, 7)) -> None:
    model, rows = hf.llama(), training_hf.rows(list(label_counts))
    arguments = training_hf.arguments(
        ctx,
        "accumulated",
        per_device_train_batch_size=1,
        gradient_accumulation_steps=len(rows),
        max_steps=1,
    )
    Trainer(model, arguments, train_dataset=rows).train()

    reference = training_hf.after_one_step(ctx, rows)
    assert_matches(model.state_dict(), reference, name="weights against one large batch")
