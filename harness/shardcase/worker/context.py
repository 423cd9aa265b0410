"""What a function is told about the rank that it runs on."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Context:
    rank: int
    world_size: int
    local_rank: int
    device: "torch.device"
    backend: str
    seed: int = 0
    """What `torch`, `random` and `numpy.random` were seeded with. No two ranks share it."""
    workdir: Path = Path()
    """A scratch folder that all ranks and all phases share."""
