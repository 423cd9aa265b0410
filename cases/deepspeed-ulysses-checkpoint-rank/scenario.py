"""Save without sequence parallelism, and load the weights with it."""

from typing import Any

import deepspeed
from deepspeed.runtime.sequence_parallel import parallel_state_sp
from torch import nn

from shardcase_fixtures import Context, deepspeed_setup, weights
from shardcase_fixtures.reference import assert_matches

CONFIG = {
    "train_micro_batch_size_per_gpu": 1,
    "optimizer": {"type": "Adam", "params": {"torch_adam": True}},
}


def _engine(model: nn.Module, cut: bool) -> Any:
    deepspeed_setup.join()
    if cut:
        parallel_state_sp.initialize_sequence_parallel(2)
    groups = parallel_state_sp if cut else None
    return deepspeed.initialize(model=model, config=CONFIG, mpu=groups)[0]


def save(ctx: Context, cut: bool = True) -> None:
    _engine(weights.initialised(nn.Linear(4, 4)), cut=False).save_checkpoint("checkpoint")


def load(ctx: Context, cut: bool = True) -> None:
    engine = _engine(nn.Linear(4, 4), cut)
    engine.load_checkpoint("checkpoint", load_module_only=True)
    assert_matches(engine.module, weights.initialised(nn.Linear(4, 4)), name="weights")
