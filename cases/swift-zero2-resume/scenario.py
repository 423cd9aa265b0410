"""LoRA-tune a model that has Plora layers with ms-swift and ZeRO-2, then resume from step 2."""

import json
from importlib.resources import files
from typing import Any

import torch
from safetensors.torch import load_file

from shardcase_fixtures import Context, deepspeed_setup, hf, weights
from shardcase_fixtures.reference import assert_differs, assert_matches, assert_sharded


def _model(plora: bool, frozen: bool) -> Any:
    """As in InternLM-XComposer2, linear layers carry low-rank layers of their own."""
    model = hf.llama()
    for layer in model.model.layers if plora else ():
        host = layer.self_attn.o_proj
        host.Plora_A, host.Plora_B = torch.nn.Linear(32, 8, False), torch.nn.Linear(8, 32, False)
        host.register_forward_hook(lambda self, x, y: y + self.Plora_B(self.Plora_A(x[0])))
    return weights.initialised(model).bfloat16().requires_grad_(not frozen)


def _train(ctx: Context, name: str, plora: bool, frozen: bool, resume: str | None = None) -> None:
    from swift.llm import SftArguments, register_model, sft_main

    def get_model(*_: Any, **__: Any) -> tuple[Any, Any]:
        return _model(plora, frozen).to(ctx.device), hf.tokenizer()

    deepspeed_setup.use_plain_collectives()
    register_model("tiny", str(ctx.workdir), ["q_proj"], "default-generation", get_model)
    zero2 = json.loads(files("swift.llm").joinpath("ds_config/zero2.json").read_text())
    zero2["zero_optimization"] |= {"allgather_bucket_size": 5000, "reduce_bucket_size": 5000}
    # On a CPU, DeepSpeed's own Adam corrupts the heap where FusedAdam reports the mismatch.
    zero2["optimizer"]["params"]["torch_adam"] = ctx.device.type == "cpu"
    config, data = ctx.workdir / f"zero2-{ctx.rank}.json", ctx.workdir / f"data-{ctx.rank}.jsonl"
    config.write_text(json.dumps(zero2))
    rows = [{"query": f"w{i} w{i + 1}", "response": f"w{i + 2} w{i + 3}"} for i in range(16)]
    data.write_text("\n".join(map(json.dumps, rows)))
    sft_main(
        SftArguments(
            model_type="tiny",
            dataset=[str(data)],
            dataset_test_ratio=0,
            sft_type="lora",
            tuner_backend="peft",
            lora_rank=4,
            lora_dropout=0.0,
            dtype="bf16",
            learning_rate=1e-2,
            deepspeed=str(config),
            ddp_backend=ctx.backend,
            gradient_accumulation_steps=1,
            dataloader_num_workers=0,
            max_steps=4,
            save_steps=2,
            output_dir=name,
            resume_from_checkpoint=resume,
            add_output_dir_suffix=False,
            check_model_is_latest=False,
            report_to=["none"],
        )
    )


def train(ctx: Context, plora: bool = True, frozen: bool = False) -> None:
    _train(ctx, "whole", plora, frozen)


def resume(ctx: Context, plora: bool = True, frozen: bool = False) -> None:
    _train(ctx, "resumed", plora, frozen, resume="whole/checkpoint-2")

    torch.distributed.barrier()
    start, whole, resumed = (
        load_file(f"{run}/adapter_model.safetensors")
        for run in ("whole/checkpoint-2", "whole/checkpoint-4", "resumed/checkpoint-4")
    )
    shard = (
        f"resumed/checkpoint-4/global_step4/bf16_zero_pp_rank_{ctx.rank}_mp_rank_00_optim_states.pt"
    )
    partition = torch.load(shard)["optimizer_state_dict"]["single_partition_of_fp32_groups"][0]
    elements = sum(tensor.numel() for tensor in whole.values())
    assert_sharded(partition.shape, [elements], parts=ctx.world_size, name="ZeRO partition")
    assert_differs(start, whole, name="the adapter before the last two steps")
    assert_matches(resumed, whole, name="the adapter against an uninterrupted run", exact=True)
