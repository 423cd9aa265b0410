"""Pack documents in which no token occurs twice, and read the rows back."""

import torch
from datasets import Dataset
from trl import pack_dataset

from shardcase_fixtures import Context
from shardcase_fixtures.reference import assert_matches


def run(ctx: Context, documents: int = 2500, batch_size: int = 1000) -> None:
    tokens = torch.arange(documents * 4)
    dataset = Dataset.from_dict({"input_ids": tokens.view(documents, 4).tolist()})
    rows = pack_dataset(dataset, 8, "wrapped", map_kwargs={"batch_size": batch_size})
    assert_matches(torch.tensor(rows.to_dict()["input_ids"]).flatten(), tokens, name="tokens")
