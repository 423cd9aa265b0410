"""The contrastive loss of four pairs, gathered from two ranks and computed in one place."""

from typing import Any

import torch
import torch.distributed as dist
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import GISTEmbedLoss
from transformers import BertConfig, BertModel

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


def _encoder(ctx: Context) -> Any:
    folder = str(ctx.workdir / "encoder")
    if ctx.rank == 0:
        weights.initialised(BertModel(BertConfig(**hf.SIZES))).save_pretrained(folder)
        hf.tokenizer().save_pretrained(folder)
    dist.barrier()
    return SentenceTransformer(folder, device=str(ctx.device)).eval()


@torch.no_grad()
def run(ctx: Context, margin: float = 0.01) -> None:
    model = _encoder(ctx)
    anchors, positives = weights.tokens(len(hf.WORDS), ctx.device, batch=8).chunk(2)

    def loss(rows: slice, gather: bool) -> Any:
        # Anchors are never gathered, so they would be other negatives in the two runs.
        function = GISTEmbedLoss(
            model, model, margin=margin, contrast_anchors=False, gather_across_devices=gather
        )
        columns = (anchors[rows], positives[rows])
        features = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in columns]
        return function(features, None)

    share = len(anchors) // ctx.world_size
    total = loss(slice(share * ctx.rank, share * (ctx.rank + 1)), gather=True)
    dist.all_reduce(total)
    assert_matches(total / ctx.world_size, loss(slice(None), gather=False), name="loss")
