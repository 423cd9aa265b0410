"""Save a SAT model, convert it, load it at another degree and format, and compare its logits."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from shardcase_fixtures import Context, glm, layout, quantization, weights
from shardcase_fixtures.layout import Layout, Split, State
from shardcase_fixtures.reference import assert_matches, assert_sharded, nudged

_QUANTIZED = r"(query|key_value|dense\w*)\.weight$"
_PRETRAINED = ("pretrained", "auto_model")


def _layout(c: SimpleNamespace) -> Layout:
    generic = c.model == "generic"
    qkv = (c.heads, c.kv_groups, c.kv_groups) if generic else (1,)
    return {
        r"query_key_value\.(weight|bias)": Split(0, qkv),
        r"\.query\.(weight|bias)": Split(0),
        r"\.key_value\.(weight|bias)": Split(0, (1, 1)),
        r"dense_h_to_4h(_gate)?(_1)?\.(weight|bias)": Split(
            0, (1,) if generic else (1,) * (1 + c.gated_mlp)
        ),
        r"(attention\.dense|dense_4h_to_h(_1)?)\.weight": Split(1),
        **({r"word_embeddings\.weight": Split(0)} if c.vocabulary >= 1000 else {}),
    }


def _build(ctx: Context, c: SimpleNamespace) -> Any:
    hidden_size = c.heads * c.head_size
    if c.own_head_size:
        hidden_size += 2 * c.heads
    size = (1, hidden_size, c.inner_size, c.heads, c.vocabulary)
    args = glm.arguments(ctx, {**dict(zip(glm.TINY, size, strict=True)), "max-sequence-length": 8})
    if c.model == "glm130b":
        args.no_glu = not c.gated_mlp
        model = glm.sat("model.official.glm130B_model").GLM130B(args)
    else:
        args.layernorm_order, args.is_gated_mlp = "pre", c.gated_mlp
        args.num_multi_query_heads = c.kv_groups if c.kv_groups < c.heads else 0
        args.use_bias, args.use_qkv_bias = c.bias in ("all", "before_sum"), c.bias == "qkv"
        args.row_parallel_linear_final_bias = c.bias != "before_sum"
        args.is_decoder = c.cross_attention
        args.cross_num_multi_query_heads = args.num_multi_query_heads
        args.num_experts = 2 if c.experts else 1
        if c.own_head_size:
            args.hidden_size_per_attention_head = c.head_size
            args.cross_hidden_size_per_attention_head = c.head_size
        model = glm.sat("model.base_model").BaseModel(args)
    model.args = args
    return model.half().eval().to(ctx.device)


@contextmanager
def _unsharded(ctx: Context, c: SimpleNamespace) -> Iterator[Any]:
    """A whole model on every rank, as SAT's own from_pretrained makes one."""
    mpu = glm.sat("mpu")
    mpu.destroy_model_parallel()
    mpu.initialize_model_parallel(1)
    yield _build(dataclasses.replace(ctx, world_size=1), c)
    mpu.destroy_model_parallel()
    mpu.initialize_model_parallel(ctx.world_size)


def _packed(state: State, bits: int) -> State:
    return state if bits == 16 else quantization.quantize_state(state, _QUANTIZED, bits)


def _load(model: Any, folder: Any) -> None:
    glm.load(model, folder)


def _save_pretrained(model: Any, args: Any, folder: str) -> None:
    args.save = folder
    glm.sat("training.model_io").save_checkpoint(1, model, None, None, args)


def _pretrained(ctx: Context, c: SimpleNamespace, built: Any, folder: str, degree: int) -> Any:
    loader = glm.sat("model").AutoModel if c.conversion == "auto_model" else type(built)
    args = copy.copy(built.args)
    args.device = ctx.device
    model, model.args = loader.from_pretrained(
        folder, args, overwrite_args={"model_parallel_size": degree}
    )
    return model.eval()


def save(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    model = _build(ctx, c)
    glm.initialise(ctx, model, _layout(c))
    if c.save_bits != 16:
        glm.quantize(model, c.save_bits)
    if c.conversion in _PRETRAINED:
        _save_pretrained(model, model.args, "shards" if c.save_degree > 1 else "saved")
        if c.save_degree > 1:
            whole = _pretrained(ctx, c, model, "shards", 1)
            _save_pretrained(whole, whole.args, "saved")
        return
    if c.conversion in ("offline", "none"):
        glm.write_shard(ctx.workdir / "saved", ctx.rank, model.state_dict())
        return
    with _unsharded(ctx, c) as whole:
        pass
    if ctx.rank == 0:
        glm.sat("mpu.operation").mp_merge_model_rank0(model, whole)
        glm.write_shard(ctx.workdir / "saved", 0, whole.state_dict())
    else:
        glm.sat("mpu.operation").mp_merge_model_send(model)


def _convert(ctx: Context, c: SimpleNamespace) -> list[State]:
    saved = glm.read_shards(ctx.workdir / "saved")
    plain = [quantization.dequantize_state(each, c.save_bits) for each in saved]
    return [_packed(each, c.load_bits) for each in layout.reshard(plain, _layout(c), c.load_degree)]


def _split(ctx: Context, c: SimpleNamespace, model: Any) -> None:
    with _unsharded(ctx, c) as whole:
        _load(whole, ctx.workdir / "saved")
    if ctx.rank == 0:
        glm.sat("mpu.operation").mp_split_model_rank0(model, whole, use_node_group=False)
    else:
        glm.sat("mpu.operation").mp_split_model_receive(model, use_node_group=False)


def _split_in_place(ctx: Context, c: SimpleNamespace) -> Any:
    with _unsharded(ctx, c) as model:
        _load(model, ctx.workdir / "saved")
    glm.sat("mpu.operation").mp_split_model(model, ctx.world_size)
    return model


def _expected(c: SimpleNamespace, whole: Any) -> State:
    """The whole weights, rounded as each quantisation rounds them: shard by shard."""
    state = weights.initialised(whole).state_dict()
    passes = [(c.save_degree, c.save_bits), (c.load_degree, c.load_bits)]
    for degree, bits in passes[: 1 if c.conversion == "none" else 2]:
        shards = [_packed(each, bits) for each in layout.shard(state, _layout(c), degree)]
        state = layout.merge([quantization.dequantize_state(s, bits) for s in shards], _layout(c))
    return dict(state)


def _logits(ctx: Context, c: SimpleNamespace, model: Any, degree: int) -> torch.Tensor:
    if c.model == "glm130b" and c.vocabulary >= 1000 and degree > 1:
        return glm.logits(ctx, model)  # GLM130B leaves it to its caller to gather them
    ids = weights.tokens(c.vocabulary, ctx.device)
    positions = torch.arange(ids.shape[1], device=ctx.device).expand_as(ids)
    cross = {}
    if c.cross_attention:
        encoded = weights.drawn("encoded", (len(ids), 3, model.transformer.hidden_size))
        encoded = encoded.to(ctx.device, torch.float16)
        cross = {"encoder_outputs": encoded, "cross_attention_mask": encoded.new_ones(1, 1)}
    torch.manual_seed(0)  # the default router draws its weights
    with torch.no_grad():
        output = model(ids, positions, None, **cross)
    return torch.as_tensor(output[0])


def load(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    # A split in place builds no model at the new degree, which would refuse an invalid one for it.
    model = _split_in_place(ctx, c) if c.conversion == "in_place" else _build(ctx, c)
    if c.conversion == "library":
        _split(ctx, c, model)
    elif c.conversion in _PRETRAINED:
        model = _pretrained(ctx, c, model, "saved", c.load_degree)
    if c.load_bits != 16:
        glm.quantize(model, c.load_bits)
    if c.conversion in ("offline", "none"):
        folder = ctx.workdir / ("saved" if c.conversion == "none" else "converted")
        # Rank 0 goes first. It always has a file, so a refusal does not depend on a race.
        if ctx.rank == 0 and c.conversion == "offline":
            glm.write_shards(folder, _convert(ctx, c))
        if ctx.rank == 0:
            _load(model, folder)
        dist.barrier()
        if ctx.rank > 0:
            _load(model, folder)

    rows = model.transformer.layers[0].attention.query_key_value.weight.shape[:1]
    whole_rows = (c.heads + 2 * c.kv_groups) * c.head_size
    assert_sharded(rows, [whole_rows], parts=c.load_degree, name="QKV rows")
    logits = _logits(ctx, c, model, c.load_degree)
    with _unsharded(ctx, c) as whole:
        whole.load_state_dict(_expected(c, whole))
        reference = _logits(ctx, c, whole, 1)
        # A narrow model in float16 is noisier than a few roundings.
        whole.load_state_dict(nudged(whole.state_dict()))
        assert_matches(logits, reference, name="logits", precise=_logits(ctx, c, whole, 1))
