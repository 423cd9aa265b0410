"""Train two steps and save, then resume for two more in new ranks. Both ranks get one batch."""

from typing import Any

from accelerate import Accelerator, FullyShardedDataParallelPlugin
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.tensor import DTensor

from shardcase_fixtures import Context, training
from shardcase_fixtures.reference import assert_matches, assert_sharded


def _prepared(
    ctx: Context, version: int = 1, state_dict_type: str = "SHARDED_STATE_DICT"
) -> tuple[Any, Any, Any]:
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=version, state_dict_type=state_dict_type, use_orig_params=True
    )
    accelerator = Accelerator(fsdp_plugin=plugin)
    model = training.model(ctx.device)
    whole = sum(each.numel() for each in model.parameters())
    model, optimizer = accelerator.prepare(model, training.adam(model.parameters()))
    shards = [each.to_local() if isinstance(each, DTensor) else each for each in model.parameters()]
    assert_sharded([sum(each.numel() for each in shards)], [whole], parts=2, name="parameters")
    return accelerator, model, optimizer


def save(ctx: Context, **options: Any) -> None:
    accelerator, model, optimizer = _prepared(ctx, **options)
    training.train(model, optimizer, range(2))
    accelerator.save_state("checkpoint")


def resume(ctx: Context, **options: Any) -> None:
    accelerator, model, optimizer = _prepared(ctx, **options)
    accelerator.load_state("checkpoint")
    training.train(model, optimizer, range(2, 4))

    plain = training.model(ctx.device)
    training.train(plain, training.adam(plain.parameters()), range(4))
    resumed = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    assert_matches(resumed, plain.state_dict(), name="weights")
