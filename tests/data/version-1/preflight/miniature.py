# /// script
# dependencies = ["transformers==5.27.1", "deepspeed==0.20.3"]
# ///
"""A launch made tiny. `shardcase preflight` fills in SETTINGS, and runs it under `verify`.

With --plain it is the reference: one rank of plain torch, on the whole batch.
"""

import argparse
import contextlib
import json
import os
import tempfile
from collections import defaultdict
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
import transformers

# shardcase verify SCRIPT --reference "1: --plain" --run "2: --save {dir} ; 2: --resume {dir}"
inf, nan = float('inf'), float('nan')
SETTINGS = {'driver': 'deepspeed',
 'model': {'model_type': 'llama',
           'num_hidden_layers': 2,
           'hidden_size': 128,
           'intermediate_size': 96,
           'num_attention_heads': 8,
           'num_key_value_heads': 2,
           'vocab_size': 120,
           'use_cache': False},
 'remote_code': None,
 'language_model_only': False,
 'dtype': 'bf16',
 'tp': 1,
 'ep': 1,
 'batch': 8,
 'accumulation': 2,
 'clipping': 1.0,
 'optimizer': 'AdamW',
 'hyper': {'lr': 0.01, 'weight_decay': 0.1},
 'lora_rank': 0,
 'freeze': [],
 'universal': False,
 'deepspeed': {'gradient_clipping': 1.0,
               'gradient_accumulation_steps': 2,
               'zero_optimization': {'stage': 2,
                                     'reduce_bucket_size': 5000,
                                     'allgather_bucket_size': 5000},
               'optimizer': {'type': 'AdamW',
                             'params': {'lr': 0.01,
                                        'weight_decay': 0.1,
                                        'torch_adam': True,
                                        'adam_w_mode': True}},
               'zero_force_ds_cpu_optimizer': False,
               'zero_allow_untested_optimizer': True,
               'bf16': {'enabled': True}}}

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda", torch.cuda.current_device()) if CUDA else torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MOST_PARAMETERS, LOSS_SCALE = 20_000_000, 256


class WithHead(torch.nn.Module):
    """For a language model that transformers offers only as a part of a larger one."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, self.model = config, transformers.AutoModel.from_config(config)
        self._no_split_modules = self.model._no_split_modules
        self.lm_head = torch.nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if getattr(config, "tie_word_embeddings", False):
            self.lm_head.weight = self.model.get_input_embeddings().weight

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = self.lm_head(self.model(input_ids=input_ids)[0])
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].mT.float(), labels[:, 1:])
        return {"loss": loss, "logits": logits}


def architecture() -> Any:
    if SETTINGS["remote_code"]:
        config = transformers.AutoConfig.from_pretrained(
            SETTINGS["remote_code"], trust_remote_code=True, **SETTINGS["model"]
        )
        return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=True).float()
    config = transformers.AutoConfig.for_model(**SETTINGS["model"])
    masked = "MaskedLM" in str(config.architectures)
    for task in (
        ["Seq2SeqLM"] if config.is_encoder_decoder else ["MaskedLM"] * masked + ["CausalLM"]
    ):
        auto = getattr(transformers, f"AutoModelFor{task}")
        if type(config) in auto._model_mapping:
            return auto.from_config(config)
    return WithHead(config.get_text_config())


def whole_model() -> Any:
    torch.manual_seed(0)
    model = architecture()
    with torch.no_grad():
        for parameter in model.parameters():
            # Noise makes norms and biases unlike each other. Both sides start from rounded values.
            noisy = parameter + 0.02 * torch.randn_like(parameter)
            parameter.copy_(noisy.to(DTYPES[SETTINGS["dtype"]]))
    return model


def made_trainable(model: Any) -> Any:
    if SETTINGS["lora_rank"]:
        import peft

        torch.manual_seed(1)
        # Random adapters all get a gradient. At full scale, bf16 noise would drown it.
        sizes = {"r": SETTINGS["lora_rank"], "lora_alpha": SETTINGS["lora_rank"] / 8}
        lora = peft.LoraConfig(**sizes, target_modules="all-linear", init_lora_weights=False)
        model = peft.get_peft_model(model, lora)
        for parameter in trainable(model):
            parameter.data = parameter.data.to(DTYPES[SETTINGS["dtype"]]).float()
    for name, parameter in model.named_parameters():
        if any(part in name for part in SETTINGS["freeze"]):
            parameter.requires_grad_(False)
    return model.train()


def trainable(model: Any) -> list[torch.Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def optimizer_for(parameters: list[Any]) -> Any:
    return getattr(torch.optim, SETTINGS["optimizer"])(parameters, **SETTINGS["hyper"])


def schedule(optimizer: Any) -> Any:
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.8**step)


def micro_batches(step: int, ranks: int, rank: int, count: int) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(step)
    batch = torch.randint(2, 100, (SETTINGS["batch"], 16), generator=generator)
    return list(batch.to(DEVICE).chunk(ranks)[rank].chunk(count))


def loss_of(model: Any, tokens: torch.Tensor, step: int) -> Any:
    """Clipping would hide a wrong scale, so every other step's loss is too small to be clipped."""
    return model(input_ids=tokens, labels=tokens)["loss"] * (2 if step % 2 else 1 / 32)


def join() -> None:
    one_each = CUDA and torch.cuda.device_count() >= WORLD_SIZE
    dist.init_process_group("cuda:nccl,cpu:gloo" if one_each else "gloo")


def with_plain_torch(steps: range, args: argparse.Namespace) -> None:
    with torch.device("meta") if not SETTINGS["remote_code"] else contextlib.nullcontext():
        size = sum(parameter.numel() for parameter in architecture().parameters())
    if size > MOST_PARAMETERS:
        raise ValueError(f"some size could not be shrunk, and {size:,} parameters are left")
    model = made_trainable(whole_model()).to(DEVICE)
    weights = masters = trainable(model)
    if SETTINGS["dtype"] != "fp32":  # it rounds as the launch does, so that the noise is alike
        masters = [weight.detach().clone().requires_grad_() for weight in weights]
        for weight in model.parameters():
            weight.data = weight.data.to(DTYPES[SETTINGS["dtype"]])
    scheduler = schedule(optimizer := optimizer_for(masters))
    for step in steps:
        (LOSS_SCALE * loss_of(model, micro_batches(step, 1, 0, 1)[0], step)).backward()
        for weight, master in zip(weights, masters, strict=True):
            master.grad = None if weight.grad is None else weight.grad.float() / LOSS_SCALE
        if SETTINGS["clipping"]:
            torch.nn.utils.clip_grad_norm_(masters, SETTINGS["clipping"])
        optimizer.step()
        scheduler.step()
        model.zero_grad()
        for weight, master in zip(weights, masters, strict=True):
            weight.data.copy_(master.data)


def with_deepspeed(steps: range, args: argparse.Namespace) -> None:
    import deepspeed

    if not CUDA:
        # It would compile a shared-memory all-reduce, and refuse fp16 on most CPUs.
        deepspeed.ops.__compatible_ops__ = defaultdict(bool, deepspeed_shm_comm=False)
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    join()
    deepspeed.init_distributed(auto_mpi_discovery=False)
    config, tp, count = dict(SETTINGS["deepspeed"]), SETTINGS["tp"], SETTINGS["accumulation"]
    ranks = WORLD_SIZE // tp
    config["train_micro_batch_size_per_gpu"] = SETTINGS["batch"] // ranks // count
    universal = SETTINGS["universal"] and bool(args.resume)
    config["checkpoint"] = {"load_universal": universal}
    model = made_trainable(whole_model())
    engine, *_ = deepspeed.initialize(model=model, config=config, lr_scheduler=schedule)
    if args.resume:
        engine.load_checkpoint(args.resume, "universal" if universal else "step")
    for step in steps:
        for tokens in micro_batches(step, ranks, RANK // tp, count):
            engine.backward(loss_of(engine, tokens, step))
            engine.step()
    if args.save:
        engine.save_checkpoint(args.save, "step")
        dist.barrier()
    if args.save and SETTINGS["universal"] and RANK == 0:
        from deepspeed.checkpoint import ds_to_universal

        folders = {"input_folder": f"{args.save}/step", "output_folder": f"{args.save}/universal"}
        workers = {"num_extract_workers": 1, "num_merge_workers": 1}
        switches = {"keep_temp_folder": False, "strict": True, "inject_missing_state": True}
        ds_to_universal.main(argparse.Namespace(**folders, **workers, **switches))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--save", help="train steps 0 and 1, and save here")
    parser.add_argument("--resume", help="load from here, and train steps 2 and 3")
    given = parser.parse_args()
    train = globals()[f"with_{'plain_torch' if given.plain else SETTINGS['driver']}"]
    train(range(2 if given.resume else 0, 2 if given.save else 4), given)
