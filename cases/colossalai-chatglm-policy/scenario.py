"""Give ChatGLM2 to ColossalAI's inference engine."""

from typing import Any

from shardcase_fixtures import Context, colossal, hf, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def _config() -> Any:
    from colossalai.inference.config import InferenceConfig

    return InferenceConfig(dtype="fp16", max_batch_size=2, max_input_len=16, max_output_len=16)


def _assert_policy_applied(model: Any) -> None:
    """An inference policy swaps every layer's attention and MLP for ones of its own."""
    parts = [
        module for name, module in model.named_modules() if name.endswith(("self_attn", "mlp"))
    ]
    chosen = [type(part).__name__ for part in parts]
    assert_matches(chosen, ["NopadLlamaAttention", "NopadLlamaMLP"] * 2, name="the policy's layers")


def engine(ctx: Context, model: str) -> None:
    from colossalai.inference.core.engine import InferenceEngine

    given = colossal.chatglm() if model == "chatglm" else hf.llama()
    built = InferenceEngine(given.to(ctx.device), hf.tokenizer(), _config())
    _assert_policy_applied(built.engine.model)


def rpc_worker(ctx: Context) -> None:
    from colossalai.inference.executor.rpc_worker import rpcWorkerService

    worker = rpcWorkerService()
    worker.exposed_init_model(_config().to_rpc_param(), colossal.chatglm().to(ctx.device))
    _assert_policy_applied(worker.model)


def shardformer(ctx: Context) -> None:
    """The work-around: the training-side policy, after regrouping the fused rows that it cuts."""
    from colossalai.shardformer.policies.chatglm2 import ChatGLMForConditionalGenerationPolicy

    whole, model = colossal.chatglm().to(ctx.device), colossal.chatglm()
    colossal.regroup_qkv(model, ctx.world_size)
    model = colossal.tensor_parallel(ctx, model, ChatGLMForConditionalGenerationPolicy())

    qkv = "transformer.encoder.layers.0.self_attention.query_key_value.weight"
    local, full = model.get_parameter(qkv).shape, whole.get_parameter(qkv).shape
    assert_sharded(local, full, parts=ctx.world_size, name="QKV")
    prompt = weights.tokens(whole.config.vocab_size, ctx.device)
    logits, tokens = colossal.decode(model, prompt, steps=8)
    reference_logits, reference_tokens = colossal.decode(whole, prompt, steps=8)
    assert_matches(logits, reference_logits, name="logits")
    assert_matches(tokens, reference_tokens, name="greedy tokens")
