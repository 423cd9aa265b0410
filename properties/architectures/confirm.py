"""The table's silently wrong cells again, with the libraries alone, and each with its cause tested.

    torchrun --nproc-per-node 2 confirm.py FOLDER

FOLDER has `cells.json`, a list of [model, use, finding], and each model's configuration and
weights in `MODEL.pt`. The answer, `confirmed.json`, has two relative errors for each cell:
`as_it_is`, and `cured`, with the finding's cause alone taken away. For texts that see each other in
a packed row there is no cure, so `through` names the first layer whose output for one text changes
with the text before it.
"""

import contextlib
import copy
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import deepspeed
import peft
import torch
import torch.distributed as dist
import transformers
from deepspeed.module_inject.fusedqkv_utils import FUSED_QKV_TYPE_DICT
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig
from transformers.integrations import HfDeepSpeedConfig

IDS = torch.randint(8, 120, (2, 12), generator=torch.Generator().manual_seed(0))
NOT_ADAPTED = {
    "adapter-bypassed": r".*(dt_proj|router.classifier|correction_coefs)",
    "adapters-merged-into-tied-block": r".*shared_transf.*",
}


def error(actual: torch.Tensor, wanted: torch.Tensor) -> float:
    scale = wanted.abs().max().clamp(min=1e-30)
    return float(((actual - wanted).abs().max() / scale).nan_to_num(1e30))


def logits(model: Any, ids: torch.Tensor = IDS, **inputs: Any) -> torch.Tensor:
    with torch.no_grad():
        found: torch.Tensor = model(input_ids=ids, use_cache=False, **inputs).logits
    return found.full_tensor() if isinstance(found, DTensor) else found


def reloaded(whole: Any, plan: dict[str, int], *, converted: bool = True) -> Any:
    if dist.get_rank() == 0:
        whole.save_pretrained("saved", save_original_format=converted)
    dist.barrier()
    config = DistributedConfig(**plan) if plan else None
    model = type(whole).from_pretrained("saved", distributed_config=config).train()
    dist.barrier()
    return model


def under_autotp(whole: Any) -> Any:
    model = copy.deepcopy(whole)
    settings = {"train_micro_batch_size_per_gpu": 2, "tensor_parallel": {"autotp_size": 2}}
    optimizer = torch.optim.SGD(model.parameters())
    return deepspeed.initialize(model=model, optimizer=optimizer, config=settings)[0].module


def sharded(whole: Any, use: str, *, converted: bool = True) -> Any:
    if use == "autotp":
        return under_autotp(whole)
    return reloaded(whole, {"fsdp_size" if use == "fsdp2" else "tp_size": 2}, converted=converted)


def logits_error(model: Any, whole: Any) -> float:
    actual, wanted = logits(model), logits(whole)
    if actual.shape != wanted.shape:  # each rank has its half of the vocabulary
        wanted = wanted.chunk(2, dim=-1)[dist.get_rank()]
    return error(actual, wanted)


def load_unfreezes(whole: Any, use: str, cured: bool) -> float:
    model = reloaded(whole, {})
    frozen = [p for name, p in model.named_parameters() if "embed_positions" in name]
    before = frozen[0].detach().clone()
    if cured:
        frozen[0].requires_grad_(False)
    model(input_ids=IDS, labels=IDS, use_cache=False).loss.backward()
    torch.optim.SGD(model.parameters(), lr=10).step()
    return error(frozen[0].detach(), before)


def activation_gradient_partial(whole: Any, use: str, cured: bool) -> float:
    gradients = []
    for model in (sharded(whole, use), whole):
        model(input_ids=IDS, labels=IDS, use_cache=False).loss.backward()
        named = model.named_parameters()
        gradients.append(torch.cat([p.grad for name, p in named if "act_fn" in name]))
    if cured:
        dist.all_reduce(gradients[0])
    return error(*gradients)


def sparsity_cutoff_per_shard(whole: Any, use: str, cured: bool) -> float:
    model = sharded(whole, use)
    if cured:
        for layer in [*model.model.layers, *whole.model.layers]:
            layer.mlp.activation_sparsity = 0.0
    return logits_error(model, whole)


def sliced_before_conversion(whole: Any, use: str, cured: bool) -> float:
    model = sharded(whole, use, converted=not cured)
    if use == "reshard":
        model.save_pretrained(folder := f"shards-{cured}", distributed_checkpoint=True)
        plan = DistributedConfig(fsdp_size=2)
        model = type(whole).from_pretrained(folder, distributed_config=plan).train()
    return logits_error(model, whole)


def fsdp_buffer_uninitialised(whole: Any, use: str, cured: bool) -> float:
    model = sharded(whole, use)
    if cured:
        for ours, theirs in zip(model.model.layers, whole.model.layers, strict=True):
            ours.mamba.mup_vector.copy_(theirs.mamba.mup_vector)
    return logits_error(model, whole)


def zero3_drops_final_norm(whole: Any, use: str, cured: bool) -> float:
    settings = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": {"stage": 3}}
    while_loading = HfDeepSpeedConfig(settings)
    model = type(whole).from_pretrained("saved-whole").train()
    del while_loading
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        if cured:
            model.model.norm.weight.data.copy_(whole.model.norm.weight)
        return logits_error(model, whole)


def autotp_fused_layout_guessed(whole: Any, use: str, cured: bool) -> float:
    with patch.dict(FUSED_QKV_TYPE_DICT, {"PersimmonDecoderLayer": "bloomtype"} if cured else {}):
        return logits_error(under_autotp(whole), whole)


def autotp_halves_embed_dim(whole: Any, use: str, cured: bool) -> float:
    model = under_autotp(whole)
    if cured:
        for ours, theirs in zip(model.transformer.h, whole.transformer.h, strict=True):
            ours.attn.embed_dim = theirs.attn.embed_dim
    return logits_error(model, whole)


def autotp_drops_head_scale(whole: Any, use: str, cured: bool) -> float:
    if cured:
        whole.lm_head.logit_scale.data.fill_(1 / whole.lm_head.logit_scale_factor)
    return logits_error(under_autotp(whole), whole)


def merge(whole: Any, not_adapted: str | None) -> float:
    config = peft.LoraConfig(
        r=4, target_modules="all-linear", exclude_modules=not_adapted, init_lora_weights=False
    )
    adapted = peft.get_peft_model(whole, config)
    before = logits(adapted)
    return error(logits(adapted.merge_and_unload()), before)


def left_padding_assumed(whole: Any, use: str, cured: bool) -> float:
    text, padding = IDS[:1, :5], torch.zeros(1, 3, dtype=torch.long)
    ids = torch.cat([padding, text] if cured else [text, padding], dim=1)
    padded = logits(whole, ids, attention_mask=(ids > 0).long())
    return error(padded[ids > 0], logits(whole, text)[0])


def predicted_stream_depends_on_batch(whole: Any, use: str, cured: bool) -> float:
    if cured:
        for layer in whole.prophetnet.decoder.layers:
            layer.self_attn.get_predict_relative_pos_embeddings = lambda *_: 0
    return error(logits(whole)[1, :5], logits(whole, IDS[1:, :5])[0])


def in_one_row(model: Any, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """The logits of the second text."""
    collator = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )
    batch = collator([{"input_ids": first.tolist()}, {"input_ids": second.tolist()}])
    del batch["labels"]
    return logits(model, batch.pop("input_ids"), **batch)[0, len(first) :]


@contextlib.contextmanager
def outputs_of_layers(model: Any, length: int) -> Iterator[dict[str, torch.Tensor]]:
    """Each layer's output for the last token of a row of that length, in the order of running."""
    seen: dict[str, torch.Tensor] = {}

    def note(module: Any, _: object, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if isinstance(output, torch.Tensor) and output.ndim > 2 and length in output.shape:
            last = output.select(output.shape.index(length), -1)
            seen.setdefault(names[module], last.float().clone())

    names = {module: f"{name} ({type(module).__name__})" for name, module in model.named_modules()}
    with contextlib.ExitStack() as stack:
        for module in names:
            stack.enter_context(module.register_forward_hook(note))
        yield seen


def crossing(whole: Any) -> dict[str, Any]:
    text, runs = IDS[0, :2], []
    for first in (IDS[0, 1:], IDS[1, 1:]):
        with outputs_of_layers(whole, len(first) + len(text)) as seen:
            packed = in_one_row(whole, first, text)
        runs.append(seen)
    one, other = runs
    changed = (name for name in one if name in other and error(one[name], other[name]) > 1e-4)
    return {"as_it_is": error(packed, logits(whole, text[None])[0]), "through": next(changed, None)}


def confirm(model: str, use: str, finding: str) -> dict[str, Any]:
    def fresh() -> Any:
        torch.manual_seed(0)
        config, weights = torch.load(f"{model}.pt", weights_only=False)
        built = transformers.AutoModelForCausalLM.from_config(config).float()
        built.load_state_dict(weights)
        return built.train()

    if finding in ("state-crosses-texts", "compression-crosses-texts", "no-notion-of-packing"):
        return crossing(fresh())
    if finding in NOT_ADAPTED:
        return {"as_it_is": merge(fresh(), None), "cured": merge(fresh(), NOT_ADAPTED[finding])}
    if use == "zero3":
        fresh().save_pretrained("saved-whole")
        dist.barrier()
    measure = globals()[finding.replace("-", "_")]
    return {"as_it_is": measure(fresh(), use, False), "cured": measure(fresh(), use, True)}


def main(folder: str) -> None:
    os.chdir(folder)
    dist.init_process_group("gloo")
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it takes a minute to compile
    deepspeed.init_distributed("gloo")
    cells = json.loads(Path("cells.json").read_bytes())
    # DeepSpeed keeps its groups of ranks for good, and ZeRO-3 needs those from before AutoTP.
    cells.sort(key=lambda cell: cell[1] == "autotp")
    answers = {f"{model} {use}": confirm(model, use, finding) for model, use, finding in cells}
    if dist.get_rank() == 0:
        Path("confirmed.json").write_text(json.dumps(answers, indent=1))


if __name__ == "__main__":
    main(sys.argv[1])
