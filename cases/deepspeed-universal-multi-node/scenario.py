"""Resume ZeRO-3 from a universal checkpoint. case.toml decides how the ranks lie on nodes."""

from shardcase_fixtures import Context, training, zero


def train(ctx: Context) -> None:
    zero.train_uninterrupted(ctx, zero.engine(training.model(ctx.device), stage=3))
    zero.to_universal(ctx, "checkpoint", "universal")


def resume(ctx: Context) -> None:
    engine = zero.engine(training.model(ctx.device), stage=3, universal=True)
    engine.load_checkpoint("universal")
    zero.assert_partitioned(ctx, engine)
    zero.assert_resumed(ctx, engine)
