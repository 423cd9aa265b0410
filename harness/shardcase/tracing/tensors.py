"""Reading a rank's share of any tensor, measuring it, and streaming it through a file."""

import ctypes
import math
import mmap
import sys
import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shardcase.tracing.trace import FLOAT16, OVERFLOW, Difference, Sketch, Stored

_CHUNK = 1 << 15
"""Small enough that its copies in double precision stay in the cache."""
_BUCKETS = 17
_MAPPED_BYTES = 1 << 18
"""From this size on, mapping a tensor costs less than copying it."""

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def is_distributed(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(tensor, getattr(module, "DTensor", ()))


def local(tensor: Tensor) -> Tensor:
    """The memory that this rank holds, outside autograd."""
    inner: Any = tensor
    if is_distributed(tensor):
        inner = inner._local_tensor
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
    except (RuntimeError, ValueError):  # sparse, vmapped and lazy tensors have no storage
        return False


def flat(tensor: Tensor) -> Tensor:
    """The local elements in one row on the CPU. It may be the tensor's own memory."""
    inner = local(tensor)
    if inner.is_sparse:
        inner = inner.to_dense()
    return inner.reshape(-1).cpu().contiguous()


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def spacing(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return torch.finfo(dtype).eps
    return 0.0


def working_spacing(output: Tensor, operation: str) -> float:
    """TF32 keeps float32's type, and multiplies with float16's precision.

    `operation` is "conv" or "rnn" for cuDNN, which uses TF32 by default, and otherwise "matmul".
    """
    if output.is_cuda and output.dtype == torch.float32 and _uses_tf32(operation):
        return FLOAT16
    return spacing(output.dtype)


def _uses_tf32(operation: str) -> bool:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if not hasattr(torch.backends, "fp32_precision"):  # before torch 2.9
        return bool(matmul.allow_tf32 or (operation != "matmul" and cudnn.allow_tf32))
    backends = [matmul]
    if operation != "matmul":
        backends.append(getattr(cudnn, operation))
    return any(backend.fp32_precision == "tf32" for backend in backends)


def coarser(one: torch.dtype, other: torch.dtype) -> torch.dtype:
    return max(one, other, key=spacing)


def same(one: Tensor, other: Tensor) -> bool:
    """Whether the values are equal, at the lower of the two precisions."""
    dtype = coarser(one.dtype, other.dtype)
    one, other = one.to(dtype), other.to(dtype)
    return identical(one, other) or torch.equal(one, other)


def identical(one: Tensor, other: Tensor) -> bool:
    """Whether two tensors on the CPU have the same bytes, which is quick to see either way."""
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    one, other = one.contiguous(), other.contiguous()
    return not _memcmp(one.data_ptr(), other.data_ptr(), one.numel() * one.element_size())


def is_constant(values: Tensor) -> bool:
    return bool((values[:16] == values[0]).all() and (values == values[0]).all())


def is_zero(values: Tensor) -> bool:
    return not (values[:64].any() or values.any())


def square(values: Tensor) -> float:
    return difference(values, values).rr


def difference(ours: Tensor, theirs: Tensor, base: Tensor | None = None) -> Difference:
    """The sums for `d = ours - theirs` and `r = theirs - base`.

    Single precision is twice as fast, and enough to show that two tensors agree. Taking a factor
    out of a large difference needs double precision, as do very small and very large values.
    """
    if torch.float64 not in (ours.dtype, theirs.dtype) and theirs.is_floating_point():
        dd, dr, rr = _sums(ours, theirs, base, torch.float32, 4 * _CHUNK)
        if 1e-20 < rr < 1e30 and dd <= 1e-8 * rr:
            return Difference(dd, dr, rr)
    dd, dr, rr = _sums(ours, theirs, base, torch.float64, _CHUNK)
    if not math.isfinite(dr):
        dr = 0.0
    return Difference(_finite(dd), dr, _finite(rr))


def _sums(
    ours: Tensor, theirs: Tensor, base: Tensor | None, dtype: torch.dtype, chunk: int
) -> tuple[float, float, float]:
    dd = dr = rr = 0.0
    for start in range(0, len(ours), chunk):
        span = slice(start, start + chunk)
        r = theirs[span].to(dtype)
        d = ours[span].to(dtype) - r
        if base is not None:
            r = r - base[span].to(dtype)
        dd, dr, rr = dd + float(d.dot(d)), dr + float(d.dot(r)), rr + float(r.dot(r))
    return dd, dr, rr


def _finite(value: float) -> float:
    if math.isfinite(value):
        return min(value, OVERFLOW)
    return OVERFLOW


def sketch(values: Tensor) -> Sketch:
    total = torch.zeros(_BUCKETS, dtype=torch.float64, device="cpu")
    for part in values.split(_BUCKETS << 11):
        padded = torch.nn.functional.pad(part.double(), (0, -len(part) % _BUCKETS))
        total += padded.view(-1, _BUCKETS).sum(0)
    return total.nan_to_num(OVERFLOW, OVERFLOW, -OVERFLOW).tolist()


def _bytes(values: Tensor) -> memoryview:
    """torch has no buffer protocol, and numpy may be absent. `values` must outlive the view."""
    size = values.numel() * values.element_size()
    if not size:
        return memoryview(b"")
    return memoryview((ctypes.c_char * size).from_address(values.data_ptr()))


def checksum(values: Tensor, start: int = 0) -> int:
    return zlib.crc32(_bytes(values), start)


class TensorFile:
    """Tensors end to end. A large one is mapped by itself, so its pages go when it does."""

    def __init__(self, path: Path, mode: str = "rb") -> None:
        self._file = path.open(mode)
        self.size = 0

    def append(self, values: Tensor) -> Stored:
        values = values.contiguous()
        offset = -(-self.size // 16) * 16  # a mapped tensor must be aligned
        self._file.seek(offset)
        self.size = offset + self._file.write(_bytes(values))
        self._file.flush()
        return Stored(offset, dtype_name(values.dtype), values.numel())

    def read(self, stored: Stored, span: slice = slice(None)) -> Tensor:
        start, stop, _ = span.indices(stored.size)
        dtype: torch.dtype = getattr(torch, stored.dtype)
        offset, length = stored.offset + start * dtype.itemsize, (stop - start) * dtype.itemsize
        if length >= _MAPPED_BYTES:
            skipped = offset % mmap.ALLOCATIONGRANULARITY
            pages = mmap.mmap(
                self._file.fileno(),
                skipped + length,
                access=mmap.ACCESS_COPY,
                offset=offset - skipped,
            )
            return torch.frombuffer(pages, dtype=dtype, offset=skipped)
        values = torch.empty(stop - start, dtype=dtype, device="cpu")
        if length:
            self._file.seek(offset)
            self._file.readinto(_bytes(values))  # type: ignore[attr-defined]
        return values
