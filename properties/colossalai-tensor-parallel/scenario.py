"""Shard a model with ShardFormer, and compare one training step with the unsharded model's."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from shardcase_fixtures import Context, colossal, hf, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded

_MAX_NORM = 0.1
# Every degree divides it, as sequence parallelism needs.
_LENGTH = 12


def _build(c: SimpleNamespace) -> Any:
    hidden_size = c.heads * c.head_size
    if c.own_head_size:
        hidden_size += 2 * c.heads
    if c.model == "chatglm":
        return colossal.chatglm(
            heads=c.heads,
            groups=c.kv_groups if c.multi_query else None,
            head_size=c.head_size,
            inner_size=c.inner_size,
            vocabulary=c.vocabulary,
            bias=c.bias,
            hidden_size=hidden_size,
            rmsnorm=not c.layer_norm,
        )
    return hf.llama(
        vocab_size=c.vocabulary,
        hidden_size=hidden_size,
        head_dim=c.head_size,
        intermediate_size=c.inner_size,
        num_attention_heads=c.heads,
        num_key_value_heads=c.kv_groups,
        attention_bias=c.bias,
        mlp_bias=c.bias,
        tie_word_embeddings=c.tied,
        attn_implementation="eager" if c.eager else None,
    ).eval()


def _policy(c: SimpleNamespace) -> Any:
    from colossalai.shardformer.policies.chatglm2 import ChatGLMForConditionalGenerationPolicy

    return ChatGLMForConditionalGenerationPolicy() if c.model == "chatglm" else None


def _shard(ctx: Context, c: SimpleNamespace) -> Any:
    alone = dist.new_group([ctx.rank], use_local_synchronization=True) if c.sequence_group else None
    options = {"parallel_output": c.parallel_output, "sequence_parallel_process_group": alone}
    options["enable_jit_fused"] = c.jit_fused
    return colossal.tensor_parallel(ctx, _build(c), _policy(c), **options)


def _boost(ctx: Context, c: SimpleNamespace) -> tuple[Any, Any, Any]:
    from colossalai.booster import Booster
    from colossalai.booster.plugin import HybridParallelPlugin
    from colossalai.lazy import LazyInitContext

    plugin = HybridParallelPlugin(
        tp_size=c.degree,
        pp_size=1,
        precision="fp32",
        parallel_output=c.parallel_output,
        enable_sequence_parallelism=c.sequence != "no",
        sequence_parallelism_mode=None if c.sequence == "no" else c.sequence,
        max_norm=_MAX_NORM if c.clipped else 0,
        enable_jit_fused=c.jit_fused,
        custom_policy=_policy(c),
    )
    booster, model = Booster(plugin=plugin), _build(c)
    if c.entry == "lazy":
        torch.save(model.state_dict(), f"whole-{ctx.rank}.pt")
        with LazyInitContext(default_device=ctx.device):
            options = {"empty_init": False} if c.model == "chatglm" else {}
            model = type(model)(model.config, **options).eval()
    model, optimizer, *_ = booster.boost(model, torch.optim.SGD(model.parameters(), lr=1))
    if c.entry == "lazy":
        booster.load_model(model, f"whole-{ctx.rank}.pt")
    return booster, model.eval(), optimizer


def _step(
    ctx: Context, model: Any, c: SimpleNamespace, backward: Callable[[Any], None]
) -> dict[str, Any]:
    ids = weights.tokens(c.vocabulary, ctx.device, length=8 if c.sequence == "no" else _LENGTH)
    mask = torch.ones_like(ids) if c.masked else None
    labels = ids.clone()
    if c.ignored:
        labels[0, :2] = labels[1:, :5] = -100
    inner = model.unwrap() if hasattr(model, "unwrap") else model
    if c.recompute:
        inner.train().gradient_checkpointing_enable()
    output = model(input_ids=ids, attention_mask=mask, labels=labels)
    backward(output.loss)
    # Those of the norms are whole on every rank, and lie behind every shard.
    gradients = {name: p.grad.clone() for name, p in inner.named_parameters() if "norm" in name}
    logits = {} if c.parallel_output else {"logits": output.logits}
    return {**logits, "loss": output.loss, "gradients": gradients}


def _reference(ctx: Context, c: SimpleNamespace, dtype: torch.dtype) -> dict[str, Any]:
    model = _build(c).to(ctx.device, dtype)
    results = _step(ctx, model, c, torch.Tensor.backward)
    if c.clipped:
        torch.nn.utils.clip_grad_norm_(model.parameters(), _MAX_NORM)
    torch.optim.SGD(model.parameters(), lr=1).step()
    return {**results, "next weights": model.state_dict()}


def _check_saved(c: SimpleNamespace, booster: Any, model: Any, inner: Any) -> None:
    if c.saved == "state_dict":
        saved = {name: tensor.clone() for name, tensor in inner.state_dict().items()}
    else:
        booster.save_model(model, "saved", shard=c.saved == "shards", size_per_shard=0.01)
        dist.barrier()
        files = Path("saved").glob("*.bin") if c.saved == "shards" else [Path("saved")]
        saved = {name: t for file in files for name, t in torch.load(file).items()}
    reference = _build(c).state_dict()
    if c.saved == "shards" and c.tied:  # as in transformers, a tied weight is written once
        del reference["lm_head.weight"]
    assert_matches(dict(saved), dict(reference), name="saved weights", exact=True)
    for parameter in inner.parameters():
        parameter.detach().zero_()
    if c.saved == "state_dict":
        inner.load_state_dict(saved)
    else:
        booster.load_model(model, "saved")


def run(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    boosted = c.entry in ("booster", "lazy")
    booster, model, optimizer = _boost(ctx, c) if boosted else (None, _shard(ctx, c), None)
    inner = model.unwrap() if boosted else model
    for name, full in _build(c).named_parameters():
        if name.endswith(("query_key_value.weight", "q_proj.weight")):
            assert_sharded(inner.get_parameter(name).shape, full.shape, parts=c.degree, name="Q")
    if c.saved != "no":
        _check_saved(c, booster, model, inner)

    if booster and optimizer:
        results = _step(ctx, model, c, lambda loss: booster.backward(loss, optimizer))
        optimizer.step()
        results["next weights"] = inner.state_dict()
    else:
        results = _step(ctx, model, c, torch.Tensor.backward)
    reference, precise = (_reference(ctx, c, dtype) for dtype in (torch.float32, torch.float64))
    for name, result in results.items():
        assert_matches(result, reference[name], name=name, precise=precise[name])
