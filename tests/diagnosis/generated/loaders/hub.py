"""Models in the hub's layout, loaded by torch, transformers, accelerate and peft."""

import json
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import transformers

from shardcase_fixtures.deepspeed_setup import use_plain_collectives

from . import files


def build(model, device="meta"):
    config = transformers.AutoConfig.for_model(**model["config"])
    with torch.device(device):
        return getattr(transformers, model["auto"]).from_config(config).to(torch.bfloat16)


def _partitioned(ctx, model):
    import deepspeed

    use_plain_collectives()
    deepspeed.init_distributed(ctx.backend, auto_mpi_discovery=False)
    config = {"train_batch_size": 1, "zero_optimization": {"stage": 3}}
    deepspeed.zero.Init(module=model, config_dict_or_path=config, dtype=torch.bfloat16)
    return model


def _in_form(ctx, model, form):
    if form == "zero3":
        return _partitioned(ctx, build(model, "cpu"))
    built = build(model)
    if form == "4bit":
        from bitsandbytes.nn import Linear4bit

        for name, layer in list(built.named_modules()):
            if isinstance(layer, torch.nn.Linear) and any(map(str.isdigit, name.split("."))):
                packed = Linear4bit(layer.in_features, layer.out_features, quant_type="nf4")
                packed.bias = layer.bias
                packed.weight = packed.weight.to("cpu")
                built.set_submodule(name, packed)
    return built


def _load(loader, model, current, state):
    if loader == "load_state_dict":
        return lambda: current.load_state_dict(files.hollow(state))
    if loader == "distributed":
        files.write_distributed(state, "model")
        wanted = files.hollow(current.state_dict())
        return lambda: dcp.load(wanted, checkpoint_id="model", no_dist=True)
    current.config.save_pretrained("model")
    files.write_safetensors(state, "model/model.safetensors")
    if loader == "accelerate":
        from accelerate import load_checkpoint_in_model

        return lambda: load_checkpoint_in_model(current, "model", device_map={"": "cpu"})
    options = {"low_cpu_mem_usage": True} if loader == "low_memory" else {}
    auto = getattr(transformers, model["auto"])
    return lambda: auto.from_pretrained("model", torch_dtype=torch.bfloat16, **options)


def mismatched(ctx, loader, saved, current, saved_form=None, current_form=None):
    state = _in_form(ctx, saved, saved_form).state_dict()
    return _load(loader, current, _in_form(ctx, current, current_form), state)


def _adapted(model, lora):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(**lora))


def adapter(ctx, saved, current, lora, rank=None, zero3=False, damage=None, whole=False):
    """`whole` loads a trainer's state dict of the adapted model, in place of an adapter folder."""
    import peft

    trained = _adapted(build(saved, "cpu" if zero3 else "meta"), lora)
    if zero3:
        _partitioned(ctx, trained)
    wanted = lora | {"r": rank or lora["r"]}
    base = build(current)
    if whole:
        model = _adapted(base, wanted)
        return lambda: model.load_state_dict(files.hollow(trained.state_dict()))
    peft.LoraConfig(**wanted).save_pretrained("adapter")
    state = peft.get_peft_model_state_dict(trained, save_embedding_layers=saved != current)
    files.write_safetensors(state, "adapter/adapter_model.safetensors")
    if damage:
        files.damage("adapter/adapter_model.safetensors", damage)
    return lambda: peft.PeftModel.from_pretrained(base, "adapter")


def damaged(ctx, model, layout, damage):
    built = build(model)
    state = built.state_dict()
    if layout == "distributed":
        load = _load("distributed", model, built, state)
        files.damage("model/.metadata", damage)
        return load
    load = _load("from_pretrained", model, built, state)
    file = Path("model/model.safetensors")
    if layout == "bin":
        file.unlink()
        file = Path("model/pytorch_model.bin")
        torch.save(files.hollow(state), file)
    elif layout == "shards":
        file.unlink()
        names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
        places = {key: names[2 * index // len(state)] for index, key in enumerate(state)}
        index = {"metadata": {}, "weight_map": places}
        Path("model/model.safetensors.index.json").write_text(json.dumps(index))
        for name in names:
            file = Path("model", name)
            files.write_safetensors({k: v for k, v in state.items() if places[k] == name}, file)
    files.damage(file, damage)
    return load


def unknown(ctx, auto, config, tokenizer=None):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    if tokenizer:
        Path("model/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": tokenizer}))
    return lambda: getattr(transformers, auto).from_pretrained("model", trust_remote_code=False)


def unrelated(ctx, fault, length):
    """Errors about sizes that are no fault of a checkpoint."""
    sizes = {"vocab_size": 1000, "hidden_size": 64, "num_attention_heads": 2}
    config = {"model_type": "bert", "num_hidden_layers": 1, "intermediate_size": 256, **sizes}
    model = build({"auto": "AutoModelForMaskedLM", "config": config}, "cpu")
    ids = torch.zeros(2, length, dtype=torch.long)
    inputs = {
        "long-prompt": {"input_ids": ids.repeat(1, 520 // length + 1)},
        "short-labels": {"input_ids": ids, "labels": ids[:, 1:].contiguous()},
        "wide-embeddings": {"inputs_embeds": torch.zeros(2, length, 128)},
    }
    return lambda: model(**inputs[fault])
