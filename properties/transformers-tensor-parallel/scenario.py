"""Load a model with a tp_plan, run it and save it. The unsharded model is the reference."""

import math
from types import SimpleNamespace
from typing import Any
from unittest import SkipTest

import torch
import torch.distributed as dist
import transformers
from torch.distributed.tensor import DTensor

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded, nudged

_RULES = {
    "hidden": {"model.embed_tokens": "embedding_colwise"},
    "heads": {
        **{f"model.layers.*.self_attn.{name}_proj": "unit_colwise" for name in "qkv"},
        "model.layers.*.self_attn.o_proj": "unit_rowwise",
    },
    "packed": {
        "model.layers.*.mlp.gate_up_proj": "packed_colwise",
        "model.layers.*.mlp.down_proj": "rowwise",
    },
}


def _build(c: SimpleNamespace) -> Any:
    config = transformers.AutoConfig.for_model(
        c.model,
        vocab_size=c.vocabulary,
        hidden_size=c.heads * c.head_size,
        head_dim=c.head_size,
        intermediate_size=c.inner_size,
        num_hidden_layers=1,
        num_attention_heads=c.heads,
        num_key_value_heads=c.kv_groups,
        num_local_experts=c.degree if c.plan == "experts" else 2,
        tie_word_embeddings=c.tied,
        **dict.fromkeys(["attention_bias", "mlp_bias", "use_bias"], c.bias),
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"]),
    )
    model = transformers.AutoModelForCausalLM.from_config(config, **_options(c))
    return weights.initialised(model).eval()


def _options(c: SimpleNamespace) -> dict[str, Any]:
    """The grouped kernel for experts takes only sizes that are multiples of 16 bytes."""
    grouped = c.model == "mixtral" and hasattr(
        transformers.PreTrainedModel, "set_experts_implementation"
    )
    return {"experts_implementation": "eager"} if grouped else {}


def _sharded(folder: str, c: SimpleNamespace) -> Any:
    plan: dict[str, Any] = {
        "size": {"tp_size": c.degree},
        "experts": {"tp_size": c.degree, "ep_size": c.degree},
        "fsdp": {"tp_size": c.degree, "fsdp_size": 2},
    }.get(c.plan, {"tp_plan": _RULES.get(c.plan, "auto")})
    holder: Any = getattr(transformers.distributed, "DistributedConfig", None)
    if c.plan not in ("auto", "size") and not hasattr(holder, "ep_size"):
        raise SkipTest("a release whose DistributedConfig combines plans")
    if hasattr(holder, "tp_plan"):
        plan = {"distributed_config": holder(**plan)}
    else:
        plan = {"tp_plan": "auto", **plan}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **plan, **_options(c))


def _load(ctx: Context, c: SimpleNamespace) -> Any:
    return _sharded("model", c)


def _whole(tensor: Any) -> Any:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _call(ctx: Context, model: Any, c: SimpleNamespace) -> dict[str, Any]:
    ids = weights.tokens(c.vocabulary, ctx.device)
    if c.call == "inference":  # without gradients, the layers take a path of their own
        with torch.no_grad():
            return {"logits": _whole(model(input_ids=ids).logits)}
    if c.call in ("generate", "static_cache"):
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=3,
            # Fixed tokens, so that a near tie cannot send the two models different ways.
            prefix_allowed_tokens_fn=lambda row, so_far: [len(so_far) % c.vocabulary],
            cache_implementation="static" if c.call == "static_cache" else None,
            disable_compile=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return {"logits": torch.stack([_whole(step) for step in output.logits])}
    output = model(input_ids=ids, labels=ids if c.call == "loss" else None, use_cache=False)
    logits = _whole(output.logits)
    if c.call == "loss":
        output.loss.backward()
    else:
        logits.backward(weights.drawn("gradient", logits.shape).to(logits))
    # Those of the norms are whole on every rank, and lie behind every shard.
    gradients = {n: _whole(p.grad) for n, p in model.named_parameters() if "norm" in n}
    loss = {"loss": _whole(output.loss)} if c.call == "loss" else {}
    return {"logits": logits, **loss, "gradients": gradients}


def _weights(model: Any) -> dict[str, Any]:
    return {name: _whole(value).cpu() for name, value in model.state_dict().items()}


def _check_optimizer(model: Any) -> None:
    optimizer, fresh = (torch.optim.Adam(model.parameters(), foreach=False) for _ in range(2))
    for parameter in model.parameters():
        parameter.grad = parameter.detach().clone()
    optimizer.step()
    optimizer.zero_grad()
    transformers.distributed.save_optimizer_distributed(model, optimizer, "saved")
    transformers.distributed.load_optimizer_distributed(model, fresh, "saved")
    loaded, saved = (
        {n: {k: _whole(v) for k, v in each.state[p].items()} for n, p in model.named_parameters()}
        for each in (fresh, optimizer)
    )
    assert_matches(loaded, saved, name="optimizer", exact=True)


def _check_saved(ctx: Context, model: Any, c: SimpleNamespace) -> None:
    options = {} if c.saved == "gathered" else {"distributed_checkpoint": True}
    model.save_pretrained(folder := "saved", **options)
    if c.saved == "consolidated":
        if ctx.rank == 0:
            transformers.distributed.consolidate_distributed_checkpoint(folder, "consolidated")
            model.config.save_pretrained("consolidated")
        folder = "consolidated"
    dist.barrier()
    reference = _weights(_build(c))
    if c.saved != "distributed":
        plain = transformers.AutoModelForCausalLM.from_pretrained(folder, **_options(c))
        assert_matches(_weights(plain), reference, name="saved weights", exact=True)
    assert_matches(_weights(_sharded(folder, c)), reference, name="reloaded weights", exact=True)


def run(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    whole = _build(c).to(ctx.device)
    whole.save_pretrained("model")  # only rank 0 writes
    dist.barrier()
    model = _load(ctx, c)
    name = "model.layers.0.self_attn.o_proj.weight"
    weight = model.get_parameter(name)
    local = weight.to_local() if isinstance(weight, DTensor) else weight
    parts = math.gcd(c.heads, c.degree) if c.plan == "heads" else c.degree
    assert_sharded(local.shape[1:], whole.get_parameter(name).shape[1:], parts=parts, name=name)

    results, reference = _call(ctx, model, c), _call(ctx, whole, c)
    # A run in float64 would show too little noise, since these models' norms stay in float32.
    precise = _call(ctx, nudged(whole, roundings=8), c)
    for name, result in results.items():
        assert_matches(result, reference[name], name=name, precise=precise[name])
    newer = hasattr(transformers.distributed, "consolidate_distributed_checkpoint")
    if c.saved not in ("no", "gathered") and not newer:
        raise SkipTest("a release with distributed checkpoints")
    if c.saved == "optimizer":
        _check_optimizer(model)
    elif c.saved != "no":
        _check_saved(ctx, model, c)
