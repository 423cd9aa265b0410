"""Pack three documents, and take them out of the rows again."""

from datasets import Dataset
from trl import pack_dataset

from shardcase_fixtures import Context, long_sequences
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, row_length: int = 10) -> None:
    documents = [each["input_ids"] for each in long_sequences.documents([13, 11, 4])]
    found = set()
    for row in pack_dataset(Dataset.from_dict({"input_ids": documents}), row_length):
        start = 0
        for length in row["seq_lengths"]:
            found.add(tuple(row["input_ids"][start : start + length]))
            start += length
    assert_matches(found, {tuple(ids[:row_length]) for ids in documents}, name="documents")
