"""Shard a model with ShardFormer, and compare one training step with the unsharded model's."""

from types import SimpleNamespace
from typing import Any

import torch.distributed as dist

from shardcase_fixtures import Context, colossal, hf, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def _build(c: SimpleNamespace) -> Any:
    if c.model == "chatglm":
        return colossal.chatglm(
            heads=c.heads,
            groups=c.kv_groups if c.multi_query else None,
            head_size=c.head_size,
            inner_size=c.inner_size,
            vocabulary=c.vocabulary,
            bias=c.bias,
        )
    return hf.llama(
        vocab_size=c.vocabulary,
        hidden_size=c.heads * c.head_size,
        intermediate_size=c.inner_size,
        num_attention_heads=c.heads,
        num_key_value_heads=c.kv_groups,
        attention_bias=c.bias,
        mlp_bias=c.bias,
        tie_word_embeddings=c.tied,
    ).eval()


def _shard(ctx: Context, c: SimpleNamespace) -> Any:
    from colossalai.shardformer.policies.chatglm2 import ChatGLMForConditionalGenerationPolicy

    policy = ChatGLMForConditionalGenerationPolicy() if c.model == "chatglm" else None
    alone = dist.new_group([ctx.rank], use_local_synchronization=True) if c.sequence_group else None
    options = {"parallel_output": c.parallel_output, "sequence_parallel_process_group": alone}
    return colossal.tensor_parallel(ctx, _build(c), policy, **options)


def _step(ctx: Context, model: Any, vocabulary: int) -> tuple[Any, Any]:
    """The output, and the gradients of the norms: whole on every rank, and behind every shard."""
    ids = weights.tokens(vocabulary, ctx.device)
    output = model(input_ids=ids, labels=ids)
    output.loss.backward()
    return output, {name: p.grad for name, p in model.named_parameters() if "norm" in name}


def run(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    model, whole = _shard(ctx, c), _build(c).to(ctx.device)
    for name, full in whole.named_parameters():
        if name.endswith(("query_key_value.weight", "q_proj.weight")):
            assert_sharded(model.get_parameter(name).shape, full.shape, parts=c.degree, name="Q")

    output, gradients = _step(ctx, model, c.vocabulary)
    reference, reference_gradients = _step(ctx, whole, c.vocabulary)
    precise, precise_gradients = _step(ctx, _build(c).to(ctx.device).double(), c.vocabulary)
    if not c.parallel_output:
        assert_matches(output.logits, reference.logits, name="logits", precise=precise.logits)
    assert_matches(output.loss, reference.loss, name="loss", precise=precise.loss)
    assert_matches(gradients, reference_gradients, name="gradients", precise=precise_gradients)
