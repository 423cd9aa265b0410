"""Train on two ranks with load_best_model_at_end, while one of them is slow to save."""

import time
from typing import Any

from transformers import Trainer

from shardcase_fixtures import Context, hf, training_hf
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, slow_rank: int = 0) -> None:
    model, rows = hf.llama(), training_hf.rows([4] * 2 * ctx.world_size)
    arguments = training_hf.arguments(
        ctx,
        "run",
        per_device_train_batch_size=2,
        max_steps=1,
        eval_strategy="steps",
        eval_steps=1,
        save_strategy="steps",
        save_steps=1,
        load_best_model_at_end=True,
        ddp_backend=ctx.backend,
    )
    trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    save_model = trainer.save_model

    def save_late(*args: Any, **options: Any) -> None:
        """The fault is a race, and the delay decides who wins it."""
        time.sleep(2 if ctx.rank == slow_rank else 0)
        save_model(*args, **options)

    trainer.save_model = save_late
    trainer.train()

    assert_matches(trainer.state.best_model_checkpoint, "run/checkpoint-1", name="best checkpoint")
    # A rank has only its share of the rows, so this also proves that the ranks trained together.
    assert_matches(model.state_dict(), training_hf.after_one_step(ctx, rows), name="best weights")
