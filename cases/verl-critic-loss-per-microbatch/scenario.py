"""The critic's gradient from verl's engine on two ranks, and plain torch's on the whole batch."""

from functools import partial
from typing import Any

import torch
from transformers import LlamaForTokenClassification
from verl.utils import tensordict_utils
from verl.workers.config import CriticConfig
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithValueHead
from verl.workers.utils.losses import value_loss

from shardcase_fixtures import Context, hf, training, verl_engine, weights
from shardcase_fixtures.reference import assert_matches

ROWS, PROMPT, RESPONSE = 4, 3, 5


def _critic() -> Any:
    config = hf.llama(num_labels=1, classifier_dropout=0.0).config
    return weights.initialised(LlamaForTokenClassification(config))


def _batch(size: int, ids: torch.Tensor, values: torch.Tensor, returns: torch.Tensor) -> Any:
    """In verl's form, in which rows are nested and not padded."""
    columns = {
        "input_ids": ids,
        "position_ids": torch.arange(PROMPT + RESPONSE).expand_as(ids),
        "prompts": ids[:, :PROMPT],
        "responses": ids[:, PROMPT:],
        "response_mask": torch.ones_like(ids[:, PROMPT:]),
        "loss_mask": torch.ones_like(ids[:, PROMPT:]),
        "values": values,
        "returns": returns,
    }
    nested = {
        name: torch.nested.as_nested_tensor(list(rows.cpu()), layout=torch.jagged)
        for name, rows in columns.items()
    }
    options = {
        "use_dynamic_bsz": False,
        "use_remove_padding": False,
        "micro_batch_size_per_gpu": size,
        "global_batch_size": ROWS,
        "temperature": 1.0,
    }
    return tensordict_utils.get_tensordict(nested, options)


def run(ctx: Context, micro_batch_size: int = 1) -> None:
    ids = weights.tokens(len(hf.WORDS), ctx.device, ROWS, PROMPT + RESPONSE)
    returns = weights.drawn("returns", (ROWS, RESPONSE)).to(ctx.device)
    plain = _critic().to(ctx.device)
    values = plain(input_ids=ids).logits[:, PROMPT - 1 : -1, 0]
    (0.5 * (values - returns).square().mean()).backward()

    engine = verl_engine.engine(ctx, FSDPEngineWithValueHead, _critic(), model_type="value_model")
    mine = (each.chunk(ctx.world_size)[ctx.rank] for each in (ids, values.detach(), returns))
    loss = partial(value_loss, CriticConfig(strategy="fsdp2", use_dynamic_bsz=True))
    engine.forward_backward_batch(_batch(micro_batch_size, *mine), loss)
    assert_matches(training.gradients(engine.module), training.gradients(plain), name="gradients")
