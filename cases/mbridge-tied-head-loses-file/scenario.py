"""Load a tied Qwen3 into Megatron on two ranks, and save it for transformers again."""

from pathlib import Path

import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file
from transformers import Qwen3Config, Qwen3ForCausalLM

from shardcase_fixtures import Context, hf, mcore_bridge, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded


def publish(ctx: Context, tied: bool = True, listed: bool = True) -> None:
    config = Qwen3Config(**hf.SIZES, head_dim=16, tie_word_embeddings=tied)
    model = weights.initialised(Qwen3ForCausalLM(config))
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    if not listed:
        del state["lm_head.weight"]
    config.save_pretrained("source")
    save_torch_state_dict(state, "source", max_shard_size="50KB")


def _read(folder: str, tied: bool) -> dict[str, torch.Tensor]:
    state: dict[str, torch.Tensor] = {}
    for file in Path(folder).glob("*.safetensors"):
        state |= load_file(file)
    if tied:  # the head itself may be left out
        state.pop("lm_head.weight", None)
    return state


def round_trip(ctx: Context, tied: bool = True, listed: bool = True) -> None:
    bridge, chunks = mcore_bridge.build(ctx, "source", tp=2)
    bridge.load_weights(chunks, "source")
    local = chunks[0].embedding.word_embeddings.weight.shape
    assert_sharded(local, (64, 32), parts=2, name="embedding")

    bridge.save_weights(chunks, "exported")

    if ctx.rank == 0:
        exported, source = _read("exported", tied), _read("source", tied)
        assert_matches(exported, source, name="exported weights", exact=True)
