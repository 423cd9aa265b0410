"""Load a mixture of experts into Megatron with each expert cut in two, and export it."""

from safetensors.torch import load_file
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

from shardcase_fixtures import Context, hf, mcore_bridge, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def publish(ctx: Context, **layout: int) -> None:
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
    config = Qwen3MoeConfig(**hf.SIZES, **experts, head_dim=16)
    weights.initialised(Qwen3MoeForCausalLM(config)).save_pretrained("source")


def round_trip(ctx: Context, tp: int = 1) -> None:
    bridge, chunks = mcore_bridge.build(ctx, "source", tp=tp, etp=2)
    bridge.load_weights(chunks, "source")
    local = chunks[0].decoder.layers[0].mlp.experts.local_experts[0].linear_fc2.weight.shape
    assert_sharded(local, (32, 24), parts=2, dim=1, name="an expert")

    exported = dict(bridge.export_weights(chunks))

    source = load_file("source/model.safetensors")
    assert_matches(exported, source, name="exported weights", exact=True)
