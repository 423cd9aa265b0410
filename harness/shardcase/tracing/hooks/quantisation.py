"""The format of a model's matrices, and rounding a reference's matrices as that format does.

A quantised model is held to what its format's own rounding does to the reference's outputs.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shardcase.tracing import tensors
from shardcase.tracing.hooks import names
from shardcase.tracing.trace import Formats, Options

_FLOAT8_BITS = {"float8_e4m3fn": 5, "float8_e5m2": 4}
"""The integers that round a matrix about as much as each of these types."""


def formats(modules: Mapping[str, nn.Module]) -> Formats:
    found = Formats()
    for path, module in modules.items():
        held = list(_plain_tensors(module))
        quantised = [(t, bits) for name, t in held if (bits := _bits(name, t))]
        for tensor, bits in quantised:
            found.quantised_bits += bits * tensor.numel()
            found.bits = min(found.bits, bits)
            found.may_be_packed |= bits >= 8 and _may_be_packed(module, tensor)
        if not quantised and (grid := _grid(module)):
            found.quantised_bits += grid[0] * sum(m.numel() for m in _matrices(module))
            found.bits, found.by_row = min(found.bits, grid[0]), found.by_row or grid[1]
        elif quantised:
            scales = [tensor for name, tensor in held if "bias" not in name]
            found.by_row |= any(_is_float(scale) and scale.numel() > 1 for scale in scales)
        elif size := sum(matrix.numel() for matrix in _matrices(module)):
            found.matrices[path] = size
    return found


def _is_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() > 1


def _matrices(module: nn.Module) -> list[Tensor]:
    weights = (weight for _, weight in names.own_weights(module))
    return [w for w in weights if w.ndim > 1 and _is_float(w) and tensors.readable(w)]


def _plain_tensors(module: Any) -> Iterator[tuple[str, Tensor]]:
    """Its own weights and buffers, taken out of torchao's subclasses and torch's packed form."""
    if hasattr(module, "_packed_params") and callable(getattr(module, "weight", None)):
        yield "weight", module.weight().int_repr()
    for name, tensor in [*names.own_weights(module), *module.named_buffers(recurse=False)]:
        pending = [tensor]
        while pending:
            inner = pending.pop()
            if hasattr(inner, "__tensor_flatten__"):
                pending += [getattr(inner, key) for key in inner.__tensor_flatten__()[0]]
            else:
                yield name, inner


def _bits(name: str, tensor: Tensor) -> int:
    """The bits of each stored element of a quantised matrix. 0 for any other tensor."""
    if tensor.ndim < 2 or tensor.is_meta or "mask" in name or "zero" in name:
        return 0
    if bits := _FLOAT8_BITS.get(tensors.dtype_name(tensor.dtype)):
        return bits
    if tensor.dtype == torch.int32 and "weight" in name:
        return 32
    if tensor.dtype not in (torch.int8, torch.uint8):
        return 0
    values = tensors.flat(tensor)
    if 8 <= int(values.max()) - int(values.min()) <= 15:  # four bits, with a byte for each
        return 4
    return 8


def _may_be_packed(module: nn.Module, tensor: Tensor) -> bool:
    """Signed bytes are taken for one element each, unless the layer says that it has more."""
    features = getattr(module, "in_features", 0) * getattr(module, "out_features", 0)
    if features == tensor.numel():
        return False
    return tensor.dtype != torch.int8 or features == 2 * tensor.numel()


def _grid(module: nn.Module) -> tuple[int, bool] | None:
    """For a matrix that was quantised and turned back into floats: its bits, and whether by row.

    Its values are then evenly spaced within each group, between the group's largest and least.
    """
    for matrix in _matrices(module)[:1]:
        values = tensors.flat(matrix).float()
        if len(values[:4096].unique()) < 8:  # zeros or ones fit any grid
            return None
        row = len(values) // len(tensors.local(matrix))
        sizes = [size for size in (row, 128, 64, 32, 16, 8) if row % size == 0 and size >= 8]
        for bits, size in itertools.product((4, 8), [len(values), *sizes]):
            groups = values.view(-1, size)[:64]
            low, high = groups.amin(1, keepdim=True), groups.amax(1, keepdim=True)
            symmetric = groups / torch.maximum(high, -low) * (2 ** (bits - 1) - 1)
            for levels in (symmetric, (groups - low) / (high - low) * (2**bits - 1)):
                if float((levels - levels.round()).nan_to_num().abs().max()) < 1e-3:
                    return bits, size < len(values)
    return None


def round_matrices(modules: Mapping[str, nn.Module], options: Options) -> None:
    """To the nearest of evenly spaced levels, which is the coarsest way in common use."""
    levels = 2 ** (options.quantise_bits - 1) - 1
    for path in modules.keys() & options.quantise:
        for matrix in _matrices(modules[path]):
            values = tensors.local(matrix)
            rows = values.float().flatten(1)
            largest = rows.abs().amax(1, keepdim=True)
            if not options.quantise_by_row:
                largest = largest.amax()
            scale = largest.clamp_min(1e-30) / levels
            values.copy_(((rows / scale).round() * scale).view(values.shape))
