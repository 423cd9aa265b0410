"""Take a model through upstream's converters, and hold it to the one that went in.

    prepare            save it, quantise and dequantise it, tune an adapter and save that
    shard, collect     shard it under FSDP2 or DeepSpeed, export it, and merge the adapter
    through_megatron   load it into Megatron, run it there, and save it for transformers again

Each step takes the folder that the step before it wrote. A step that only moves weights must give
them back bit for bit. After each step, the logits must be those of the model that was tuned.
"""

import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import SkipTest

import deepspeed
import peft
import torch
import torch.distributed.checkpoint as dcp
from accelerate.utils import merge_fsdp_weights
from deepspeed.utils import zero_to_fp32
from safetensors.torch import load_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

from shardcase_fixtures import Context, deepspeed_setup, mcore_bridge, training, weights
from shardcase_fixtures.reference import assert_matches, assert_sharded

_MODEL, _ADAPTER, _CHECKPOINT, _EXPORTED = "model", "adapter", "checkpoint", "exported"
_HIDDEN, _LAYERS, _EXPERTS = 32, 4, 4
_ROPES = {
    "default": {},
    "linear": {"factor": 4.0},
    "llama3": {
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    },
}
_FSDP = ("merge_fsdp_weights", "dcp_to_torch_save", "consolidated")
_AUTOTP = ("autotp", "autotp_zero3")
_COMBINATION = {"default": 0.75, "second": -0.5}


def prepare(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    model = _build(c).to(ctx.device)
    _save(model, _MODEL, c)
    if c.quantised != "no":
        model = _quantise(ctx, c)
    if c.adapter != "none":
        model = _tune(model, c)
    if c.combined != "no":
        torch.save(_logits_side_by_side(model, c), "logits.pt")
        _combine(model, c)
    else:
        torch.save(_logits(model, c), "logits.pt")

    if c.adapter != "none":
        model.save_pretrained(_ADAPTER, selected_adapters=model.active_adapters)
    if c.quantised != "no":
        _dequantise(ctx, c)
    if c.adapter != "none" and not _exports_adapter(c):
        _merge_and_save(ctx, _tuned(ctx, c), c)


def _build(c: SimpleNamespace) -> Any:
    settings: dict[str, Any] = {
        "vocab_size": _vocabulary(c),
        "hidden_size": _HIDDEN,
        "num_hidden_layers": _layers(c),
        "num_attention_heads": 4,
        "max_position_embeddings": 64,
        "tie_word_embeddings": c.tied,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if c.model == "gpt2":
        settings |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    else:
        rope = {"rope_type": c.rope, "rope_theta": 500.0, **_ROPES[c.rope]}
        settings |= {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 48}
        settings |= {"rope_parameters": rope}
    if c.bias:
        settings["attention_bias"] = True
    if c.model == "mixtral":
        settings |= {"num_local_experts": _EXPERTS, "num_experts_per_tok": 2}
    if c.model == "qwen3_moe":
        settings |= {"num_experts": _EXPERTS, "num_experts_per_tok": 2}
        settings |= {"moe_intermediate_size": 24, "norm_topk_prob": True}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(c.model, **settings))
    return _draw(model, "base")


def _vocabulary(c: SimpleNamespace) -> int:
    return 37 if c.odd_vocabulary else 40


def _layers(c: SimpleNamespace) -> int:
    return _LAYERS if c.megatron == "vpp" else 2


@torch.no_grad()
def _draw(model: Any, salt: str) -> Any:
    """Draw the trainable parameters, with values that bfloat16 holds exactly."""
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            values = weights.drawn(f"{salt} {name}".replace("ln_", "norm_"), parameter.shape)
            if "magnitude" in name or "ia3" in name:  # gains, which unmerging divides by
                values = 1 + weights.drawn(f"{salt} {name}", [parameter.numel()])
            parameter.copy_(values.view_as(parameter).bfloat16())
    return model


def _save(model: Any, folder: str, c: SimpleNamespace) -> None:
    model.save_pretrained("saving", max_shard_size="20KB" if c.several_files else "1GB")
    _replace(folder, "saving")


def _replace(folder: str, new: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(new).rename(folder)


def _load(ctx: Context, folder: str, **options: Any) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, device_map={"": ctx.device}, **options
    )


@torch.no_grad()
def _logits(model: Any, c: SimpleNamespace) -> torch.Tensor:
    # No model here has dropout. In eval mode, bitsandbytes runs in bfloat16 on some CPUs.
    logits: torch.Tensor = model.train()(input_ids=_ids(c, model.device)).logits.cpu()
    return logits


def _ids(c: SimpleNamespace, device: torch.device) -> torch.Tensor:
    ids = weights.tokens(_vocabulary(c), device)
    ids[0, :2] = torch.tensor([3, _vocabulary(c) - 1])  # the trainable tokens
    return ids


def _assert_same_model(model: Any, c: SimpleNamespace, name: str) -> None:
    assert_matches(_logits(model, c), torch.load("logits.pt"), name=name)


def _quantise(ctx: Context, c: SimpleNamespace) -> Any:
    settings = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=c.quantised.removeprefix("nested_"),
        bnb_4bit_use_double_quant=c.quantised.startswith("nested"),
    )
    model = _load(ctx, _MODEL, quantization_config=settings)
    assert any(parameter.dtype == torch.uint8 for parameter in model.parameters())
    _save(model, "quantised", c)
    return model


def _dequantise(ctx: Context, c: SimpleNamespace) -> None:
    _save(_load(ctx, "quantised").dequantize(), _MODEL, c)
    _assert_same_model(_tuned(ctx, c), c, "logits after dequantising")


def _adapter_config(c: SimpleNamespace, rank: int) -> Any:
    embedding, first, last = "embed_tokens", "q_proj", "o_proj"
    if c.model == "gpt2":
        embedding, first, last = "wte", "c_attn", "c_proj"
    common = {"task_type": "CAUSAL_LM", "target_modules": [first, last]}
    if c.adapter == "ia3":
        return peft.IA3Config(**common, feedforward_modules=[last])
    options: dict[str, dict[str, Any]] = {
        "lora": {},
        "patterns": {"use_rslora": True, "rank_pattern": {last: 1}, "alpha_pattern": {first: 1}},
        "dora": {"use_dora": True},
        "embedding": {"target_modules": [embedding, first], "ensure_weight_tying": c.tied},
        "saved_head": {"modules_to_save": ["lm_head"]},
        "saved_embedding": {"modules_to_save": [embedding], "ensure_weight_tying": c.tied},
        "tokens": {"trainable_token_indices": [3, _vocabulary(c) - 1]},
        "experts": {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
    }
    return peft.LoraConfig(r=rank, lora_alpha=1.5, **common | options[c.adapter])


def _tune(model: Any, c: SimpleNamespace) -> Any:
    tuned = peft.get_peft_model(model, _adapter_config(c, rank=2))
    if c.combined != "no":
        tuned.add_adapter("second", _adapter_config(c, rank=3))
        tuned.base_model.set_adapter(list(_COMBINATION))
    return _draw(tuned, "tuned")


def _logits_side_by_side(tuned: Any, c: SimpleNamespace) -> torch.Tensor:
    """With both adapters active, and each one's update multiplied by its weight."""
    layers = [layer for layer in tuned.modules() if isinstance(layer, peft.tuners.lora.LoraLayer)]
    scalings = [layer.scaling for layer in layers]
    for layer in layers:
        layer.scaling = {name: scale * _COMBINATION[name] for name, scale in layer.scaling.items()}
    logits = _logits(tuned, c)
    for layer, scaling in zip(layers, scalings, strict=True):
        layer.scaling = scaling
    return logits


def _combine(tuned: Any, c: SimpleNamespace) -> None:
    # The two ranks add up to 5, so the SVD drops nothing.
    names, factors = list(_COMBINATION), list(_COMBINATION.values())
    tuned.add_weighted_adapter(names, factors, "sum", combination_type=c.combined, svd_rank=5)
    tuned.set_adapter("sum")
    _assert_same_model(tuned, c, "logits of the combined adapter")


def _tuned(ctx: Context, c: SimpleNamespace) -> Any:
    """The model as it now lies on the disk, with its adapter until that has been merged."""
    model = _load(ctx, _MODEL)
    if not Path(_ADAPTER).exists():
        return model
    folder = _ADAPTER if c.combined == "no" else f"{_ADAPTER}/sum"
    return peft.PeftModel.from_pretrained(model, folder, is_trainable=True)


def _exports_adapter(c: SimpleNamespace) -> bool:
    return c.adapter != "none" and c.export not in ("none", *_AUTOTP)


def _merge_and_save(ctx: Context, tuned: Any, c: SimpleNamespace) -> None:
    _assert_same_model(tuned, c, "logits of the loaded adapter")
    if c.merge == "after_unmerge":
        tuned.merge_adapter()
        tuned.unmerge_adapter()
        _assert_same_model(tuned, c, "logits after unmerging")
    merged = _merge(tuned, c)
    _assert_same_model(merged, c, "logits after merging")
    _save(merged, _MODEL, c)
    shutil.rmtree(_ADAPTER)
    _assert_same_model(_load(ctx, _MODEL), c, "logits of the saved merge")


def _merge(tuned: Any, c: SimpleNamespace) -> Any:
    return tuned.merge_and_unload(safe_merge=c.merge == "safe")


def shard(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    model = _tuned(ctx, c)
    if ctx.rank == 0:
        torch.save(model.state_dict(), "weights.pt")
        model.config.save_pretrained(_EXPORTED)
    if c.bfloat16:
        model.bfloat16()
    if c.export in _FSDP:
        share = _save_from_fsdp(ctx, model, c)
    else:
        share = _save_from_deepspeed(ctx, model, c)
    if ctx.rank == 0:
        torch.save(share, "share.pt")


def _save_from_fsdp(ctx: Context, model: Any, c: SimpleNamespace) -> tuple[int, int]:
    """Returns how much of some tensor this rank held, and how much there is of it."""
    mesh = init_device_mesh(ctx.device.type, (ctx.world_size,))
    for module in model.modules():
        if type(module).__name__ in model._no_split_modules:
            fully_shard(module, mesh=mesh)
    state: dict[str, Any] = get_model_state_dict(fully_shard(model, mesh=mesh))
    if c.export == "consolidated":
        writer = dcp.HuggingFaceStorageWriter(
            _EXPORTED, save_distributed=True, enable_consolidation=True
        )
        # safetensors refuses tied weights that share memory, as they still do on a CPU.
        dcp.save({name: tensor.clone() for name, tensor in state.items()}, storage_writer=writer)
    else:
        dcp.save({"model": state}, checkpoint_id=_CHECKPOINT)
    first = next(iter(state.values()))
    return len(first.to_local()), len(first)


def _save_from_deepspeed(ctx: Context, model: Any, c: SimpleNamespace) -> tuple[int, int]:
    """Returns how much of some tensor this rank held, and how much there is of it."""
    stage = {"zero2_to_fp32": 2, "autotp": 0}.get(c.export, 3)
    zero = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    zero["stage3_gather_16bit_weights_on_model_save"] = True
    settings = {
        "train_micro_batch_size_per_gpu": 1,
        "bf16": {"enabled": c.bfloat16},
        "zero_optimization": zero,
    }
    if c.export in _AUTOTP:
        if not hasattr(deepspeed.DeepSpeedEngine, "autotp_size"):
            raise SkipTest("needs a DeepSpeed that trains under AutoTP")
        settings["tensor_parallel"] = {"autotp_size": ctx.world_size}
    deepspeed_setup.join()
    optimizer = None
    if c.export != "autotp":
        optimizer = training.adam([p for p in model.parameters() if p.requires_grad])
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)[0]

    if c.export.endswith("to_fp32"):
        engine.save_checkpoint(_CHECKPOINT)
    elif c.export == "autotp":
        state = engine._consolidated_16bit_state_dict()
        if ctx.rank == 0:
            torch.save(state, f"{_EXPORTED}/pytorch_model.bin")
    else:
        engine.save_16bit_model(_EXPORTED)

    if c.export in _AUTOTP:
        query = model.model.layers[0].self_attn.q_proj.weight
        return getattr(query, "ds_shape", query.shape)[0], _HIDDEN
    if stage == 3:
        first = next(model.parameters())
        return first.ds_tensor.numel(), first.ds_numel
    [partition] = engine.optimizer.single_partition_of_fp32_groups
    [flat] = engine.optimizer.bit16_groups_flat
    return partition.numel(), flat.numel()


def collect(ctx: Context, **config: Any) -> None:
    c = SimpleNamespace(**config)
    held, whole = torch.load("share.pt")
    assert_sharded([held], [whole], parts=c.ranks, name="the exported model")
    _convert(c)
    model = _load_exported(ctx, c)
    assert_matches(model.state_dict(), torch.load("weights.pt"), name="exported", exact=True)
    if _exports_adapter(c):
        _merge_and_save(ctx, model, c)
        return
    _assert_same_model(model, c, "logits after the export")
    # The bridge reads only safetensors, with experts apart. Otherwise it gets the export's source,
    # which has just been shown to hold the same weights.
    if any(Path(_EXPORTED).glob("*.safetensors")) and c.model not in ("mixtral", "qwen3_moe"):
        _replace(_MODEL, _EXPORTED)


def _convert(c: SimpleNamespace) -> None:
    if c.export == "merge_fsdp_weights":
        merge_fsdp_weights(_CHECKPOINT, _EXPORTED)
    elif c.export == "dcp_to_torch_save":
        dcp_to_torch_save(_CHECKPOINT, "whole.pt")
        torch.save(torch.load("whole.pt")["model"], f"{_EXPORTED}/pytorch_model.bin")
    elif c.export.endswith("to_fp32"):
        zero_to_fp32.convert_zero_checkpoint_to_fp32_state_dict(
            _CHECKPOINT,
            _EXPORTED,
            max_shard_size="20KB" if c.several_files else "1GB",
            safe_serialization=True,
        )


def _load_exported(ctx: Context, c: SimpleNamespace) -> Any:
    if not _exports_adapter(c):
        return _load(ctx, _EXPORTED)
    model = _tuned(ctx, c)
    for parameter in model.parameters():
        parameter.data.zero_()
    # Not strict, since a tied weight may be written once. Whatever else is missing stays zero.
    model.load_state_dict(_read(_EXPORTED), strict=False)
    return model


def _read(folder: str) -> dict[str, torch.Tensor]:
    state: dict[str, torch.Tensor] = {}
    for file in Path(folder).glob("*.safetensors"):
        state |= load_file(file)
    for file in Path(folder).glob("*.bin"):
        state |= torch.load(file)
    return state


def through_megatron(ctx: Context, layout: dict[str, int], **config: Any) -> None:
    c = SimpleNamespace(**config)
    bridge, chunks = mcore_bridge.build(ctx, _MODEL, **layout, make_vocab_size_divisible_by=8)
    _load_into_megatron(bridge, chunks, c)
    _assert_megatron_sharded(chunks, layout, c)
    logits = mcore_bridge.logits(chunks, _ids(c, ctx.device))[..., : _vocabulary(c)]

    gathered, source = dict(bridge.export_weights(chunks)), _read(_MODEL)
    if bridge.hf_config.tie_word_embeddings:  # either side may then leave the head out
        for state in (gathered, source):
            state.setdefault("lm_head.weight", state["model.embed_tokens.weight"])
    source = {name: tensor.float() for name, tensor in source.items()}
    assert_matches(gathered, source, name="gathered from Megatron", exact=True)

    # The memory-efficient save says that it needs the source's index.
    has_index = Path(_MODEL, "model.safetensors.index.json").exists()
    bridge.save_weights(chunks, "returned", memory_efficient=c.memory_efficient and has_index)
    if ctx.rank == 0:
        # A round trip alone would miss a mistake that is made on the way in and undone after.
        both = {"transformers": _logits(_load(ctx, "returned"), c), "Megatron": logits}
        assert_matches(both, dict.fromkeys(both, torch.load("logits.pt")), name="logits")


def _load_into_megatron(bridge: Any, chunks: list[Any], c: SimpleNamespace) -> None:
    bridge.load_weights(chunks, _MODEL, memory_efficient=c.memory_efficient)


def _assert_megatron_sharded(chunks: list[Any], layout: dict[str, int], c: SimpleNamespace) -> None:
    layers = [layer for chunk in chunks for layer in chunk.decoder.layers]
    assert_sharded([len(layers)], [_layers(c)], parts=layout.get("pp", 1), name="layers")
    local = layers[0].self_attention.linear_proj.weight.shape
    assert_sharded(local, (_HIDDEN, _HIDDEN), parts=layout.get("tp", 1), dim=1, name="attention")
    if "ep" in layout:
        experts = layers[0].mlp.experts.local_experts
        assert_sharded([len(experts)], [_EXPERTS], parts=layout["ep"], name="experts")
