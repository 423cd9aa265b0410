"""Shard ChatGLM2 over two ranks with ShardFormer's own policy for it."""

from colossalai.shardformer.policies.chatglm2 import ChatGLMForConditionalGenerationPolicy

from shardcase_fixtures import Context, colossal, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded

QKV = "transformer.encoder.layers.0.self_attention.query_key_value.weight"


def run(ctx: Context, multi_query: bool = True, regroup: bool = False) -> None:
    groups = 2 if multi_query else None
    whole, model = colossal.chatglm(groups=groups).to(ctx.device), colossal.chatglm(groups=groups)
    if regroup:
        colossal.regroup_qkv(model, ctx.world_size)
    model = colossal.tensor_parallel(ctx, model, ChatGLMForConditionalGenerationPolicy())

    local, full = model.get_parameter(QKV).shape, whole.get_parameter(QKV).shape
    assert_sharded(local, full, parts=ctx.world_size, name="QKV")
    prompt = weights.tokens(whole.config.vocab_size, ctx.device)
    assert_matches(model(input_ids=prompt).logits, whole(input_ids=prompt).logits, name="logits")
