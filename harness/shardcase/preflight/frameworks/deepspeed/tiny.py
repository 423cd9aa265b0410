"""DeepSpeed's file made tiny. Whatever it changes or drops is listed."""

import re

from shardcase._support.wording import some
from shardcase.preflight import miniature
from shardcase.preflight.files import AUTO, Table, without_auto
from shardcase.preflight.frameworks.deepspeed import keys, ranks
from shardcase.preflight.frameworks.deepspeed.settings import (
    ACCUMULATION,
    BATCH,
    MICRO_BATCH,
    Settings,
)
from shardcase.preflight.launch import Dtype
from shardcase.preflight.miniature import Machine, Miniature
from shardcase.preflight.release import Release

_ZERO = "zero_optimization"
_OPTIONS = (
    "prescale_gradients",
    "gradient_predivide_factor",
    "communication_data_type",
    "seq_parallel_communication_data_type",
    "data_types",
    "disable_allgather",
    "torch_autocast",
)
"""Kept as they are, and tried without if the miniature differs."""
_SHRUNK = (
    BATCH, MICRO_BATCH, ACCUMULATION, _ZERO, "fp16", "bf16", "bfloat16", "optimizer",
    "gradient_clipping", "tensor_parallel", "expert_parallel", "sequence_parallel_size",
    "zero_allow_untested_optimizer",
)  # fmt: skip
_NEEDS_KERNELS = re.compile(r"zero_quantized|mics_|zenflow|reflow|zeropp|super_offload")
# Sizes that decide how ZeRO cuts its work. At their real values the model would be one piece.
_SIZES = {"reduce_bucket_size": 5_000, "allgather_bucket_size": 5_000}
_SIZES_OF_STAGE_3 = {
    "stage3_prefetch_bucket_size": 5_000,
    "stage3_param_persistence_threshold": 500,
    "stage3_max_live_parameters": 50_000,
    "stage3_max_reuse_distance": 50_000,
}
_OTHER_STAGE = {0: 2, 1: 2, 2: 1, 3: 2}
"""What to try in place of each stage, if the miniature differs."""
_GRADIENT_TYPES = ("communication_data_type", "data_types.grad_accum_dtype")
_MANTISSA = {"fp32": 23, "fp16": 10, "bf16": 7}
_TORCH_OPTIMIZERS = {"adam": "AdamW", "adamw": "AdamW", "sgd": "SGD", "adagrad": "Adagrad"}
_KEPT_PARAMETERS = {"AdamW": ("betas", "eps"), "SGD": ("momentum", "nesterov"), "Adagrad": ("eps",)}


def shrink(settings: Settings, machine: Machine) -> Miniature:
    launch, release, left_out = settings.launch, machine.releases["deepspeed"], list[str]()
    dtype = _dtype(settings, left_out)
    engine = f"deepspeed, stage {settings.stage}"
    tiny = miniature.shrink(launch, engine, has=_degrees(settings, release), dtype=dtype)
    miniature.of_transformers(launch, machine, tiny)
    tiny.left_out += left_out
    tiny.preload.append("shardcase_fixtures.deepspeed_preload")
    tiny.functions = ranks.TO_TRAIN
    if tiny.settings["pp"] > 1:
        tiny.functions, tiny.reference = ranks.TO_TRAIN_A_PIPELINE, ranks.train_stages_plainly
        tiny.left_out.append("How your script cuts its stages: the miniature cuts between layers.")
    if tiny.settings["tp"] > 1 and not settings.autotp:
        tiny.left_out.append("The script's own tensor parallelism: the miniature has AutoTP's.")
    if settings.through_accelerate:
        tiny.preload.append("accelerate.commands.launch")
        tiny.left_out.append("accelerate's wrapper: the miniature calls DeepSpeed's engine itself.")
    config = without_auto({k: v for k, v in settings.file.data.items() if k in _OPTIONS})
    tiny.switches |= {name: {f"deepspeed.{name}": None} for name in config}
    for name in ("tensor_parallel", "expert_parallel", "zero_allow_untested_optimizer"):
        if name in settings.file.data:
            config[name] = settings.file.data[name]
    config[_ZERO] = _zero(settings, machine, tiny)
    config["optimizer"] = _optimizer(settings, tiny)
    tiny.settings["deepspeed"] = _with_dtype(settings, config, tiny)
    tiny.settings["clipping"] = _clipping(settings, release, tiny)
    tiny.settings["universal"] = settings.universal
    _list_dropped(settings, release, tiny)
    return tiny


def _degrees(settings: Settings, release: Release) -> list[str]:
    """Those that DeepSpeed combines by itself, on a model of transformers."""
    launch = settings.launch
    if launch.pp > 1:
        return ["pp"]
    if launch.sp > 1 and release.source("runtime/sequence_parallel/ulysses_sp.py"):
        return ["sp"]
    if release.source("module_inject/auto_ep_config.py"):
        return ["tp", "ep"]
    return ["tp"]


def _dtype(settings: Settings, left_out: list[str]) -> Dtype:
    dtype = settings.launch.dtype
    adam = "adam" in str(settings.optimizer).lower()
    fused = adam and not settings.file.get("optimizer.params.torch_adam")
    if dtype != "fp32" and fused and settings.stage == 0:
        left_out.append(f"{dtype}, which at stage 0 has code of its own for a fused optimizer.")
        return "fp32"
    return dtype


def _with_dtype(settings: Settings, config: Table, tiny: Miniature) -> Table:
    dtype = tiny.settings["dtype"]
    if dtype != "fp32":
        section = settings.file.table(settings.section_of(dtype))
        config[dtype] = without_auto(section) | {"enabled": True}
        tiny.switches[dtype] |= {f"deepspeed.{dtype}": None, "deepspeed.data_types": None}
    elif settings.launch.dtype != "fp32":
        config.pop("data_types", None)
    if dtype == "fp16":  # a step that overflows is skipped, and the reference skips none
        if config[dtype].get("loss_scale"):
            config[dtype]["loss_scale"] = 256
        else:
            config[dtype]["initial_scale_power"] = 8
        tiny.left_out.append("fp16's loss scale: the miniature starts from one that fits.")
    for key in _GRADIENT_TYPES:
        asked = str(settings.file.get(key)).lower()
        if _MANTISSA.get(asked, 23) < _MANTISSA[dtype]:
            config = miniature.changed(config, {key: None})
            tiny.left_out.append(f"{key}, which asks for gradients to be rounded to {asked}.")
    return config


def _clipping(settings: Settings, release: Release, tiny: Miniature) -> float:
    """1 or 0. The default has changed between releases."""
    clipping = settings.file.get("gradient_clipping")
    if clipping is None:
        default = re.search(r"CLIPPING_DEFAULT = ([\d.]+)", release.source("runtime/constants.py"))
        clipping = default and float(default[1])
    elif clipping not in (AUTO, 0, 1):
        tiny.left_out.append(f"gradient_clipping of {clipping}: the miniature clips at 1.")
    return float(bool(clipping))


def _zero(settings: Settings, machine: Machine, tiny: Miniature) -> Table:
    given, stage = without_auto(settings.file.table(_ZERO)), settings.stage
    zero: Table = {"stage": stage}
    sizes = dict(_SIZES)
    if stage == 3:
        sizes |= _SIZES_OF_STAGE_3
        tiny.left_out.append("zero.Init: the miniature is built whole, and then partitioned.")
    for name, size in sizes.items():
        real = given.pop(name, given.pop(name.removeprefix("stage3_"), None))
        zero[name] = size
        if real == 0:  # which turns the feature off
            zero[name] = 0
    if stage:
        tiny.left_out.append(f"The real {some(list(sizes), 6)}: they shrink with the model.")
    other = {"stage": _OTHER_STAGE.get(stage, 2), **_SIZES}
    if tiny.settings["pp"] > 1:
        other["stage"] = 1 - stage
    tiny.switches[f"ZeRO stage {stage}"] = {f"deepspeed.{_ZERO}": other}
    for name, value in given.items():
        if _NEEDS_KERNELS.match(name):
            if value:
                tiny.left_out.append(f"{name}, which needs compiled kernels or several nodes.")
        elif name != "stage" and not name.startswith(("offload_", "cpu_offload", "zero_hpz")):
            zero[name] = value
    if settings.hpz > 1:
        _keep_hpz(zero, tiny)
    zero |= _offloads(settings, machine, tiny)
    if not machine.has_cuda and (zero.get("overlap_comm") or settings.offload("optimizer")):
        tiny.left_out.append("Streams and copies between devices: on a CPU, nothing overlaps.")
    for name, value in zero.items():
        if value is True:  # removing it would leave a default that may be on
            tiny.switches[name] = {f"deepspeed.{_ZERO}.{name}": False}
        elif name != "stage" and name not in sizes:
            tiny.switches[name] = {f"deepspeed.{_ZERO}.{name}": None}
    return zero


def _keep_hpz(zero: Table, tiny: Miniature) -> None:
    """Four ranks, of which each pair shares a second copy."""
    if tiny.model_ranks > 1 or tiny.dp != tiny.resume_dp:
        tiny.left_out.append("zero_hpz_partition_size, beside the launch's other degrees.")
        return
    zero["zero_hpz_partition_size"] = 2
    tiny.dp = tiny.resume_dp = 4
    tiny.settings["batch"] = 8 * tiny.settings["accumulation"]


def _offloads(settings: Settings, machine: Machine, tiny: Miniature) -> Table:
    found = {}
    devices = {"optimizer": settings.offload("optimizer"), "param": settings.offload("param")}
    for what, device in devices.items():
        if not device:
            continue
        name = f"offload_{what}"
        given = without_auto(settings.file.table(f"{_ZERO}.{name}"))
        found[name] = {"device": "cpu"}
        if machine.has_cuda and "pin_memory" in given:
            found[name]["pin_memory"] = given["pin_memory"]
        if device == "nvme":
            tiny.left_out.append(f"NVMe offload ({name}): the miniature offloads to memory.")
        elif dropped := [key for key in given if key not in found[name]]:
            tiny.left_out.append(f"{some(dropped, 6)}, of {name}.")
    return found


def _optimizer(settings: Settings, tiny: Miniature) -> Table:
    """torch's own, which compiles nothing, and which the reference can use too."""
    named, given = settings.optimizer, without_auto(settings.file.table("optimizer.params"))
    own_kind = _TORCH_OPTIMIZERS.get(str(named).lower())
    kind = own_kind or "AdamW"
    if own_kind:
        kept = {name: given[name] for name in _KEPT_PARAMETERS[kind] if name in given}
        tiny.settings["hyper"] |= kept
    parameters = dict(tiny.settings["hyper"])
    if kind == "AdamW":
        coupled = str(named).lower() == "adam" and given.get("adam_w_mode") is False
        parameters |= {"torch_adam": True, "adam_w_mode": not coupled}
        if coupled:
            kind = "Adam"
    tiny.settings["optimizer"] = kind
    if not named:
        tiny.left_out.append("The script's own optimizer: the miniature has torch's AdamW.")
    elif "torch_adam" in parameters and not (own_kind and given.get("torch_adam")):
        tiny.left_out.append(
            f"DeepSpeed's {named} and its kernel: the miniature has torch's {kind}."
        )
    if other := [name for name in given if given[name] != parameters.get(name)]:
        tiny.left_out.append(f"The optimizer's {some(other, 6)}.")
    return {"type": kind, "params": parameters}


def _list_dropped(settings: Settings, release: Release, tiny: Miniature) -> None:
    """Every key of the file that the miniature has not. One that is ignored has its warning."""
    handled = (*_SHRUNK, *_OPTIONS, *keys.ignored(settings.file, release))
    dropped = []
    for name, value in settings.file.data.items():
        off = not value or (isinstance(value, dict) and value.get("enabled") is False)
        if name == "checkpoint" and isinstance(value, dict):
            dropped += [f"{name}.{key}" for key in value if key != "load_universal"]
        elif name == "scheduler" and value:
            tiny.left_out.append("scheduler, of DeepSpeed's file: the miniature has its own.")
        elif name not in handled and not off:
            dropped.append(name)
    if dropped:
        tiny.left_out.append(f"{some(dropped, len(dropped))}, of DeepSpeed's file.")
