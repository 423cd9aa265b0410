"""Resume ZeRO-2 with the same model, but with the optimizer's parameters in another order."""

from shardcase_fixtures import Context, training, zero


def train(ctx: Context) -> None:
    zero.train_uninterrupted(ctx, zero.engine(training.model(ctx.device), stage=2))


def resume(ctx: Context, reordered: bool = True, universal: bool = False) -> None:
    if universal:
        zero.to_universal(ctx, "checkpoint", "universal")
    model = training.model(ctx.device)
    layers = reversed(model) if reordered else model
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    engine = zero.engine(model, stage=2, parameters=parameters, universal=universal)
    engine.load_checkpoint("universal" if universal else "checkpoint")

    zero.assert_partitioned(ctx, engine)
    zero.assert_resumed(ctx, engine)
