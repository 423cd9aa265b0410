"""What DeepSpeed's file says, with its defaults and its older spellings."""

from typing import Any, Literal

from shardcase.preflight.files import AUTO, Config, Table
from shardcase.preflight.launch import Launch

BATCH = "train_batch_size"
MICRO_BATCH = "train_micro_batch_size_per_gpu"
ACCUMULATION = "gradient_accumulation_steps"
DTYPE_NAMES = {
    **dict.fromkeys(["fp32", "float32", "torch.float32", "float"], "fp32"),
    **dict.fromkeys(["fp16", "float16", "torch.float16", "half"], "fp16"),
    **dict.fromkeys(["bf16", "bfloat16", "torch.bfloat16"], "bf16"),
}


class Settings:
    ZERO = "zero_optimization."

    def __init__(self, launch: Launch) -> None:
        assert launch.deepspeed
        self.launch, self.file = launch, launch.deepspeed
        self.through_accelerate = launch.distributed_type == "DEEPSPEED"
        zero = self.file.get("zero_optimization")
        if isinstance(zero, bool):  # the earliest spelling of stage 1
            data = self.file.data | {"zero_optimization": {"stage": int(zero)}}
            self.file = Config(self.file.path, data, self.file.text)

    def zero(self, name: str) -> Any:
        return self.file.get(self.ZERO + name)

    @property
    def stage(self) -> int:
        if self.zero("stage") == AUTO:
            return 2
        return self.file.count(f"{self.ZERO}stage", least=0) or 0

    def offload(self, what: Literal["optimizer", "param"]) -> str | None:
        """The device that it goes to."""
        if what == "param":
            first_stage, older_key = 3, "cpu_offload_param"
        else:
            first_stage, older_key = 1, "cpu_offload"
        if self.stage < first_stage:
            return None
        if (device := self.zero(f"offload_{what}.device")) in ("cpu", "nvme"):
            return str(device)
        if device is None and self.file.flag(self.ZERO + older_key):
            return "cpu"
        return None

    @property
    def offloaded_share(self) -> float:
        ratio = self.zero("offload_optimizer.ratio")
        if isinstance(ratio, int | float):
            return ratio
        return 1

    @property
    def hpz(self) -> int:
        """The ranks that share ZeRO++'s second copy of the weights. 1 if there is none."""
        size = self.file.count(f"{self.ZERO}zero_hpz_partition_size", least=0) or 1
        if self.stage != 3:
            return 1
        return min(size, self.launch.world_size)

    @property
    def autotp(self) -> bool:
        return bool(self.file.count("tensor_parallel.autotp_size", least=0))

    @property
    def batch_ranks(self) -> int:
        """What DeepSpeed multiplies the micro-batch by.

        It reads its file before AutoTP has made any group, and so counts AutoTP's ranks as if each
        read its own data. A script that cuts the model itself hands it the groups.
        """
        launch = self.launch
        if self.autotp and launch.pp == 1:
            return launch.dp * launch.cp * launch.tp
        return launch.dp * launch.cp  # it has no context parallelism

    @property
    def reads_batch_twice(self) -> bool:
        """Stage 3 reads the file again as it partitions a model, once AutoTP's groups exist."""
        return self.stage == 3 and self.autotp and self.launch.tp > 1

    @property
    def universal(self) -> bool:
        return bool(self.file.flag("checkpoint.load_universal"))

    def section_of(self, dtype: str) -> str:
        if dtype == "bf16" and self.file.get("bf16") is None:
            return "bfloat16"
        return dtype

    def enables(self, dtype: str) -> bool | None:
        """None if it is "auto"."""
        return self.file.flag(f"{self.section_of(dtype)}.enabled")

    @property
    def gradient_dtype(self) -> str:
        """That in which gradients are accumulated."""
        return DTYPE_NAMES.get(str(self.file.get("data_types.grad_accum_dtype")), self.launch.dtype)

    @property
    def optimizer(self) -> str | None:
        """None where the script brings its own."""
        if (name := self.file.get("optimizer.type")) is not None:
            return str(name)
        return None

    def auto_values(self) -> Table:
        """A value for each key whose "auto" is filled in by Trainer or by accelerate."""
        launch, hidden = self.launch, self.launch.model.size("hidden") or 1024
        micro, steps = launch.micro_batch, launch.accumulated
        for_each_rank = max(1, (launch.batch or 0) // self.batch_ranks)
        micro = micro or max(1, for_each_rank // (steps or 1))
        steps = steps or max(1, for_each_rank // micro)
        batch: int | None = launch.batch or micro * steps * self.batch_ranks
        if self.reads_batch_twice:
            batch = launch.batch
        return {
            BATCH: batch,
            MICRO_BATCH: micro,
            ACCUMULATION: steps,
            "gradient_clipping": 1.0,
            "fp16.enabled": launch.dtype == "fp16",
            "bf16.enabled": launch.dtype == "bf16",
            "optimizer.params.lr": 1e-4,
            "optimizer.params.betas": [0.9, 0.999],
            "optimizer.params.eps": 1e-8,
            "optimizer.params.weight_decay": 0.0,
            "scheduler.params.warmup_min_lr": 0,
            "scheduler.params.warmup_max_lr": 1e-4,
            "scheduler.params.warmup_num_steps": 10,
            "scheduler.params.total_num_steps": 1_000_000,
            f"{self.ZERO}stage": 2,
            f"{self.ZERO}offload_optimizer.device": "none",
            f"{self.ZERO}offload_optimizer.nvme_path": "none",
            f"{self.ZERO}offload_param.device": "none",
            f"{self.ZERO}offload_param.nvme_path": "none",
            f"{self.ZERO}reduce_bucket_size": hidden * hidden,
            f"{self.ZERO}stage3_prefetch_bucket_size": int(0.9 * hidden * hidden),
            f"{self.ZERO}stage3_param_persistence_threshold": 10 * hidden,
            f"{self.ZERO}stage3_gather_16bit_weights_on_model_save": False,
        }

    def added_by_the_script(self) -> Table:
        """The batch sizes that an option gives, or that a framework is taken to."""
        given = self.launch.options
        sizes = {
            BATCH: given.batch,
            MICRO_BATCH: given.micro_batch,
            ACCUMULATION: given.accumulation,
        }
        if self.launch.framework and not (self.launch.batch or self.launch.micro_batch):
            sizes[MICRO_BATCH] = 1
        return {key: size for key, size in sizes.items() if size}
