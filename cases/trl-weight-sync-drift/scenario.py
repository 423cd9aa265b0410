"""Send a LoRA model's weights to the generator after each step, as GRPOTrainer does."""

from collections.abc import Iterable
from typing import Any
from unittest.mock import Mock, patch

import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from trl.generation.vllm_generation import VLLMGeneration

from shardcase_fixtures import Context, hf, weights
from shardcase_fixtures.reference import assert_differs, assert_matches

NAME = "model.layers.0.self_attn.q_proj.weight"
RECEIVED: dict[str, torch.Tensor] = {}


def vllm_server() -> None:
    """An old vLLM, started without LoRA support, that only keeps the weights that it gets."""

    def keep(name: str, weight: torch.Tensor) -> None:
        RECEIVED[name] = weight.clone()

    def keep_all(metadata: Any, named: Iterable[tuple[str, torch.Tensor]]) -> None:
        for name, weight in named:
            keep(name, weight)

    client = Mock(update_named_param=keep, update_named_params=keep_all)
    client.get_server_info.return_value = {"lora_config": None}
    module = "trl.generation.vllm_generation"
    patch(f"{module}.VLLMClient", return_value=client).start()
    patch(f"{module}.is_vllm_available", lambda min_version=None: min_version is None).start()


def run(ctx: Context, dtype: str = "bfloat16") -> None:
    base = hf.llama(num_hidden_layers=1).bfloat16().to(ctx.device, getattr(torch, dtype))
    frozen = base.get_parameter(NAME)
    loaded = frozen.clone()
    model = get_peft_model(base, LoraConfig(target_modules=["q_proj"]))
    accelerator = Accelerator(cpu=ctx.device.type == "cpu")
    generation = VLLMGeneration(
        model, accelerator, hf.tokenizer(), mode="server", server_host="127.0.0.1"
    )

    adapter = {name: each for name, each in model.named_parameters() if each.requires_grad}
    for step in range(30):
        for name, parameter in adapter.items():
            parameter.data += 0.03 * weights.drawn(f"{name} {step}", parameter.shape).to(ctx.device)
        generation.sync_weights()

    assert_differs(RECEIVED[NAME], loaded, name="merged weight")
    assert_matches(frozen.bfloat16(), loaded.bfloat16(), name="frozen weight", exact=True)
