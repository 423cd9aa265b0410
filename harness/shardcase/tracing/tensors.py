"""Reading a rank's share of any tensor, measuring it, and streaming it through a file."""

import ctypes
import math
import sys
import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shardcase.tracing.records import OVERFLOW

Stored = tuple[int, str, int]
"""The offset, dtype and number of elements of a tensor in a file."""

_CHUNK = 1 << 15
"""Small enough that its copies in double precision stay in the cache."""
_BUCKETS = 17


def is_distributed(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(tensor, getattr(module, "DTensor", ()))


def local(tensor: Tensor) -> Tensor:
    """The memory that this rank holds, outside autograd."""
    inner: Any = tensor._local_tensor if is_distributed(tensor) else tensor  # type: ignore[attr-defined]
    if hasattr(inner, "trigger_wait"):
        inner = inner.trigger_wait()
    return inner.data  # type: ignore[no-any-return]


def readable(tensor: Tensor) -> bool:
    """Sharding libraries leave placeholders, and views of memory that they have freed."""
    try:
        inner = local(tensor)
        if type(inner) is not Tensor or inner.is_meta or inner.is_nested or inner.is_quantized:
            return False
        return bool(inner.numel() and inner.untyped_storage().nbytes() and inner.data_ptr())
    except RuntimeError:  # sparse and vmapped tensors have no storage to ask about
        return False


def flat(tensor: Tensor) -> Tensor:
    """The local elements in one row on the CPU. It may be the tensor's own memory."""
    inner = local(tensor)
    return (inner.to_dense() if inner.is_sparse else inner).reshape(-1).cpu().contiguous()


def spacing(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0


def working_spacing(output: Tensor) -> float:
    """TF32 keeps float32's type, and multiplies with float16's precision."""
    tf32 = output.is_cuda and getattr(torch.backends.cuda.matmul, "fp32_precision", "") == "tf32"
    return max(spacing(output.dtype), spacing(torch.float16) * tf32)


def coarser(one: torch.dtype, other: torch.dtype) -> torch.dtype:
    return one if spacing(one) >= spacing(other) else other


def same(one: Tensor, other: Tensor) -> bool:
    """Whether the values are equal, at the lower of the two precisions."""
    dtype = coarser(one.dtype, other.dtype)
    return torch.equal(one.to(dtype), other.to(dtype))


def is_constant(values: Tensor) -> bool:
    return bool((values[:16] == values[0]).all() and (values == values[0]).all())


def square(values: Tensor) -> float:
    return _finite(sum(float(p.dot(p)) for p in map(Tensor.double, values.split(_CHUNK))))


def difference(ours: Tensor, theirs: Tensor, base: Tensor | None = None) -> list[float]:
    """`[d·d, d·r, r·r]` for `d = ours - theirs` and `r = theirs - base`.

    These add up over shards, and give the error both before and after taking out any factor.
    """
    sums = [0.0, 0.0, 0.0]
    for start in range(0, len(ours), _CHUNK):
        span = slice(start, start + _CHUNK)
        r = theirs[span].double()
        d = ours[span].double() - r
        r = r if base is None else r - base[span].double()
        for index, product in enumerate((d.dot(d), d.dot(r), r.dot(r))):
            sums[index] += float(product)
    return [_finite(sums[0]), sums[1] if math.isfinite(sums[1]) else 0.0, _finite(sums[2])]


def _finite(value: float) -> float:
    return value if math.isfinite(value) else OVERFLOW


def sketch(values: Tensor) -> list[float]:
    """A few linear functions of the values, by which ranks' copies are compared and added."""
    total = torch.zeros(_BUCKETS, dtype=torch.float64, device="cpu")
    for part in values.split(_BUCKETS << 11):
        padded = torch.nn.functional.pad(part.double(), (0, -len(part) % _BUCKETS))
        total += padded.view(-1, _BUCKETS).sum(0)
    return total.nan_to_num(OVERFLOW, OVERFLOW, -OVERFLOW).tolist()


def _bytes(values: Tensor) -> memoryview:
    """torch has no buffer protocol, and numpy may be absent. `values` must outlive the view."""
    size = values.numel() * values.element_size()
    return memoryview((ctypes.c_char * size).from_address(values.data_ptr()) if size else b"")


def checksum(values: Tensor, start: int = 0) -> int:
    return zlib.crc32(_bytes(values), start)


class TensorFile:
    """Tensors end to end. They are read by copying, since mapped pages would count as memory."""

    def __init__(self, path: Path, mode: str = "rb") -> None:
        self._file = path.open(mode)
        self.size = 0

    def append(self, values: Tensor) -> Stored:
        values, offset = values.contiguous(), self.size
        self._file.seek(offset)
        self.size += self._file.write(_bytes(values))
        self._file.flush()
        return offset, str(values.dtype).removeprefix("torch."), values.numel()

    def read(self, stored: Stored, span: slice = slice(None)) -> Tensor:
        offset, dtype, size = stored
        start, stop, _ = span.indices(size)
        values = torch.empty(stop - start, dtype=getattr(torch, dtype), device="cpu")
        if len(values):
            self._file.seek(offset + start * values.element_size())
            self._file.readinto(_bytes(values))  # type: ignore[attr-defined]
        return values
