"""Sequences of different lengths were not padded into a batch, or one is too long."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 115

_SIGNS = (
    Sign(
        r"does not have a padding token|batch sizes > 1 if no padding token|tokenizer you are using"
        r" \(\w+\) does not have a pad token",
        "Batches need padding, and no padding token is set.",
        "Set tokenizer.pad_token, as to eos_token, and model.config.pad_token_id to its id.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Unable to create tensor",
        "The rows of a batch have different lengths, or a column that is not numbers.",
        "Remove the text columns after tokenizing, and use a collator that pads every column: "
        "DataCollatorForSeq2Seq pads the labels too.",
    ),
    Sign(
        r"expected sequence of length (?P<a>\d+) at dim 1 \(got (?P<b>\d+)\)",
        "One batch has rows of {a} and of {b} elements.",
        "Use a collator that pads every column, or drop the rows of another length.",
    ),
    Sign(
        r"stack expects each tensor to be equal size|each element in list of batch should be of eq",
        "The rows of a batch have different sizes.",
        "Give the data loader a collate_fn that pads them.",
        where=r"collat",
    ),
    Sign(
        r"longer than the maximum model length|maximum context length is \d+ tokens"
        r"|Current length of row\(\d+\) is larger than the max_length",
        "A sequence is longer than the configured limit.",
        "Raise the limit (max_model_len, max_length), or truncate or drop the long rows.",
    ),
    Sign(
        r"batched generation with padding_side='right'",
        "FlashAttention refuses to generate from a batch that is padded on the right.",
        "Set tokenizer.padding_side='left'. If this is training, set use_cache=False.",
        Weight.CERTAIN,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
