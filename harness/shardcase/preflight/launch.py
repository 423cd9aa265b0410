"""A launch: its files and its options, read into one description."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, Literal, get_args

from packaging.requirements import InvalidRequirement

from shardcase.environments.spec import exact_version, name_of
from shardcase.errors import BadInput, unknown
from shardcase.preflight.files import AUTO, Config, Table, read_deepspeed, read_yaml
from shardcase.preflight.model import Model

Dtype = Literal["fp32", "bf16", "fp16"]
Engine = Literal["deepspeed", "ddp", "fsdp", "transformers"]
"""What shards the training. `transformers` is its own tensor and expert parallelism."""

# Each with the package that provides it.
FRAMEWORKS = {
    "megatron": "megatron-core",
    "sat": "swissarmytransformer",
    "shardformer": "colossalai",
    "colossalai-inference": "colossalai",
    "colossalai": "colossalai",
    "ms-swift": "ms-swift",
}
_ALIASES = {"megatron-core": "megatron", "swissarmytransformer": "sat"}
BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
_FSDP_STAGES = {"NO_SHARD": 0, "3": 0, "SHARD_GRAD_OP": 2, "2": 2}


@dataclass(frozen=True)
class Options:
    """The command's own words. None leaves a value to the files."""

    model: Path | None
    deepspeed: Path | None = None
    accelerate: Path | None = None
    world_size: int | None = None
    tp: int | None = None
    pp: int | None = None
    ep: int | None = None
    framework: str | None = None
    batch: int | None = None
    micro_batch: int | None = None
    accumulation: int | None = None
    dtype: Dtype | None = None
    bits: int | None = None
    lora_rank: int | None = None
    freeze: Sequence[str] = ()
    trainable: int | None = None
    checkpoint: Path | None = None
    checkpoint_tp: int | None = None
    checkpoint_bits: int | None = None
    resume_world_size: int | None = None
    resume_freeze: Sequence[str] | None = None
    gpu_memory: float | None = None
    trust_remote_code: bool = False


@dataclass
class Launch:
    options: Options
    model: Model
    deepspeed: Config | None
    """Also when accelerate's file describes it."""
    accelerate: Config | None
    framework: str | None = None
    framework_release: str | None = None
    world_size: int = 1
    tp: int = 1
    pp: int = 1
    ep: int = 1
    sp: int = 1
    """Ranks that share one sequence."""
    batch: int | None = None
    micro_batch: int | None = None
    accumulation: int | None = None
    dtype: Dtype = "fp32"
    conflicts: list[str] = field(default_factory=list)
    """Values that two sources give differently."""
    assumed: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, options: Options) -> "Launch":
        model = Model.read(options.model) if options.model else Model(Config())
        deepspeed, accelerate = _files(options)
        launch = cls(options, model, deepspeed, accelerate)
        launch._read_framework()
        launch._read_degrees()
        launch._read_batch()
        launch.dtype = launch._read_dtype()
        return launch

    @property
    def engine(self) -> Engine:
        if self.deepspeed:
            return "deepspeed"
        if self.accelerate and self.accelerate.get("distributed_type") == "FSDP":
            return "fsdp"
        return "transformers" if self.tp * self.ep > 1 else "ddp"

    @property
    def model_ranks(self) -> int:
        """How many ranks work on one batch together."""
        return self.tp * self.pp * self.sp

    @property
    def dp(self) -> int:
        return max(1, self.world_size // self.model_ranks)

    @property
    def stage(self) -> int:
        """ZeRO's, or the one that shards as much."""
        if self.deepspeed:
            if isinstance(old := self.deepspeed.get("zero_optimization"), bool):
                return int(old)
            return self.deepspeed.count("zero_optimization.stage", least=0) or 0
        if self.accelerate and self.engine == "fsdp":
            return _FSDP_STAGES.get(str(self.fsdp("sharding_strategy")), 3)
        return 3 if self.engine == "transformers" and not self.framework else 0

    def fsdp(self, name: str) -> Any:
        table = self.accelerate.table("fsdp_config") if self.accelerate else {}
        return table.get(f"fsdp_{name}", table.get(name))

    def offload(self, what: Literal["optimizer", "param"]) -> str | None:
        """The device that it goes to."""
        if not self.deepspeed:
            return "cpu" if self.engine == "fsdp" and self.fsdp("offload_params") else None
        if self.stage < (3 if what == "param" else 1):
            return None
        if isinstance(self.deepspeed.get("zero_optimization"), bool):
            return None
        old = "cpu_offload" if what == "optimizer" else "cpu_offload_param"
        device = self.deepspeed.get(f"zero_optimization.offload_{what}.device")
        device = device or (self.deepspeed.flag(f"zero_optimization.{old}") and "cpu")
        return device if device in ("cpu", "nvme") else None

    @property
    def autotp(self) -> bool:
        return bool(self.deepspeed and self.deepspeed.count("tensor_parallel.autotp_size", 0))

    @property
    def nodes(self) -> int | None:
        return self.accelerate.count("num_machines") if self.accelerate else None

    def _read_framework(self) -> None:
        kind = self.accelerate.get("distributed_type") if self.accelerate else None
        if not (given := self.options.framework or (kind == "MEGATRON_LM" and "megatron")):
            return
        try:
            name, self.framework_release = name_of(given), exact_version(given)
        except InvalidRequirement:
            name = given
        self.framework = _ALIASES.get(name, name)
        if self.framework not in FRAMEWORKS:
            raise unknown("framework", name, FRAMEWORKS)

    def _agreed(self, flag: str, given: int | None, *keys: str, least: int = 0) -> int | None:
        """The option's value, or the first that a file has. A second, other one is a conflict."""
        found = [(f"{flag} is {given}", given)] if given else []
        for file in filter(None, [self.deepspeed, self.accelerate]):
            values = ((key, file.count(key, least)) for key in keys)
            found += [(f"{key} is {n} ({file.place(key)})", n) for key, n in values if n]
        if len({value for _, value in found}) > 1:
            self.conflicts.append(", and ".join(words for words, _ in found) + ".")
        return found[0][1] if found else None

    def _read_degrees(self) -> None:
        given, grid = self.options, "parallelism_config.parallelism_config_"
        megatron = "megatron_lm_config.megatron_lm_"
        tp = ("tensor_parallel.autotp_size", f"{grid}tp_size", f"{megatron}tp_degree")
        self.tp = self._agreed("--tp", given.tp, *tp) or 1
        self.pp = self._agreed("--pp", given.pp, f"{megatron}pp_degree") or 1
        auto_ep = self.deepspeed and self.deepspeed.flag("expert_parallel.enabled")
        ep = [
            f"{megatron}expert_model_parallel_size",
            *["expert_parallel.autoep_size"] * bool(auto_ep),
        ]
        self.ep = self._agreed("--ep", given.ep, *ep) or 1
        shared = ("sequence_parallel_size", f"{grid}cp_size", f"{grid}sp_size")
        self.sp = prod(self._agreed("", None, key) or 1 for key in shared)
        # As with `accelerate launch --num_processes`, the option replaces the file's value.
        listed = self.accelerate.count("num_processes", -1) if self.accelerate else None
        if not (ranks := given.world_size or max(listed or 0, 0)):
            raise BadInput("Give --world-size: the number of ranks of the real launch.")
        self.world_size = ranks

    def _read_batch(self) -> None:
        given = self.options
        self.batch = self._agreed("--batch", given.batch, BATCH_KEYS[0], least=1)
        self.micro_batch = self._agreed("--micro-batch", given.micro_batch, BATCH_KEYS[1], least=1)
        self.accumulation = self._agreed(
            "--accumulation", given.accumulation, BATCH_KEYS[2], least=1
        )

    @property
    def accumulates(self) -> bool | None:
        """None where the training script decides it."""
        if self.accumulation:
            return self.accumulation > 1
        if self.batch and self.micro_batch:
            return self.batch > self.micro_batch * self.dp
        decided = self.deepspeed and self.deepspeed.get(BATCH_KEYS[2]) != AUTO
        return False if decided else None

    def half_flag(self, dtype: str) -> bool | None:
        """Whether DeepSpeed's file turns that dtype on. None if it is "auto"."""
        assert self.deepspeed
        old = dtype == "bf16" and self.deepspeed.get("bf16") is None
        return self.deepspeed.flag(f"{'bfloat16' if old else dtype}.enabled")

    def _read_dtype(self) -> Dtype:
        given: Any = self.options.dtype
        if self.accelerate and (mixed := self.accelerate.get("mixed_precision")) is not None:
            # YAML reads a bare `no` as false. fp8 computes on bf16 weights.
            word = {"no": "fp32", "false": "fp32", "fp8": "bf16"}.get(str(mixed).lower(), mixed)
            if word not in get_args(Dtype):
                raise self.accelerate.refusal("mixed_precision", "one of: no, fp16, bf16, fp8")
            given = given or word
        halves: list[Dtype] = ["bf16", "fp16"]
        flags = {dtype: self.half_flag(dtype) for dtype in halves} if self.deepspeed else {}
        fixed = [dtype for dtype, flag in flags.items() if flag]
        open_ = [dtype for dtype, flag in flags.items() if flag is None]
        if fixed and self.options.dtype not in (None, *fixed):
            self.conflicts.append(f"--dtype is {given}, and DeepSpeed's file enables {fixed[0]}.")
        if fixed or given or not open_:
            return fixed[0] if fixed else given or "fp32"
        dtype = next((each for each in open_ if each == self.model.dtype), open_[0])
        self.assumed.append(f'The dtype is "auto", and was taken as {dtype}. --dtype sets it.')
        return dtype


def _files(options: Options) -> tuple[Config | None, Config | None]:
    deepspeed = read_deepspeed(options.deepspeed) if options.deepspeed else None
    accelerate = read_yaml(options.accelerate) if options.accelerate else None
    if deepspeed and "distributed_type" in deepspeed.data and not accelerate:
        deepspeed, accelerate = None, deepspeed
    if deepspeed and deepspeed.data.keys() & {"model_type", "architectures"}:
        raise BadInput(f"{deepspeed.path}: is a model's config.json, not DeepSpeed's file.")
    if not accelerate:
        return deepspeed, None
    kind = accelerate.get("distributed_type")
    if kind is None:
        raise BadInput(f"{accelerate.path}: is not accelerate's file: it has no distributed_type.")
    if kind == "FSDP" and deepspeed:
        raise BadInput(f"{accelerate.path} asks for FSDP, which cannot be used with --deepspeed.")
    if kind != "DEEPSPEED" or deepspeed:
        return deepspeed, accelerate
    key = "deepspeed_config.deepspeed_config_file"
    if not (named := accelerate.get(key)):
        return Config(accelerate.path, _as_accelerate_fills_it(accelerate)), accelerate
    # accelerate looks from the folder of the launch, which is most often one above its file.
    folders = [Path(), *accelerate.path.absolute().parents]
    places = [*(f / str(named) for f in folders), accelerate.path.with_name(Path(named).name)]
    if not (found := next((place for place in places if place.is_file()), None)):
        raise BadInput(f"{accelerate.place(key)}: there is no {named}. Give it with --deepspeed.")
    return read_deepspeed(found), accelerate


def _as_accelerate_fills_it(accelerate: Config) -> Table:
    table = accelerate.table("deepspeed_config")
    stage = accelerate.count("deepspeed_config.zero_stage", least=0)
    offload = {
        f"offload_{what}": {"device": device}
        for what in ("optimizer", "param")
        if (device := table.get(f"offload_{what}_device")) in ("cpu", "nvme")
    }
    return {
        BATCH_KEYS[1]: AUTO,
        BATCH_KEYS[2]: accelerate.count(f"deepspeed_config.{BATCH_KEYS[2]}") or AUTO,
        "gradient_clipping": table.get("gradient_clipping", AUTO),
        "zero_optimization": {"stage": 2 if stage is None else stage, **offload},
    }
