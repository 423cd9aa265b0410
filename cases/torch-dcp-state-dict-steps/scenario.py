"""Read AdamW's state through torch.distributed.checkpoint, and go on training."""

from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

from shardcase_fixtures import Context, training
from shardcase_fixtures.reference import assert_matches

STEPS = 3


def run(ctx: Context, step: int = 0, clear: bool = False) -> None:
    reference = training.model(ctx.device)
    training.train(reference, training.adam(reference.parameters()), range(STEPS))

    model = training.model(ctx.device)
    optimizer = training.adam(model.parameters())
    training.train(model, optimizer, range(step))
    get_optimizer_state_dict(model, optimizer)
    if clear:
        optimizer.state.clear()
    training.train(model, optimizer, range(step, STEPS))

    assert_matches(
        model.state_dict(), reference.state_dict(), name="weights against an unobserved run"
    )
