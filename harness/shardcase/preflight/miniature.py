"""The launch made tiny, as a script for `verify`, and what that leaves out."""

import ast
import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import lcm
from pprint import pformat
from typing import Any

from shardcase.preflight import release, resuming
from shardcase.preflight.files import AUTO, Config, Table
from shardcase.preflight.launch import BATCH_KEYS, Launch
from shardcase.preflight.model import Model
from shardcase.preflight.release import Release
from shardcase.results.preflight import Row
from shardcase.worker.places import FIXTURES

TEMPLATE = FIXTURES / "miniature.py"
REFERENCE = "1: --plain"
_ZERO = "zero_optimization"
# Keys of DeepSpeed's file that the miniature sets itself, that it keeps, and that only report.
_SET = (
    *BATCH_KEYS,
    _ZERO,
    "fp16",
    "bf16",
    "bfloat16",
    "optimizer",
    "gradient_clipping",
    "checkpoint",
)
_KEPT = (
    "prescale_gradients",
    "gradient_predivide_factor",
    "communication_data_type",
    "data_types",
    "disable_allgather",
    "torch_autocast",
    "tensor_parallel",
    "expert_parallel",
    "zero_allow_untested_optimizer",
)
_REPORTING = re.compile(
    r"steps_per_print|wall_clock_breakdown|memory_breakdown|dump_state|tensorboard|wandb|comet"
    r"|csv_monitor|flops_profiler|comms_logger|zero_force_ds_cpu_optimizer"
)
_NEEDS_GPUS = re.compile(r"zero_quantized|zero_hpz|mics_|zenflow|reflow|zeropp|super_offload")
# Sizes that decide how ZeRO cuts its work. At their real values the model would be one piece.
_SIZES = {
    "reduce_bucket_size": 5_000,
    "allgather_bucket_size": 5_000,
    "stage3_prefetch_bucket_size": 5_000,
    "stage3_param_persistence_threshold": 500,
    "stage3_max_live_parameters": 50_000,
    "stage3_max_reuse_distance": 50_000,
}
_FLOAT32: Table = {"dtype": "fp32", "accelerate.mixed_precision": "no"}
_FLOAT32 |= dict.fromkeys(["deepspeed.fp16", "deepspeed.bf16", "deepspeed.data_types"])
_GRADIENT_TYPES = ("communication_data_type", "data_types.grad_accum_dtype")
_MANTISSA = {"fp32": 23, "fp16": 10, "bf16": 7}
_TORCH_OPTIMIZERS = {"adam": "AdamW", "adamw": "AdamW", "sgd": "SGD", "adagrad": "Adagrad"}


@dataclass(frozen=True)
class Miniature:
    settings: Table
    """The script's."""
    dp: int
    resume_dp: int | None
    """None if it trains straight through."""
    left_out: list[str] = field(default_factory=list)

    @property
    def run(self) -> str:
        tp = self.settings["tp"]
        if not self.resume_dp:
            return f"{self.dp * tp}:"
        return f"{self.dp * tp}: --save {{dir}} ; {self.resume_dp * tp}: --resume {{dir}}"

    def script(self, packages: Mapping[str, str]) -> str:
        """With the settings, the releases in use, and only the two drivers that it needs."""
        source = TEMPLATE.read_text("utf-8")
        lines = source.splitlines(keepends=True)
        needed = ("with_plain_torch", f"with_{self.settings['driver']}")
        for node in reversed(ast.parse(source).body):
            name = node.name if isinstance(node, ast.FunctionDef) else ""
            if name.startswith("with_") and name not in needed:
                del lines[node.lineno - 3 : node.end_lineno]
        if pins := [f'"{name}=={v}"' for name, v in packages.items() if name != "torch"]:
            lines[1] = f"# dependencies = [{', '.join(pins)}]\n"
        verify = f'shardcase verify SCRIPT --reference "{REFERENCE}" --run "{self.run}"'
        settings = pformat(self.settings, width=100, sort_dicts=False)
        settings = f"# {verify}\ninf, nan = float('inf'), float('nan')\nSETTINGS = {settings}"
        return "".join(lines).replace("SETTINGS: dict[str, Any] = {}", settings)

    def in_float32(self) -> "Miniature":
        return replace(self, settings=_changed(self.settings, _FLOAT32))

    def ablations(self) -> Iterator[tuple[str, "Miniature"]]:
        """Itself without each option in turn."""
        settings = self.settings
        deepspeed, fsdp = settings.get("deepspeed", {}), "accelerate.fsdp_config"
        zero = deepspeed.get(_ZERO, {})
        changes: dict[str, Table] = {
            "accumulation": {"accumulation": 1, f"deepspeed.{BATCH_KEYS[2]}": 1},
            settings["dtype"]: _FLOAT32,
            "gradient clipping": {"clipping": 0.0, "deepspeed.gradient_clipping": 0.0},
            "tensor parallelism": {"tp": 1, "deepspeed.tensor_parallel": None},
            "expert parallelism": {"ep": 1, "deepspeed.expert_parallel": None},
            "LoRA": {"lora_rank": 0},
            "the frozen parameters": {"freeze": []},
        }
        if settings["model"].get("tie_word_embeddings", True):
            changes["tied weights"] = {"model.tie_word_embeddings": False}
        if zero:
            other = {"stage": 2 if zero["stage"] != 2 else 1, "reduce_bucket_size": 5_000}
            changes[f"ZeRO stage {zero['stage']}"] = {f"deepspeed.{_ZERO}": other}
        options = [f"deepspeed.{name}" for name in deepspeed if name in _KEPT[:6]]
        options += [f"deepspeed.{_ZERO}.{name}" for name in zero if name not in ("stage", *_SIZES)]
        options += [f"{fsdp}.{n}" for n in Config(data=settings).table(fsdp) if n != "fsdp_version"]
        changes |= {key.rpartition(".")[2]: {key: None} for key in options}
        if self.resume_dp:
            yield "the resume", replace(self, resume_dp=None)
        for name, change in changes.items():
            if (changed := _changed(settings, change)) != settings:
                yield name, replace(self, settings=changed)


def _changed(settings: Table, change: Table) -> Table:
    """Each dotted key that it has gets the new value, or is removed for None."""
    settings = copy.deepcopy(settings)
    for key, value in change.items():
        above, _, name = key.rpartition(".")
        table = Config(data=settings).table(above) if above else settings
        if value is None:
            table.pop(name, None)
        elif table:
            table[name] = value
    return settings


def _small(degree: int) -> int:
    """The smallest degree that is as awkward: a power of two cuts evenly, and the others do not."""
    return 1 if degree == 1 else 2 if degree.bit_count() == 1 else 3


def _data_parallel(launch: Launch, tp: int, ep: int) -> tuple[int, int]:
    """Before the resume, and after it."""
    before = launch.dp * launch.sp
    after = (launch.options.resume_world_size or launch.world_size) // (launch.tp * launch.pp)
    least = lcm(ep, tp) // tp
    if before == after:
        return (lcm(_small(before), least) if tp == 1 else lcm(min(before, 2), least),) * 2
    few, many = sorted([before, after])
    low = least if few == 1 or tp > 1 else max(least, 2)
    high = 2 * low if not many % few or least > 1 else low + 1
    return (low, high) if before < after else (high, low)


def shrink(launch: Launch, deepspeed: Release, *, gpu: bool, remote: bool) -> Miniature:
    given, left_out = launch.options, list[str]()
    engine = launch.engine
    tp, ep = _small(launch.tp), _small(launch.ep)
    if engine == "fsdp" and tp * ep > 1:
        left_out.append("Tensor and expert parallelism beside accelerate's FSDP.")
        tp = ep = 1
    if engine == "deepspeed" and ep > 1 and not deepspeed.source("module_inject/auto_ep_config.py"):
        left_out.append(f"Expert parallelism: {deepspeed.label} has no AutoEP.")
        ep = 1
    if engine == "transformers" and launch.ep > 1 and not launch.ep % launch.tp and tp > 1:
        ep = tp
    dtype = _dtype(launch, left_out, gpu)
    dp, resume_dp = _data_parallel(launch, tp, ep)
    steps = 1 if launch.accumulates is False else 3 if launch.accumulation == 3 else 2
    model = launch.model.shrunk((launch.tp, tp), (launch.ep, ep), every_expert=dtype != "fp32")
    if launch.model.experts and dtype != "fp32":
        left_out.append(
            "The choice of experts: a rounding would change it, so every token goes to all. "
            "In fp32 it is exercised."
        )
    settings: Table = {
        "driver": engine if engine in ("deepspeed", "transformers") else "accelerate",
        "model": model.file.data,
        "remote_code": str(launch.model.file.path.absolute().parent) if remote else None,
        "language_model_only": launch.model.has_other_parts,
        "dtype": dtype,
        "tp": tp,
        "ep": ep,
        "batch": 2 * steps * lcm(dp, resume_dp),
        "accumulation": steps,
        "clipping": 0.0 if engine == "transformers" else 1.0,
        "optimizer": "AdamW",
        "hyper": {"lr": 0.01, "weight_decay": 0.1},
        "lora_rank": min(given.lora_rank or 0, 4),
        "freeze": list(given.freeze),
    }
    if launch.deepspeed:
        settings["universal"] = resuming.universal(launch)
        settings["deepspeed"] = _deepspeed(launch, deepspeed, settings, left_out, gpu)
    elif engine != "transformers":
        settings["accelerate"] = _accelerate(launch, dtype, left_out, gpu)
    return Miniature(settings, dp, resume_dp, left_out)


def _dtype(launch: Launch, left_out: list[str], gpu: bool) -> str:
    dtype, file = launch.dtype, launch.deepspeed
    if dtype == "fp32":
        return dtype
    if launch.engine == "transformers":
        left_out.append(f"{dtype}: the miniature of transformers' own parallelism is in float32.")
        return "fp32"
    fused = file and "adam" in str(file.get("optimizer.type")).lower()
    if file and fused and not launch.stage and not file.get("optimizer.params.torch_adam"):
        left_out.append(f"{dtype}, which at stage 0 has code of its own for a fused optimizer.")
        return "fp32"
    if dtype == "fp16" and not (file or gpu):
        left_out.append("fp16, which accelerate has only on a GPU. The miniature is in bf16.")
        return "bf16"
    return dtype


def _without_auto(table: Table) -> Table:
    return {
        k: _without_auto(v) if isinstance(v, dict) else v for k, v in table.items() if v != AUTO
    }


def _deepspeed(
    launch: Launch, source: Release, settings: Table, left_out: list[str], gpu: bool
) -> Table:
    file = launch.deepspeed
    assert file
    ignored = release.ignored(file, source)
    config = _without_auto({name: file.data[name] for name in _KEPT if name in file.data})
    for name, value in file.data.items():
        off = not value or (isinstance(value, dict) and value.get("enabled") is False)
        if not (name in (*_SET, *_KEPT, *ignored) or off or _REPORTING.fullmatch(name)):
            own = ": the miniature has a schedule of its own" * (name == "scheduler")
            left_out.append(f"{name}, of DeepSpeed's file{own}.")
    clipping = file.get("gradient_clipping")
    if clipping is None:
        default = re.search(r"CLIPPING_DEFAULT = ([\d.]+)", source.source("runtime/constants.py"))
        clipping = float(default[1]) if default else 0.0
    elif clipping != AUTO and type(clipping) not in (int, float):
        raise file.refusal("gradient_clipping", "a number")
    settings["clipping"] = config["gradient_clipping"] = 1.0 if clipping else 0.0
    config[BATCH_KEYS[2]] = settings["accumulation"]
    config[_ZERO] = _zero(launch, left_out, gpu)
    config["optimizer"] = _optimizer(file, settings, left_out)
    config |= {"zero_force_ds_cpu_optimizer": False, "zero_allow_untested_optimizer": True}
    if (dtype := settings["dtype"]) != "fp32":
        config[dtype] = _without_auto(file.table(dtype)) | {"enabled": True}
    if dtype == "fp16":  # a step that overflows is skipped, and the reference skips none
        static = config[dtype].get("loss_scale")
        config[dtype] |= {"loss_scale": 256} if static else {"initial_scale_power": 8}
        left_out.append("fp16's search for a loss scale: the miniature starts from one that fits.")
    for key in _GRADIENT_TYPES:
        if _MANTISSA.get(asked := str(file.get(key)).lower(), 23) < _MANTISSA[dtype]:
            config = _changed(config, {key: None})
            left_out.append(f"{key}, which asks for gradients to be rounded to {asked}.")
    config.pop("tensor_parallel", None)
    config.pop("expert_parallel", None)
    if settings["tp"] > 1:
        config["tensor_parallel"] = file.table("tensor_parallel") | {"autotp_size": settings["tp"]}
        if not launch.autotp:
            left_out.append("The script's own tensor parallelism: the miniature has AutoTP's.")
    if settings["ep"] > 1:
        degree = {"enabled": True, "autoep_size": settings["ep"]}
        config["expert_parallel"] = file.table("expert_parallel") | degree
    if launch.accelerate:
        left_out.append("accelerate's wrapper: the miniature calls DeepSpeed's engine itself.")
    return config


def _zero(launch: Launch, left_out: list[str], gpu: bool) -> Table:
    given: Any = launch.deepspeed and launch.deepspeed.get(_ZERO)
    zero = _without_auto(given if isinstance(given, dict) else {}) | {"stage": launch.stage}
    for name in list(zero):
        if _NEEDS_GPUS.match(name):
            if zero.pop(name):
                left_out.append(f"{name}, which needs compiled kernels or several nodes.")
        elif name.startswith(("offload_", "cpu_offload")):
            del zero[name]
    for name, size in _SIZES.items():
        real = zero.pop(name.removeprefix("stage3_"), None) if name.startswith("stage3_") else None
        if launch.stage == 3 or not name.startswith("stage3_"):
            zero[name] = 0 if zero.get(name, real) == 0 else size
    for what, device in (
        ("optimizer", launch.offload("optimizer")),
        ("param", launch.offload("param")),
    ):
        if device:
            zero[f"offload_{what}"] = {"device": "cpu"}
        if device == "nvme":
            left_out.append(f"NVMe offload (offload_{what}): the miniature offloads to memory.")
    if not gpu and (zero.get("overlap_comm") or launch.offload("optimizer")):
        left_out.append("Streams and copies between devices: on a CPU, nothing overlaps or moves.")
    if launch.stage == 3:
        left_out.append("zero.Init: the miniature is built whole, and then partitioned.")
    return zero


def _optimizer(file: Config, settings: Table, left_out: list[str]) -> Table:
    """torch's own, which compiles nothing, and which the reference can use too."""
    named, params = file.get("optimizer.type"), _without_auto(file.table("optimizer.params"))
    kind = _TORCH_OPTIMIZERS.get(str(named).lower())
    adam = kind in (None, "AdamW")
    coupled = str(named).lower() == "adam" and params.get("adam_w_mode") is False
    settings["optimizer"] = "Adam" if coupled else kind or "AdamW"
    if kind:
        kept = ("betas", "eps") if adam else ("momentum", "nesterov")
        settings["hyper"] |= {name: params[name] for name in kept if name in params}
    if not named:
        left_out.append("The script's own optimizer: the miniature has torch's AdamW.")
    elif adam and not (kind and params.get("torch_adam")):
        left_out.append(
            f"DeepSpeed's fused or CPU kernel for {named}: the miniature has torch's "
            f"{settings['optimizer']}."
        )
    own = {"torch_adam": True, "adam_w_mode": not coupled} if adam else {}
    return {"type": settings["optimizer"], "params": settings["hyper"] | own}


def _accelerate(launch: Launch, dtype: str, left_out: list[str], gpu: bool) -> Table:
    file = launch.accelerate or Config()
    config: Table = {"mixed_precision": "no" if dtype == "fp32" else dtype}
    for name in ("dynamo_config", "fp8_config", "parallelism_config"):
        if any(value not in ("NO", "no", False) for value in file.table(name).values()):
            left_out.append(f"{name}, of accelerate's file.")
    if file.get("mixed_precision") == "fp8":
        left_out.append("fp8: the miniature is in bf16.")
    if launch.engine != "fsdp":
        return config | {"distributed_type": "MULTI_GPU"}
    fsdp = {f"fsdp_{k.removeprefix('fsdp_')}": v for k, v in file.table("fsdp_config").items()}
    if fsdp.get("fsdp_min_num_params"):
        fsdp["fsdp_min_num_params"] = 5_000
    for name in ("cpu_ram_efficient_loading", "sync_module_states", "offload_params"):
        key = f"fsdp_{name}"
        if name == "cpu_ram_efficient_loading" or not gpu:
            if fsdp.get(key):
                why = "it loads no weights" if name.startswith("cpu") else "it ran on a CPU"
                left_out.append(f"{key}: the miniature is without it, since {why}.")
            fsdp[key] = False
    return config | {"distributed_type": "FSDP", "fsdp_config": fsdp}


def rows(launch: Launch, miniature: Miniature) -> list[Row]:
    settings, tp = miniature.settings, miniature.settings["tp"]
    models = launch.model, Model(Config(data=settings["model"]))
    stage = f", stage {launch.stage}" * bool(launch.deepspeed)
    resumed = launch.options.resume_world_size or launch.world_size
    accumulation = launch.accumulation or (
        launch.batch and launch.micro_batch and launch.batch // (launch.micro_batch * launch.dp)
    )
    pairs: dict[str, Any] = {
        "architecture": [model.type for model in models],
        "layers": [model.size("layers") for model in models],
        "hidden size": [model.size("hidden") for model in models],
        "heads, key/value": [f"{m.size('heads') or '?'}, {m.kv_heads or '?'}" for m in models],
        "experts": [model.experts for model in models],
        "vocabulary": [model.size("vocabulary") for model in models],
        "tied weights": [{True: "yes", False: "no"}.get(model.tied) for model in models],  # type: ignore[arg-type]
        "engine": [f"{launch.engine}{stage}"] * 2,
        "dtype": [launch.dtype, settings["dtype"]],
        "ranks": [launch.world_size, miniature.dp * tp],
        "resumed on": [resumed, (miniature.resume_dp or 0) * tp],
        "tp, pp, ep": [f"{launch.tp}, {launch.pp}, {launch.ep}", f"{tp}, 1, {settings['ep']}"],
        "accumulation": [
            accumulation or (launch.accumulates is False and 1),
            settings["accumulation"],
        ],
    }
    return [
        Row(name=name, launch=str(real or "not given"), miniature=str(tiny))
        for name, (real, tiny) in pairs.items()
        if tiny
    ]
