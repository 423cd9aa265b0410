"""Three documents in one row, which only the position ids tell apart."""

import torch
from transformers import DataCollatorWithFlattening

from shardcase_fixtures import Context, long_sequences
from shardcase_fixtures.reference import assert_matches

DOCUMENTS = long_sequences.documents([4, 3, 5])


def run(ctx: Context, mask: bool = False, cache: bool = False) -> None:
    model = long_sequences.language_model().to(ctx.device)
    row = {
        key: each.to(ctx.device) for key, each in DataCollatorWithFlattening()(DOCUMENTS).items()
    }
    if mask:
        row["attention_mask"] = torch.ones_like(row["input_ids"])
    ids = [torch.tensor([each["input_ids"]], device=ctx.device) for each in DOCUMENTS]
    alone = torch.cat([model(each).logits for each in ids], dim=1)
    assert_matches(model(**row, use_cache=cache).logits, alone, name="logits")
