"""Load a GLM-130B checkpoint into a model at mp=2, with SwissArmyTransformer's own loader."""

import torch

from shardcase_fixtures import Context, glm, layout, quantization
from shardcase_fixtures.reference import assert_differs, assert_matches, assert_sharded


def save(ctx: Context, bits: int | None = None, full_size: bool = False) -> None:
    """The checkpoint that was downloaded, one shard for each rank."""
    model = glm.build(ctx, glm.FULL_SIZE if full_size else glm.TINY)
    if not full_size:
        glm.initialise(ctx, model)
    if bits:
        glm.quantize(model, bits)
    glm.write_shard(ctx.workdir / "checkpoint", ctx.rank, model.state_dict())


def load(ctx: Context, bits: int | None = 4, full_size: bool = False) -> None:
    """As `--from-quantized-checkpoint` does: quantise the empty model, then load into it."""
    model = glm.build(ctx, glm.FULL_SIZE if full_size else glm.TINY, bits)
    glm.load(model, ctx.workdir / "checkpoint")

    rows = model.transformer.layers[0].attention.query_key_value.weight.shape[:1]
    assert_sharded(rows, [3 * model.args.hidden_size], parts=ctx.world_size, name="QKV rows")
    reference = torch.load(ctx.workdir / "int4-logits.pt")
    assert_matches(glm.logits(ctx, model), reference, name="int4 logits against mp=1")


def reference(ctx: Context) -> None:
    """One rank holding the dequantised shards. int4 at mp=1 would have other scales."""
    shards = glm.read_shards(ctx.workdir / "checkpoint")
    whole = layout.merge([quantization.dequantize_state(each, 4) for each in shards], glm.LAYOUT)
    model = glm.build(ctx)
    model.load_state_dict(whole)
    torch.save(glm.logits(ctx, model), ctx.workdir / "int4-logits.pt")


def convert(ctx: Context) -> None:
    """The remedy: reshard to 2 while still in fp16, and only then quantise each shard."""
    saved = (ctx.workdir / "checkpoint").rename(ctx.workdir / "saved")
    shards = layout.reshard(glm.read_shards(saved), glm.LAYOUT, 2)
    packed = [quantization.quantize_state(each, glm.QUANTIZED, 4) for each in shards]
    glm.write_shards(ctx.workdir / "checkpoint", packed)
    glm.write_shards(ctx.workdir / "fp16", shards)

    # The tempting mistake: joining GEGLU's [value; gate] shards end to end.
    plain = {name: layout.Split(split.dim) for name, split in glm.LAYOUT.items()}
    glm.write_shards(ctx.workdir / "naive", layout.reshard(glm.read_shards(saved), plain, 2))

    unsharded = glm.build(ctx)
    glm.initialise(ctx, unsharded)
    torch.save(glm.logits(ctx, unsharded), ctx.workdir / "fp16-logits.pt")


def check_conversion(ctx: Context) -> None:
    reference = torch.load(ctx.workdir / "fp16-logits.pt")
    model = glm.build(ctx)
    glm.load(model, ctx.workdir / "naive")
    assert_differs(glm.logits(ctx, model), reference, name="naive GEGLU split against mp=1")
    glm.load(model, ctx.workdir / "fp16")
    assert_matches(glm.logits(ctx, model), reference, name="fp16 logits against mp=1")

    glm.quantize(model, 4)
    packed = glm.read_shards(ctx.workdir / "checkpoint")[ctx.rank]
    assert_matches(
        packed, model.state_dict(), name="int4 against quantising after load", exact=True
    )
