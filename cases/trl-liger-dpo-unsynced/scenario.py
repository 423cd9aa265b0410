"""One DPO step on two ranks with one pair each, and the same step in plain torch."""

from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from shardcase_fixtures import Context, hf
from shardcase_fixtures.layout import State
from shardcase_fixtures.reference import assert_matches
from shardcase_fixtures.training_hf import settings

PAIRS = [
    {"prompt": "w0 w1", "chosen": " w2 w3 </s>", "rejected": " w4 w5 </s>"},
    {"prompt": "w6 w7", "chosen": " w8 w9 </s>", "rejected": " w10 w11 </s>"},
]
BETA = 0.1
RATE = 10.0  # so that the weights' rounding is small beside an update
# The layers' Triton kernels need a GPU, and have no part in the fault.
LOSS_ONLY = dict.fromkeys(["rope", "rms_norm", "swiglu", "fused_linear_cross_entropy"], False)


def _log_probability(model: Any, prompt: str, answer: str) -> torch.Tensor:
    ids = torch.tensor(hf.tokenizer().encode(prompt + answer), device=model.device)
    start = len(prompt.split())
    logits = model(input_ids=ids[None]).logits[0, start - 1 : -1]
    return -torch.nn.functional.cross_entropy(logits, ids[start:], reduction="sum")


def _reference(ctx: Context, rows: list[dict[str, str]]) -> State:
    model = hf.llama().to(ctx.device)
    for row in rows:
        chosen = _log_probability(model, row["prompt"], row["chosen"])
        margin = chosen - _log_probability(model, row["prompt"], row["rejected"])
        # At the first step the reference model is the model itself.
        loss = -torch.nn.functional.logsigmoid(BETA * (margin - margin.detach()))
        (loss / len(rows)).backward()
    return {name: -RATE * parameter.grad for name, parameter in model.named_parameters()}


def run(ctx: Context, liger: bool = True, pairs: Sequence[int] = (0, 1)) -> None:
    config = DPOConfig(
        "output",
        beta=BETA,
        use_liger_kernel=liger,
        liger_kernel_config=LOSS_ONLY,
        per_device_train_batch_size=1,
        max_steps=1,
        bf16=False,
        gradient_checkpointing=False,
        **settings(ctx) | {"learning_rate": RATE},
    )
    rows = [PAIRS[index] for index in pairs]
    model, before = hf.llama(), hf.llama().to(ctx.device).state_dict()
    data = Dataset.from_list(rows)
    DPOTrainer(
        model, hf.llama(), config, train_dataset=data, processing_class=hf.tokenizer()
    ).train()

    updates = {name: after - before[name] for name, after in model.state_dict().items()}
    assert_matches(updates, _reference(ctx, rows), name="updates")
