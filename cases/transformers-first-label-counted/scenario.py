"""One step of Trainer on three documents, in padded rows or joined into one."""

from transformers import DataCollatorWithFlattening, Trainer, TrainingArguments

from shardcase_fixtures import Context, long_sequences

DOCUMENTS = long_sequences.documents([8, 5, 3])


def run(ctx: Context, flatten: bool = False) -> None:
    model, whole = (long_sequences.language_model().to(ctx.device) for _ in range(2))
    arguments = TrainingArguments(**long_sequences.one_step(ctx), per_device_train_batch_size=3)
    collator = DataCollatorWithFlattening() if flatten else long_sequences.padded
    trainer = Trainer(model, arguments, collator, DOCUMENTS)
    long_sequences.assert_step(long_sequences.trained_step(trainer, whole), whole, DOCUMENTS)
