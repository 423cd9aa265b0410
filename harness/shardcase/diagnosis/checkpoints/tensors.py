"""Names, shapes and dtypes, and what they say about a model."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import count

_MAX_DIMENSIONS = 32
_BITSANDBYTES = ".quant_state.bitsandbytes"
READS_HIDDEN = re.compile(r"(query_key_value|qkv|[qkv]_proj|h_to_4h|fc1|up_proj)\.weight$")
# Empty by design: Transformer Engine's state, and markers that only record a device.
_MAY_BE_EMPTY = re.compile(r"(_extra_state|g_idx|dummy\w{0,20}|device\w{0,20})$")


@dataclass(frozen=True, slots=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


Pieces = dict[tuple[int, ...], Tensor]
"""The parts of one tensor, by their offsets in it."""


def shape_of(value: object) -> tuple[int, ...] | None:
    if not isinstance(value, list | tuple) or len(value) > _MAX_DIMENSIONS:
        return None
    if any(count(size) is None for size in value):
        return None
    return tuple(value)


def record_storage(checkpoint: Checkpoint, tensors: Mapping[str, Tensor]) -> None:
    """Fill in the floating-point type that holds most elements, and any packing."""
    elements = Counter[str]()
    # bitsandbytes keeps its scales in float32, and can keep the packed values in any type.
    packed = {name.partition(_BITSANDBYTES)[0] for name in tensors if _BITSANDBYTES in name}
    for name, tensor in tensors.items():
        if "float" in tensor.dtype and not {name, name.rpartition(".")[0]} & packed:
            elements[tensor.dtype] += tensor.elements or 1
    checkpoint.dtype = max(elements, key=elements.__getitem__, default=None)
    checkpoint.packing = packing(tensors)


def record_placeholders(checkpoint: Checkpoint, tensors: Mapping[str, Tensor]) -> None:
    empty = [n for n, t in tensors.items() if t.shape == (0,) and not _MAY_BE_EMPTY.search(n)]
    if empty:
        checkpoint.placeholders.append(
            f"{len(empty)} of {len(tensors)} tensors are [0] placeholders, saved without "
            f"gathering them from ZeRO-3: {some(empty)}."
        )


def record_holes(
    checkpoint: Checkpoint, tensors: Mapping[str, Tensor], pieces: Mapping[str, Pieces]
) -> None:
    held = {name: sum(piece.elements for piece in pieces[name].values()) for name in tensors}
    if short := [n for n, tensor in tensors.items() if held[n] < tensor.elements]:
        sizes = (f"{n[:150]} ({held[n]:,} of {tensors[n].elements:,} elements)" for n in short)
        checkpoint.missing.append(
            f"A rank's shards are missing: {len(short)} of {len(tensors)} tensors are only partly "
            f"here: {some(sizes)}."
        )


def packing(tensors: Mapping[str, Tensor]) -> str | None:
    """How a quantizer stored the weights, or None if they are not quantized."""
    if any(_BITSANDBYTES in name for name in tensors):
        return "bitsandbytes-4bit"
    if any(name.endswith((".qweight", ".weight_packed")) for name in tensors):
        return "int32-words"
    narrow = {
        name: tensor
        for name, tensor in tensors.items()
        if name.endswith("weight") and tensor.dtype in ("int8", "uint8") and len(tensor.shape) == 2
    }
    if not narrow:
        return None
    if all(tensor.shape[1] == 1 for tensor in narrow.values()):
        return "bitsandbytes-4bit"
    # A layer that reads the hidden state is as wide as a norm, unless a byte holds two values.
    hidden = {t.shape[0] for n, t in tensors.items() if "norm" in n and len(t.shape) == 1}
    widths = {t.shape[1] for n, t in narrow.items() if READS_HIDDEN.search(n)}
    if hidden and widths:
        return "int4" if max(hidden) == 2 * max(widths) else "int8"
    return "int8-or-int4"


def difference(first: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> str | None:
    """How a shard departs from another that should be its twin."""
    if names := sorted(first.keys() ^ other.keys()):
        return f"only one of them holds {some(names)}"
    changed = [f"{n} ({other[n]} against {t})" for n, t in first.items() if other[n] != t]
    if changed:
        return f"they differ in {some(changed)}"
    return None
