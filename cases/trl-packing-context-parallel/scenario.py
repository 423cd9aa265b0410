"""One step of SFTTrainer on two documents, whose rows are cut between two ranks."""

from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from shardcase_fixtures import Context, hf, long_sequences

DOCUMENTS = long_sequences.documents([70, 58], prompts=[1])


def _trainer(ctx: Context, packing: bool) -> Any:
    config = SFTConfig(
        **long_sequences.one_step(ctx) | long_sequences.ring(degree=2),
        packing=packing,
        max_length=128,
        pad_to_multiple_of=128,
        per_device_train_batch_size=1 if packing else 2,
        loss_type="nll",
        bf16=False,
    )
    model, dataset = long_sequences.language_model(), Dataset.from_list(DOCUMENTS)
    return SFTTrainer(model, config, train_dataset=dataset, processing_class=hf.tokenizer())


def run(ctx: Context, packing: bool = True) -> None:
    try:
        trainer = _trainer(ctx, packing)
    except ValueError as error:
        if "Packing is not compatible with context parallelism" not in str(error):
            raise
        trainer = _trainer(ctx, packing=False)  # as the error advises
    long_sequences.assert_rows_are_cut(trainer.model, length=128, parts=2)
    whole = long_sequences.language_model().to(ctx.device)
    long_sequences.assert_step(long_sequences.trained_step(trainer, whole), whole, DOCUMENTS)
