"""Train for two epochs with Trainer, then resume from a checkpoint inside one of them."""

from typing import Any

from transformers import Trainer

from shardcase_fixtures import Context, hf, training_hf
from shardcase_fixtures.reference import assert_matches


def _train(
    ctx: Context, output: str, step: int, resume: str | None = None
) -> tuple[Any, list[int]]:
    """The trained weights, and the index of the row that the model saw at each step."""
    model, rows = hf.llama(), training_hf.rows([4] * 8)
    tokens, seen = [row["input_ids"].tolist() for row in rows], []

    def record(_: Any, inputs: Any) -> None:
        seen.append(tokens.index(inputs[0][0].tolist()))

    model.get_input_embeddings().register_forward_pre_hook(record)
    arguments = training_hf.arguments(
        ctx,
        output,
        per_device_train_batch_size=1,
        num_train_epochs=2,
        save_strategy="steps",
        save_steps=step,
    )
    Trainer(model, arguments, train_dataset=rows).train(resume_from_checkpoint=resume)
    return model.state_dict(), seen


def run(ctx: Context, step: int = 10) -> None:
    reference, order = _train(ctx, "whole", step)
    weights, seen = _train(ctx, "resumed", step, resume=f"whole/checkpoint-{step}")

    assert_matches(seen, order[step:], name="rows seen after the resume")
    assert_matches(weights, reference, name="weights against an uninterrupted run")
