"""One safetensors file, read without its tensors' data."""

import re
from pathlib import Path
from typing import NamedTuple

from shardcase.diagnosis.checkpoints import metadata
from shardcase.diagnosis.checkpoints.metadata import Damaged, label, table
from shardcase.diagnosis.checkpoints.tensors import Tensor, shape_of

_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}
_SIZED = re.compile(r"(BF|F|I|U)(8|16|32|64)(_\w+)?")


class Header(NamedTuple):
    tensors: dict[str, Tensor]
    notes: dict[str, object]
    """What the writer put under `__metadata__`."""


def is_safetensors(start: bytes) -> bool:
    return start[8:9] == b"{" and not start.startswith(b"PK\x03\x04")


def read_weights(path: Path) -> dict[str, Tensor]:
    return read_header(path).tensors


def read_header(path: Path) -> Header:
    """The header, if the tensors that it lists fill the rest of the file exactly."""
    start = metadata.head(path, 64)
    size, length = path.stat().st_size, int.from_bytes(start[:8], "little")
    if size > 8 and not is_safetensors(start):
        raise Damaged("is not a safetensors file")
    if size > 8 and length > metadata.MAX_BYTES:
        raise metadata.too_large(path)
    if size < 8 + length:
        raise Damaged(f"is truncated inside its header ({size:,} bytes)")
    header = metadata.parse_json(metadata.head(path, 8 + length)[8:], path)
    notes = table(header.pop("__metadata__", None))
    tensors, spans = {}, []
    for name, entry in header.items():
        shape, dtype = shape_of(table(entry).get("shape")), label(table(entry).get("dtype"))
        offsets = shape_of(table(entry).get("data_offsets"))
        if shape is None or not dtype or not offsets or len(offsets) != 2:
            raise Damaged(f"has a malformed entry for {name[:200]}")
        tensors[name] = tensor = Tensor(dtype.lower(), shape)
        if sized := _SIZED.fullmatch(dtype):
            tensors[name] = Tensor(f"{_KINDS[sized[1]]}{sized[2]}{sized[3] or ''}".lower(), shape)
            if offsets[1] - offsets[0] != tensor.elements * int(sized[2]) // 8:
                raise Damaged(f"gives {name[:200]} more or fewer bytes than its shape needs")
        spans.append(offsets)
    end = 0
    for begin, stop in sorted(spans):
        if begin != end:
            raise Damaged("has tensors whose data overlap or leave a gap")
        end = stop
    metadata.require_size(path, 8 + length + end)
    return Header(tensors, notes)
