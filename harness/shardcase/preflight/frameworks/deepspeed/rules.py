"""The values and the degrees that DeepSpeed refuses, and what accelerate adds to those."""

import json
import re
from collections.abc import Iterator

from shardcase._support.wording import some
from shardcase.preflight import arithmetic
from shardcase.preflight.files import AUTO
from shardcase.preflight.findings import Findings, Remark, refused_by
from shardcase.preflight.frameworks import accelerate
from shardcase.preflight.frameworks.deepspeed.settings import (
    ACCUMULATION,
    BATCH,
    DTYPE_NAMES,
    MICRO_BATCH,
    Settings,
)
from shardcase.preflight.release import Release
from shardcase.results.preflight import Problem

# DeepSpeed takes its own optimizers in any case, and torch's as torch spells them.
_TESTED_WITH_ZERO = ("adam", "adamw", "adagrad", "lion", "muon", "muadam", "muadamw")
_OWN_OPTIMIZERS = (*_TESTED_WITH_ZERO, "lamb", "musgd")
_TORCH_OPTIMIZERS = (
    "ASGD", "Adadelta", "Adafactor", "Adamax", "LBFGS", "NAdam", "RAdam", "RMSprop", "Rprop",
    "SGD", "SparseAdam",
)  # fmt: skip
_ONE_BIT_OPTIMIZERS = ("onebitadam", "zerooneadam", "onebitlamb")
_WARMUP = ("warmup_num_steps", "warmup_type", "last_batch_iteration")
_SCHEDULERS = {
    "WarmupLR": ("warmup_min_lr", "warmup_max_lr", *_WARMUP),
    "WarmupDecayLR": ("total_num_steps", "warmup_min_lr", "warmup_max_lr", *_WARMUP),
    "WarmupCosineLR": ("total_num_steps", "warmup_min_ratio", "cos_min_ratio", *_WARMUP),
}
"""The usual ones, each with its parameters."""
_DEVICES = ("cpu", "nvme", "none", AUTO)
_IN_EITHER_FILE = (
    "gradient_accumulation_steps", "gradient_clipping", "zero_stage", "offload_optimizer_device",
    "offload_param_device", "offload_param_nvme_path", "offload_optimizer_nvme_path",
    "zero3_save_16bit_model",
)  # fmt: skip


def _at(settings: Settings, key: str, explanation: str, remedy: str) -> Problem:
    return Problem(explanation=f"{settings.file.place(key)}: {explanation}", remedy=remedy)


def batch(settings: Settings) -> Findings:
    launch, file = settings.launch, settings.file
    for key in (BATCH, MICRO_BATCH, ACCUMULATION):
        if isinstance(value := file.get(key), str) and value != AUTO:
            yield _at(settings, key, f"{key} is the text {value!r}.", "Remove its quotes.")
    given = launch.batch or launch.micro_batch or AUTO in (file.get(BATCH), file.get(MICRO_BATCH))
    if not given and not launch.framework:  # a framework adds it
        yield Problem(
            explanation=f"{file.path} gives neither {BATCH} nor {MICRO_BATCH}.",
            remedy='Give one of them, or "auto" under Trainer. If the script adds it, say so '
            "with --micro-batch.",
        )
    if settings.through_accelerate and accelerate.grid_size(launch, "sp") > 1:
        return  # accelerate replaces the batch with its own product
    if settings.reads_batch_twice and file.get(BATCH) == AUTO:
        yield Remark(
            f"{file.place(BATCH)}: under AutoTP, stage 3 fails on any {BATCH} unless the model is "
            "built under zero.Init. Leaving the key out is safe."
        )
    elif settings.reads_batch_twice and launch.batch:
        fixed = [file.get(key) is not None for key in (MICRO_BATCH, ACCUMULATION)]
        if all(fixed) or (launch.micro_batch and launch.accumulation):
            text = f"under AutoTP, stage 3 holds {BATCH} first to all ranks, and then to dp."
            yield _at(settings, BATCH, text, "Leave it out, since no value fits both.")
            return
    if settings.autotp and launch.tp > 1 and launch.pp == 1:
        yield from arithmetic.batch(launch, settings.batch_ranks, "all ranks, AutoTP's too,")
    else:
        yield from arithmetic.batch(launch, settings.batch_ranks)


def degrees(settings: Settings, release: Release) -> Findings:
    launch, model = settings.launch, settings.launch.model
    yield from arithmetic.grid(launch)
    shares = [*arithmetic.heads(model), *arithmetic.all_features(launch)]
    groups = arithmetic.all_groups(launch)
    if settings.autotp:
        yield from _uneven_shares(settings, release, shares)
        yield from arithmetic.cut_evenly(launch, groups)
    else:
        yield from arithmetic.cut_evenly(launch, [*shares, *groups])
    yield from refused_by("deepspeed", arithmetic.sequence_heads(launch))
    yield from arithmetic.experts(launch, launch.world_size // launch.pp)
    if launch.cp > 1:
        yield Remark("DeepSpeed has no context parallelism, and takes those ranks for replicas.")
    layers = model.size("layers")
    if layers and layers > launch.pp and layers % launch.pp:
        yield Remark(
            f"{arithmetic.undivided('layers', layers, 'pp', launch.pp)} DeepSpeed's pipeline takes "
            f"uneven stages. pp {arithmetic.even_stages(launch, layers)} is even."
        )
    else:
        yield from arithmetic.stages(launch)


def _uneven_shares(settings: Settings, release: Release, cuts: list[arithmetic.Cut]) -> Findings:
    """AutoTP gives each rank whole heads, and some ranks may get fewer, or of late none."""
    launch, tp = settings.launch, settings.launch.tp
    takes_none = release.has("runtime/engine.py", "hold no attention shard")
    for cut in cuts:
        if cut.fits(tp):
            continue
        text = arithmetic.undivided(cut.what, cut.size, "tp", tp)
        even = arithmetic.even_degrees(launch, cuts, tp)
        if cut.size > tp:
            yield Remark(f"{text} AutoTP gives the ranks unequal shares. tp {even} is even.")
        elif takes_none:
            yield Remark(f"{text} AutoTP gives {tp - cut.size} ranks none. tp {even} is even.")
        else:
            yield Problem(explanation=text, remedy=f"Use tp {even}.")


def values(settings: Settings, release: Release) -> Findings:
    yield from _zero(settings)
    yield from _dtypes(settings)
    yield from _optimizer(settings, release)
    yield from _scheduler(settings)


def _zero(settings: Settings) -> Iterator[Problem]:
    launch, file, stage, zero = settings.launch, settings.file, settings.stage, settings.ZERO
    if stage > 3:
        yield _at(settings, f"{zero}stage", f"ZeRO has no stage {stage}.", "Use stage 0 to 3.")
    if stage >= 2 and launch.pp > 1:
        yield Problem(
            explanation=f"DeepSpeed refuses ZeRO stage {stage} with pp {launch.pp}.",
            remedy="Use stage 0 or 1, or no pipeline.",
        )
    if launch.world_size % settings.hpz:
        name, ranks = "zero_hpz_partition_size", launch.world_size
        text = arithmetic.undivided("ranks", ranks, name, settings.hpz)
        sizes = arithmetic.nearest(settings.hpz, lambda size: ranks % size == 0)
        yield _at(settings, zero + name, text, f"Use {sizes}. It is usually one node's ranks.")
    for offload in ("offload_optimizer", "offload_param"):
        key = f"{zero}{offload}.device"
        if "device" in file.table(zero + offload) and file.get(key) not in _DEVICES:
            text = f"{offload} has no device {file.get(key)!r}."
            yield _at(settings, key, text, 'Use "cpu", "nvme" or "none".')
    if settings.offloaded_share < 1 and stage != 3:
        text = "only stage 3 can offload a part of the optimizer."
        yield _at(settings, f"{zero}offload_optimizer.ratio", text, "Remove the ratio.")
    bucket = settings.zero("allgather_bucket_size")
    odd = isinstance(bucket, int | float) and bucket % 2 == 1
    if odd and stage in (1, 2) and not _has_own_bf16_optimizer(settings):
        text = "allgather_bucket_size is odd."
        yield _at(settings, f"{zero}allgather_bucket_size", text, "Use an even size.")
    scatters = str(settings.zero("reduce_scatter")).lower() != "false"
    if stage in (2, 3) and scatters:
        for key, usual in ("prescale_gradients", False), ("gradient_predivide_factor", 1):
            if file.get(key) not in (None, usual):
                text = f"stage {stage} refuses {key} together with reduce_scatter."
                yield _at(settings, key, text, "Remove it, or set reduce_scatter to false.")


def _has_own_bf16_optimizer(settings: Settings) -> bool:
    """With these settings, stage 1 is run by other code than stage 2."""
    dtypes = settings.launch.dtype, settings.gradient_dtype
    return settings.stage == 1 and dtypes == ("bf16", "fp32") and not settings.offload("optimizer")


def _dtypes(settings: Settings) -> Iterator[Problem]:
    file, dtype = settings.file, settings.launch.dtype
    if settings.enables("fp16") and settings.enables("bf16"):
        yield _at(settings, "fp16", "fp16 and bf16 are both enabled.", "Enable one of them.")
    for key in ("communication_data_type", "seq_parallel_communication_data_type"):
        if str(file.get(key) or "fp32").lower() not in ("fp32", "fp16", "bf16"):
            yield _at(settings, key, f"{key} is {file.get(key)!r}.", "Use fp32, fp16 or bf16.")
    key = "data_types.grad_accum_dtype"
    if str(file.get(key) or "fp32") not in DTYPE_NAMES:
        yield _at(settings, key, f"{key} is {file.get(key)!r}.", "Use fp32, fp16 or bf16.")
    elif settings.stage == 0 and settings.gradient_dtype != dtype:
        text = f"stage 0 cannot accumulate a model in {dtype} in {settings.gradient_dtype}."
        yield _at(settings, key, text, "Remove grad_accum_dtype, or use stage 1.")


def _optimizer(settings: Settings, release: Release) -> Iterator[Problem]:
    file, name = settings.file, settings.optimizer
    if name is None:
        return
    if "max_grad_norm" in file.table("optimizer.params"):
        text = "DeepSpeed refuses max_grad_norm among the optimizer's parameters."
        yield _at(settings, "optimizer.params.max_grad_norm", text, "Use gradient_clipping.")
    lower, allowed = name.lower(), file.get("zero_allow_untested_optimizer")
    if lower in _ONE_BIT_OPTIMIZERS and f"'{lower}'" in release.source("runtime/config.py"):
        return
    if lower not in _OWN_OPTIMIZERS and name not in _TORCH_OPTIMIZERS:
        text = f"{release.label} has no optimizer {name!r}."
        remedy = "Use one of its own, such as AdamW, or one of torch.optim as that spells it."
        yield _at(settings, "optimizer.type", text, remedy)
    elif settings.stage and lower not in _TESTED_WITH_ZERO and not allowed:
        text = f"ZeRO refuses {name}, as an optimizer that it was not tested with."
        yield _at(settings, "optimizer.type", text, 'Add "zero_allow_untested_optimizer": true.')
    if lower == "lamb" and file.get("fp16.loss_scale") not in (None, 0, AUTO):
        text = "Lamb needs a dynamic loss scale."
        yield _at(settings, "fp16.loss_scale", text, "Set loss_scale to 0.")


def _scheduler(settings: Settings) -> Iterator[Problem]:
    name, given = settings.file.get("scheduler.type"), settings.file.table("scheduler.params")
    if name is None:
        return
    # Every one of torch's and DeepSpeed's has such a name.
    if not re.fullmatch(
        r"[A-Z]\w+LR|LRRangeTest|OneCycle|ReduceLROnPlateau|\w+Restarts", str(name)
    ):
        text = f"DeepSpeed has no scheduler {name!r}."
        yield _at(settings, "scheduler.type", text, f"Use one such as {', '.join(_SCHEDULERS)}.")
    elif takes := _SCHEDULERS.get(name):
        for key in given:
            if key not in takes:
                text = f"{name} takes no {key}."
                yield _at(
                    settings, f"scheduler.params.{key}", text, f"It takes {', '.join(takes)}."
                )
        if "total_num_steps" in takes and "total_num_steps" not in given:
            text = f"{name} needs total_num_steps."
            yield _at(settings, "scheduler.type", text, 'Give it, or "auto" under Trainer.')


def offload(settings: Settings) -> Findings:
    if settings.stage < 3 and settings.zero("offload_param.device") in ("cpu", "nvme"):
        yield Remark(f"offload_param does nothing at stage {settings.stage}. It needs stage 3.")
    if settings.stage < 3 and settings.zero("zero_hpz_partition_size") not in (None, 0, 1):
        yield Remark(f"zero_hpz_partition_size does nothing at stage {settings.stage}.")


def _json_error(settings: Settings) -> json.JSONDecodeError | None:
    """DeepSpeed reads Hjson. Trainer and accelerate read strict JSON."""
    try:
        json.loads(settings.file.text)
    except json.JSONDecodeError as error:
        return error
    return None


def _unfilled(settings: Settings) -> list[str]:
    filled = settings.auto_values()
    return [key for key, value in settings.file.values() if value == AUTO and key not in filled]


def under_trainer(settings: Settings) -> Iterator[Remark]:
    """A file with "auto" is most likely for Trainer, but its script may be another."""
    file = settings.file
    if file.path.suffix in (".yaml", ".yml") or AUTO not in dict(file.values()).values():
        return
    if error := _json_error(settings):
        yield Remark(
            f"{file.path}:{error.lineno}: DeepSpeed can read this, but Trainer and accelerate, "
            'which fill in "auto", read strict JSON: no comments, and no trailing commas.'
        )
    if "zero_optimization" not in file.data:
        yield Remark(f"{file.path}: Trainer and accelerate refuse it without zero_optimization.")
    if unfilled := _unfilled(settings):
        yield Remark(
            f'{file.place(unfilled[0])}: Trainer and accelerate refuse "auto" for '
            f"{some(unfilled)}. Your script has to fill that in."
        )


def under_accelerate(settings: Settings) -> Findings:
    file, outer = settings.file, settings.launch.accelerate
    assert outer
    section = outer.table("deepspeed_config")
    if section.get(ACCUMULATION) == AUTO:
        yield Problem(
            explanation=f"{outer.place(f'deepspeed_config.{ACCUMULATION}')}: accelerate fails on "
            f'"auto" for {ACCUMULATION} in its own file.',
            remedy="Give a number, or remove the key and let the script decide.",
        )
    clipping = section.get("gradient_clipping")
    if isinstance(clipping, str) and not re.fullmatch(r"auto|[\d.e+-]+", clipping.lower()):
        yield accelerate.one_of(outer, "deepspeed_config.gradient_clipping", ["a number", AUTO])
    if not file.text:
        return
    twice = [f"deepspeed_config.{key}" for key in _IN_EITHER_FILE if key in section]
    if outer.get("mixed_precision") is not None or outer.get("fp16"):
        twice.append("mixed_precision")
    for key in twice:
        yield Problem(
            explanation=f"{outer.place(key)}: accelerate refuses {key.rpartition('.')[2]} in its "
            f"own file beside {file.path}.",
            remedy=f"Remove it there, and say it in {file.path.name}.",
        )
    if error := _json_error(settings):
        yield Problem(
            explanation=f"{file.path}:{error.lineno}: accelerate reads this file as strict JSON, "
            f"and cannot: {error.msg}.",
            remedy="Remove comments and trailing commas.",
        )
    if "zero_optimization" not in file.data:
        yield Problem(
            explanation=f"{file.path}: accelerate refuses a file without zero_optimization.",
            remedy='Add "zero_optimization": {"stage": 0} for none.',
        )
    for key in _unfilled(settings):
        yield _at(settings, key, f'accelerate cannot fill in "auto" for {key}.', "Give its value.")
