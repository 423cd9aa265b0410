"""LoRA-tune a model that has Plora layers with ms-swift and ZeRO-2, then resume from step 2."""

from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from shardcase_fixtures import Context, hf, ms_swift, weights
from shardcase_fixtures.reference import assert_differs, assert_matches, assert_sharded


class ComposerConfig(LlamaConfig):  # type: ignore[misc]
    model_type = "composer"


class Composer(LlamaForCausalLM):  # type: ignore[misc]
    """As in InternLM-XComposer2, linear layers carry low-rank layers of their own."""

    config_class = ComposerConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        for layer in self.model.layers if config.plora else ():
            host = layer.self_attn.o_proj
            host.Plora_A, host.Plora_B = (
                torch.nn.Linear(32, 8, False),
                torch.nn.Linear(8, 32, False),
            )
            host.register_forward_hook(lambda self, x, y: y + self.Plora_B(self.Plora_A(x[0])))
        self.requires_grad_(not config.frozen)


def _tune(ctx: Context, **options: object) -> None:
    AutoConfig.register("composer", ComposerConfig)
    AutoModelForCausalLM.register(ComposerConfig, Composer)
    ms_swift.tune(ctx, ctx.workdir / "model", max_steps=4, save_steps=2, **options)


def train(ctx: Context, plora: bool = True, frozen: bool = False) -> None:
    if ctx.rank == 0:
        model = Composer(ComposerConfig(**hf.SIZES, plora=plora, frozen=frozen))
        weights.initialised(model).save_pretrained("model")
        hf.tokenizer().save_pretrained("model")
    torch.distributed.barrier()
    _tune(ctx, output_dir="whole")


def resume(ctx: Context, **_: bool) -> None:
    _tune(ctx, output_dir="resumed", resume_from_checkpoint="whole/checkpoint-2")

    torch.distributed.barrier()
    start, whole, resumed = (
        load_file(f"{run}/adapter_model.safetensors")
        for run in ("whole/checkpoint-2", "whole/checkpoint-4", "resumed/checkpoint-4")
    )
    shard = (
        f"resumed/checkpoint-4/global_step4/bf16_zero_pp_rank_{ctx.rank}_mp_rank_00_optim_states.pt"
    )
    partition = torch.load(shard)["optimizer_state_dict"]["single_partition_of_fp32_groups"][0]
    # Newer peft saves the frozen Plora layers beside the adapter's own.
    elements = sum(tensor.numel() for name, tensor in whole.items() if ".lora_" in name)
    assert_sharded(partition.shape, [elements], parts=ctx.world_size, name="ZeRO partition")
    assert_differs(start, whole, name="the adapter before the last two steps")
    assert_matches(resumed, whole, name="the adapter against an uninterrupted run", exact=True)
