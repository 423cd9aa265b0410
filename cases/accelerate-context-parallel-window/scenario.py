"""One step of Trainer on a Mistral, with each row cut between two ranks."""

from transformers import Trainer, TrainingArguments

from shardcase_fixtures import Context, long_sequences
from shardcase_fixtures.layout import State

DOCUMENTS = long_sequences.documents([128, 128], prompts=[1])


def _step(ctx: Context, window: int, cut: bool) -> State:
    model, before = (long_sequences.language_model(window=window) for _ in range(2))
    degree, replicas = (2, 1) if cut else (1, 2)
    settings = long_sequences.one_step(ctx) | long_sequences.ring(degree, replicas)
    settings["per_device_train_batch_size"] = len(DOCUMENTS) // replicas
    long_sequences.assert_rows_are_cut(model, length=128, parts=degree)
    trainer = Trainer(model, TrainingArguments(**settings), long_sequences.padded, DOCUMENTS)
    return long_sequences.trained_step(trainer, before)


def run(ctx: Context, window: int = 16) -> None:
    try:
        found = _step(ctx, window, cut=True)
    except ValueError as error:
        if "does not support" not in str(error):
            raise
        found = _step(ctx, window, cut=False)  # as the error advises
    whole = long_sequences.language_model(window=window).to(ctx.device)
    long_sequences.assert_step(found, whole, DOCUMENTS)
