"""The loss of a long row, computed in two tiles along the sequence."""

from typing import Any

import torch
from deepspeed.runtime.sequence_parallel import ulysses_sp
from torch.nn.functional import cross_entropy

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches

LENGTH, VOCABULARY, TILES = 8, 16, 2


def _loss(logits: Any, shift_labels: Any, reduction: str = "mean", **_: Any) -> torch.Tensor:
    return cross_entropy(logits[0], shift_labels[0], reduction=reduction)


def run(ctx: Context, prompt: int = 3, summed: bool = False) -> None:
    logits = weights.drawn("logits", (1, LENGTH, VOCABULARY)).to(ctx.device).requires_grad_()
    labels = weights.tokens(VOCABULARY, ctx.device, 1, LENGTH)
    labels[:, :prompt] = -100
    if summed:
        cut, passed = {"logits": logits, "shift_labels": labels}, {"reduction": "sum"}
        total = ulysses_sp.sequence_tiled_compute(
            _loss, LENGTH, TILES, cut, passed, "logits", [], 0, "sum"
        )
        loss = total / (LENGTH - prompt)
    else:
        loss = ulysses_sp.TiledLoss.apply(_loss, logits, VOCABULARY, labels, TILES)
    expected = _loss(logits, labels)
    assert_matches(loss, expected, name="loss")
    loss.backward()
    assert_matches(logits.grad, torch.autograd.grad(expected, logits)[0], name="gradient")
