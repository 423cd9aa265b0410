"""Load a model with its own tp_plan, and compare one training step with the unsharded model's."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.distributed.tensor import DTensor

from shardcase_fixtures import Context, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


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
        num_local_experts=2,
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


def _load(ctx: Context, c: SimpleNamespace) -> Any:
    plan: dict[str, Any] = {"tp_plan": "auto"}
    if hasattr(getattr(transformers.distributed, "DistributedConfig", None), "tp_plan"):
        plan = {"distributed_config": transformers.distributed.DistributedConfig(**plan)}
    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(ctx.workdir / "model", **plan, **_options(c))


def _whole(tensor: Any) -> Any:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _step(ctx: Context, model: Any, vocabulary: int) -> tuple[Any, Any]:
    """The logits, and the gradients of the norms: whole on every rank, and behind every shard."""
    ids = weights.tokens(vocabulary, ctx.device)
    logits = _whole(model(input_ids=ids, use_cache=False).logits)
    logits.backward(weights.drawn("gradient", logits.shape).to(logits))
    return logits, {n: _whole(p.grad) for n, p in model.named_parameters() if "norm" in n}


def run(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    whole = _build(c).to(ctx.device)
    whole.save_pretrained(ctx.workdir / "model")  # only rank 0 writes
    dist.barrier()
    model = _load(ctx, c)
    name = "model.layers.0.self_attn.o_proj.weight"
    weight = model.get_parameter(name)
    local = weight.to_local() if isinstance(weight, DTensor) else weight
    assert_sharded(local.shape, whole.get_parameter(name).shape, parts=c.degree, dim=1, name=name)

    logits, gradients = _step(ctx, model, c.vocabulary)
    reference, reference_gradients = _step(ctx, whole, c.vocabulary)
    whole.zero_grad()
    precise, precise_gradients = _step(ctx, whole.to(torch.float64), c.vocabulary)
    assert_matches(logits, reference, name="logits", precise=precise)
    assert_matches(gradients, reference_gradients, name="gradients", precise=precise_gradients)
