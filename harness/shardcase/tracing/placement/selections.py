"""Which elements of one flattened tensor are which of another."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.trace import Elements, Intervals

Selection = slice | Tensor
"""A range where that will do, since an index is as large as the shard."""


class Source(Protocol):
    """Something that shards are cut from."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> Sequence[int]: ...

    @property
    def size(self) -> int: ...

    def read(self, where: Selection, /) -> Tensor: ...


S = TypeVar("S", bound=Source)


@dataclass(frozen=True, eq=False)
class Piece(Generic[S]):
    """The elements `local` of some tensor are the elements `where` of `source`."""

    local: Selection
    source: S
    where: Selection

    @property
    def size(self) -> int:
        return count(self.local)


def whole(size: int) -> slice:
    return slice(0, size)


def count(selection: Selection) -> int:
    if isinstance(selection, slice):
        return int(selection.stop - selection.start)
    return len(selection)


def indices(selection: Selection) -> Tensor:
    if isinstance(selection, slice):
        return torch.arange(selection.start, selection.stop, dtype=torch.int32, device="cpu")
    return selection


def compact(index: Tensor) -> Selection:
    if not len(index):
        return whole(0)
    start, stop = int(index[0]), int(index[-1]) + 1
    if stop - start == len(index) and bool((index.diff() == 1).all()):
        return slice(start, stop)
    return index.to(torch.int32)


def take(outer: Selection, inner: Selection) -> Selection:
    """`outer[inner]`."""
    if not isinstance(outer, slice):
        return compact(outer[inner])
    if isinstance(inner, slice):
        return slice(outer.start + inner.start, outer.start + inner.stop)
    if outer.start:
        return inner + outer.start  # type: ignore[no-any-return]
    return inner


def block(shape: Sequence[int], picks: dict[int, Tensor]) -> Selection:
    """The elements at the picked positions of some axes, and at all positions of the others."""
    if set(picks) == {0} and isinstance(rows := compact(picks[0]), slice):
        width = math.prod(shape[1:])
        return slice(rows.start * width, rows.stop * width)
    index = indices(whole(1))
    for axis, size in enumerate(shape):
        positions = picks[axis].to(torch.int32) if axis in picks else indices(whole(size))
        index = (index[:, None] * size + positions).reshape(-1)
    return compact(index)


def share_of(tensor: Any) -> Selection:
    """This rank's elements of a tensor. torch itself cuts the index, so any placement will do."""
    everything = whole(tensor.numel())
    if not tensors.is_distributed(tensor) or tensors.local(tensor).numel() == tensor.numel():
        return everything
    from torch.distributed.tensor import distribute_tensor

    index = indices(everything).view(tensor.shape)
    cut = distribute_tensor(index, tensor.device_mesh, tensor.placements, src_data_rank=None)
    return compact(tensors.flat(cut))


def compose(outer: Piece[Any], inners: Iterable[Piece[S]]) -> list[Piece[S]]:
    """Follow `outer` into its source, and on through the pieces that the source consists of."""
    pieces = []
    for inner in inners:
        if isinstance(inner.local, slice) and inner.size == outer.source.size:
            pieces.append(Piece(outer.local, inner.source, take(inner.where, outer.where)))
            continue
        table = torch.full((outer.source.size,), -1, dtype=torch.int32, device="cpu")
        table[inner.local] = indices(inner.where)
        found = table[outer.where]
        if len(kept := (found >= 0).nonzero()[:, 0]):
            pieces.append(
                Piece(take(outer.local, compact(kept)), inner.source, compact(found[kept]))
            )
    return pieces


def holds(values: Tensor, pieces: Sequence[Piece[Any]]) -> bool:
    """Whether `values` has its sources' values in those places. Most wrong ideas fail at once."""
    for piece in pieces:
        first = int(piece.where.start if isinstance(piece.where, slice) else piece.where[0])
        ours = values[take(piece.local, whole(1))]
        if not tensors.same(ours, piece.source.read(slice(first, first + 1))):
            return False
    return all(tensors.same(values[p.local], p.source.read(p.where)) for p in pieces)


def intervals(selection: Selection) -> Intervals:
    if isinstance(selection, slice):
        return [[selection.start, selection.stop]]
    ordered = selection if bool((selection.diff() > 0).all()) else selection.sort().values
    breaks = (ordered.diff() > 1).nonzero()[:, 0]
    starts = torch.cat([ordered[:1], ordered[breaks + 1]])
    return torch.stack([starts, torch.cat([ordered[breaks], ordered[-1:]]) + 1], 1).tolist()


def label(selection: Selection) -> str:
    """Equal for equal selections, on any rank."""
    if isinstance(selection, slice):
        return f"{selection.start}:{selection.stop}"
    return f"{len(selection)}#{tensors.checksum(selection.contiguous())}"


def to_elements(selection: Selection, file: tensors.TensorFile) -> Elements:
    if isinstance(selection, slice):
        return Elements(selection.start, selection.stop)
    return Elements(index=file.append(selection))


def from_elements(elements: Elements, file: tensors.TensorFile) -> Selection:
    if elements.index is None:
        return slice(elements.start, elements.stop)
    return file.read(elements.index).clone()


def assign(tensor: Tensor, where: Selection, values: Tensor) -> None:
    """Write into a tensor's own memory, whatever its device and strides."""
    target = tensors.local(tensor)
    values = values.to(target.device, target.dtype)
    if target.is_contiguous():
        target.view(-1)[where] = values
    else:
        row = target.flatten().clone()
        row[where] = values
        target.copy_(row.view(target.shape))
