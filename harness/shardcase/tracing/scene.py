"""What a probe can see of one rank at a moment."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from shardcase.tracing import storage, tensors
from shardcase.tracing.hooks import optimizers
from shardcase.tracing.hooks.names import Names
from shardcase.tracing.placement.selections import Piece
from shardcase.tracing.placement.weights import Weight, Weights
from shardcase.tracing.trace import Layout, Options, Settings, StepRecord


class Scene:
    def __init__(self, options: Options, names: Names, rank: int, world_size: int) -> None:
        self.options, self.rank, self.world_size = options, rank, world_size
        self.names = names
        """The model's modules and weights, by the names that the bare model gives them."""
        self.folder = Path(options.folder, f"{rank}-{os.getpid()}")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = tensors.TensorFile(self.folder / storage.WEIGHTS, "w+b")
        self.weights = Weights(self.file, rank, world_size)
        """The weights that forward passes have used."""
        self.located: dict[int, tuple[Tensor, list[Piece[Weight]]]] = {}
        """Each tensor that an optimizer has stepped, and where it lies in those weights."""
        self.layout = Layout(world_size, start=options.start, expected_start=options.start)
        self.step = options.start
        self.record = StepRecord()
        """That of this step, which the probes fill in."""


@dataclass(frozen=True)
class Update:
    """One of an optimizer's tensors, about to be stepped."""

    tensor: Tensor
    position: int
    """Its place among the tensors of all optimizers."""
    pieces: list[Piece[Weight]]
    settings: Settings
    scale: float
    """The loss scale that is still in its gradient."""

    def gradient(self) -> Tensor:
        values = tensors.flat(getattr(self.tensor, optimizers.gradient_attribute(self.tensor)))
        if self.scale == 1:
            return values
        return values / self.scale


@dataclass(frozen=True)
class Captured:
    """A tensor that a probe wants compared with the reference's."""

    name: str
    """Empty for the model's weights themselves."""
    tensor: Tensor
    pieces: Sequence[Piece[Weight]] = ()
    """Where it lies in the model's weights, if it is a version of them. Otherwise its name says
    which of the reference's tensors it is."""
    spare: bool = False
    """Whether this rank's copy may rightly be left behind, as long as another rank's agrees."""


def unplaced(gradient: Tensor, pieces: Sequence[Piece[Any]]) -> int:
    """How many elements outside the pieces are being trained. Padding has no gradient."""
    if sum(piece.size for piece in pieces) == len(gradient):
        return 0
    rest = gradient != 0
    for piece in pieces:
        rest[piece.local] = False
    return int(rest.sum())
