"""What the properties of tensor parallelism have in common: a transformer's sizes."""

import math
from typing import Annotated, Any

from pydantic import Field, model_validator

from shardcase.explore.schema import Configuration
from shardcase.strategies import TensorParallelLayout

Ranks = Annotated[int, Field(ge=1, le=4)]
Size = Annotated[int, Field(ge=1, le=4096)]


class Transformer(Configuration):
    heads: Size = 2
    kv_groups: Size = 2
    head_size: Annotated[Size, Field(multiple_of=2)] = 4
    inner_size: Size = 2
    vocabulary: Size = 2

    @model_validator(mode="after")
    def _groups_its_heads(self) -> "Transformer":
        if self.heads % self.kv_groups:
            raise ValueError(f"kv_groups {self.kv_groups} does not divide heads {self.heads}")
        return self

    def undivided(self, *degrees: int) -> str:
        """The first size that some degree does not divide, or "none"."""
        for name in ("heads", "kv_groups", "inner_size", "vocabulary"):
            if any(getattr(self, name) % degree for degree in degrees):
                return name
        return "none"


def sizes_of(layout: TensorParallelLayout) -> dict[str, Any]:
    return {name: getattr(layout, name) for name in Transformer.model_fields}


def shards(size: int, parts: int) -> str:
    """How torch.chunk cuts it: into "even" or "uneven" shards, or so that one is "empty"."""
    if math.ceil(size / parts) * (parts - 1) >= size:
        return "empty"
    return "uneven" if size % parts else "even"


def yes(condition: object) -> str:
    return "yes" if condition else "no"
