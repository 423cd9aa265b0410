"""Train under ZeRO-2, then turn the checkpoint into one file of fp32 weights."""

import inspect

import torch
from deepspeed.utils import zero_to_fp32

from shardcase_fixtures import Context, training, zero
from shardcase_fixtures.reference import assert_matches


def train(ctx: Context) -> None:
    engine = zero.engine(training.model(ctx.device), stage=2)
    zero.assert_partitioned(ctx, engine)
    zero.train(ctx, engine, range(2))
    engine.save_checkpoint("checkpoint")
    if ctx.rank == 0:
        torch.save(zero.weights(engine), "trained.pt")


def convert(ctx: Context, one_shard: bool = False) -> None:
    to_fp32 = zero_to_fp32.convert_zero_checkpoint_to_fp32_state_dict
    file = ctx.workdir / "pytorch_model.bin"
    # Older releases are given the file, and newer ones its folder.
    output = file if "output_file" in inspect.signature(to_fp32).parameters else file.parent
    options = {"max_shard_size": None} if one_shard else {}
    to_fp32("checkpoint", str(output), **options)

    converted = torch.load(file)
    assert_matches(converted, torch.load("trained.pt"), name="converted weights", exact=True)


def merge(ctx: Context) -> None:
    merged = zero_to_fp32.get_fp32_state_dict_from_zero_checkpoint("checkpoint")
    assert_matches(merged, torch.load("trained.pt"), name="merged weights", exact=True)
