"""Convert a tiny Gemma 3 from litgpt's format, and run it in transformers."""

import torch
from litgpt import GPT, Config
from litgpt.scripts.convert_lit_checkpoint import convert_lit_checkpoint, copy_weights_gemma_3
from litgpt.utils import save_config
from transformers import Gemma3ForCausalLM, Gemma3TextConfig

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_matches


@torch.no_grad()
def run(ctx: Context, command: bool = True) -> None:
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_query_groups": 2, "head_size": 16}
    sizes |= {"intermediate_size": 48, "padded_vocab_size": 64, "block_size": 128}
    local_layers = {"sliding_window_indices": [1, 1], "rope_indices": [1, 1]}
    config = Config.from_name("Gemma-3-1b-it", **sizes, **local_layers)
    model = GPT(config)
    model.lm_head.weight = model.transformer.wte.weight
    weights.initialised(model)

    state: dict[str, torch.Tensor] = {}
    if command:
        torch.save(model.state_dict(), "lit_model.pth")
        save_config(config, ctx.workdir)
        convert_lit_checkpoint(ctx.workdir, ctx.workdir / "converted")
        state = torch.load("converted/model.pth", weights_only=False)
    else:
        copy_weights_gemma_3(config, state, model.state_dict())

    converted = Gemma3ForCausalLM(Gemma3TextConfig(**hf.SIZES, head_dim=16))
    converted.load_state_dict(state, strict=False)  # the tied head may be left out
    ids = weights.tokens(hf.SIZES["vocab_size"], ctx.device)
    logits = converted.to(ctx.device)(ids).logits
    assert_matches(logits, model.to(ctx.device)(ids), name="logits")
