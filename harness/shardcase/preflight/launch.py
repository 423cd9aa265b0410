"""A launch: its files and its options as one description, in no framework's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from shardcase.preflight.files import Config
from shardcase.preflight.model import Model

Dtype = Literal["fp32", "bf16", "fp16"]
Quantity = Literal["tp", "pp", "ep", "etp", "sp", "cp", "batch", "micro_batch", "accumulation"]
"""What both an option and a file can state. Each is a field of `Options` and of `Launch`."""

USUAL_NODE = 8
"""The ranks on one machine, where no file says."""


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
    etp: int | None = None
    sp: int | None = None
    cp: int | None = None
    framework: str | None = None
    batch: int | None = None
    micro_batch: int | None = None
    accumulation: int | None = None
    dtype: Dtype | None = None
    distributed_optimizer: bool = False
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
    """The one that was named, as opposed to those that the files imply."""
    framework_release: str | None = None
    world_size: int = 1
    nodes: int | None = None
    tp: int = 1
    pp: int = 1
    ep: int = 1
    etp: int | None = None
    """The ranks that cut one expert. None leaves that to the framework."""
    sp: int = 1
    """The ranks that share a sequence, and exchange it for heads inside attention (Ulysses)."""
    cp: int = 1
    """The ranks that share a sequence, and pass its keys and values round."""
    batch: int | None = None
    micro_batch: int | None = None
    accumulation: int | None = None
    """Those three are as stated."""
    accumulated: int | None = None
    """The micro-batches in a step, stated or derived. None where the training script decides."""
    dtype: Dtype = "fp32"
    conflicts: list[str] = field(default_factory=list)
    """Values that two sources give differently."""
    assumed: list[str] = field(default_factory=list)

    @property
    def model_ranks(self) -> int:
        """How many ranks work on one batch together."""
        return self.tp * self.pp * self.sp * self.cp

    @property
    def dp(self) -> int:
        return max(1, self.world_size // self.model_ranks)

    @property
    def copies(self) -> int:
        """How many ranks have the same part of the model, and so can shard it among themselves."""
        return self.dp * self.sp * self.cp

    @property
    def node_ranks(self) -> int:
        if self.nodes:
            return max(1, self.world_size // self.nodes)
        return min(self.world_size, USUAL_NODE)

    @property
    def several_nodes(self) -> bool:
        return self.node_ranks < self.world_size

    @property
    def distributed_type(self) -> str | None:
        """That of accelerate's file."""
        if not self.accelerate:
            return None
        kind = self.accelerate.get("distributed_type")
        if kind is False:  # YAML's reading of a bare NO
            return "NO"
        return str(kind)

    @property
    def quantised(self) -> bool:
        return self.options.bits in (4, 8) or bool(self.model.file.get("quantization_config"))

    @property
    def remote_code(self) -> str | None:
        """The folder with the model's own code, if it has some and that may be run."""
        if self.options.trust_remote_code and "auto_map" in self.model.file.data:
            return str(self.model.file.path.absolute().parent)
        return None
