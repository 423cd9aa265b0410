"""A rank's weights, as its forward pass uses them, and where its optimizer's tensors lie."""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.placement import partitions
from shardcase.tracing.placement.partitions import Order
from shardcase.tracing.placement.selections import (
    Piece,
    Selection,
    compose,
    count,
    holds,
    label,
    share_of,
    whole,
)
from shardcase.tracing.trace import Stored


@dataclass(eq=False)
class Weight:
    """A parameter when it was first seen. A DTensor keeps its global shape, and has a `share`."""

    names: list[str]
    shape: list[int]
    local_shape: list[int]
    share: Selection
    distributed: bool
    trainable: bool
    constant: bool
    checksum: int
    buffer: tuple[int, int]
    """Which storage it was a view of, and at what offset."""
    stored: Stored
    file: tensors.TensorFile = field(repr=False)
    used: bool = False
    """Whether it has had a gradient or, if it is frozen, whether its module was called."""
    reached: int = 0
    """Its place in the order in which the backward pass first reached the weights."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> Tensor:
        return self.file.read(self.stored)

    def read(self, where: Selection) -> Tensor:
        if count(self.share) < self.size:
            ours = self.values()
            values = ours.new_full((self.size,), math.nan)
            values[self.share] = ours
            return values[where]
        if isinstance(where, slice):
            return self.file.read(self.stored, where)
        return self.values()[where]


class Weights:
    def __init__(self, file: tensors.TensorFile, rank: int, world_size: int) -> None:
        self.by_name: dict[str, Weight] = {}
        """A tied weight is here under each of its names."""
        self.all: list[Weight] = []
        self.groups: list[list[weakref.ref[Tensor]]] = []
        """The parameter groups that optimizers were given, before a library replaced them."""
        self.inferred: set[Weight] = set()
        """Those that only their order tells from others with the same values."""
        self.store: Callable[[str, Tensor], tuple[Stored, tensors.TensorFile]]
        self.store = lambda name, values: (file.append(values), file)
        """Puts a weight's first values on disk. A run may find them there already."""
        self._place = rank, world_size
        self._objects: dict[int, tuple[weakref.ref[Tensor], Weight]] = {}
        self._claimed: set[tuple[Weight, str]] = set()
        self._next = 0
        self._cuts_each = False
        """Whether a partition was seen to hold a share of each of its weights, as in ZeRO-3."""
        self._storages: list[torch.UntypedStorage] = []

    def add(self, name: str, tensor: Tensor) -> Weight:
        if weight := self._known(tensor):
            weight.names.append(name)
        else:
            values, own = tensors.flat(tensor), tensors.local(tensor)
            storage = own.untyped_storage()
            self._storages.append(storage)  # or a later one could take its address
            weight = Weight(
                [name],
                list(tensor.shape),
                list(own.shape),
                share_of(tensor),
                tensors.is_distributed(tensor),
                tensor.requires_grad,
                tensors.is_constant(values),
                tensors.checksum(values),
                (storage._cdata, int(own.storage_offset())),
                *self.store(name, values),
            )
            self.all.append(weight)
            self._objects[id(tensor)] = weakref.ref(tensor), weight
        self.by_name[name] = weight
        return weight

    def forget(self, kept: int = 0) -> None:
        """All but the first so many."""
        self.all = self.all[:kept]
        self.by_name = {name: w for name, w in self.by_name.items() if w in self.all}
        self._objects = {key: pair for key, pair in self._objects.items() if pair[1] in self.all}

    def end_step(self) -> None:
        self._storages.clear()

    def _known(self, tensor: Tensor | None) -> Weight | None:
        reference, weight = self._objects.get(id(tensor), (None, None))
        if reference and tensor is not None and reference() is tensor:
            return weight
        return None

    def locate(self, tensor: Tensor, current: Sequence[tuple[str, Tensor]]) -> list[Piece[Weight]]:
        """Where an optimizer's tensor lies. `current` is what the modules hold at this moment."""
        size = tensors.local(tensor).numel()
        name = next((n for n, held in current if held is tensor and n in self.by_name), None)
        weight = self._known(tensor) or self.by_name.get(name or "")
        if weight and weight.size == tensor.numel():
            return [Piece(whole(size), weight, share_of(tensor))]
        pieces = self._as_view(tensor, current) or self._as_copy(tensor, current, weight)
        self._claimed.update((piece.source, label(piece.where)) for piece in pieces)
        return pieces

    def _as_view(
        self, tensor: Tensor, current: Iterable[tuple[str, Tensor]]
    ) -> list[Piece[Weight]]:
        """Its memory is that of the weights themselves."""
        own, pieces = tensors.local(tensor), []
        for name, held in current:
            weight = self.by_name.get(name)
            if (
                not weight
                or weight.name != name
                or weight.distributed
                or not tensors.readable(held)
            ):
                continue
            if held.numel() == weight.size and held.is_contiguous() and held.dtype == own.dtype:
                offset = (held.data_ptr() - own.data_ptr()) // own.element_size()
                low, high = max(0, offset), min(own.numel(), offset + weight.size)
                if low < high:
                    pieces.append(
                        Piece(slice(low, high), weight, slice(low - offset, high - offset))
                    )
        return pieces if own.is_contiguous() else []

    def _as_copy(
        self, tensor: Tensor, current: Sequence[tuple[str, Tensor]], owner: Weight | None
    ) -> list[Piece[Weight]]:
        """A master copy or a partition, which is found by its values.

        The usual ways to lay weights end to end are tried first, since only their order can place
        a norm's weights. A place that another of the optimizer's tensors has taken is passed over.
        """
        values, own = tensors.flat(tensor), tensors.local(tensor)
        named = (self.by_name[name] for name, _ in current if name in self.by_name)
        trainable = [weight for weight in dict.fromkeys([*named, *self.all]) if weight.trainable]
        orders = self._orders(trainable, current)
        found: Iterator[list[Piece[Weight]]] = iter(())
        if own.untyped_storage().nbytes() > own.numel() * own.element_size():
            found = self._within_buffer(own, orders)
        if tensors.is_distributed(tensor):
            share = share_of(tensor)
            same_size = (
                [Piece(whole(len(values)), w, share)] for w in trainable if w.size == tensor.numel()
            )
            found = (pieces for pieces in same_size if holds(values, pieces))
        else:
            alone = [[(weight, 0)] for weight in ([owner] if owner else trainable)]
            copies = partitions.readings(values, [*orders, *alone], *self._place)
            if self._cuts_each or any(hasattr(held, "ds_tensor") for _, held in current):
                copies = itertools.chain(partitions.of_each(values, orders, *self._place), copies)
            found = itertools.chain(found, copies, self._row_shards(values, own.shape, trainable))
        fitting = (p for p in found if not owner or [piece.source for piece in p] == [owner])
        free = (
            p for p in fitting if not any((q.source, label(q.where)) in self._claimed for q in p)
        )
        sources = [owner] if owner else trainable
        pieces = (
            next(free, None)
            or partitions.shares_of_some(values, sources, *self._place)
            or partitions.search(values, sources)
        )
        if not owner and len(pieces) == 1:
            # Optimizers list their tensors in the model's order, so take the next that fits.
            alike = [pieces]
            if pieces[0].source.constant:
                alike += [option for option in free if len(option) == 1]
            place = {
                weight: (n - self._next) % len(trainable) for n, weight in enumerate(trainable)
            }
            pieces = min(alike, key=lambda option: place.get(option[0].source, 0))
            self._next += place.get(pieces[0].source, 0) + 1
        if not owner and all(piece.source.constant for piece in pieces):
            self.inferred.update(piece.source for piece in pieces)
        self._cuts_each |= sum(count(piece.where) < piece.source.size for piece in pieces) > 2
        return pieces

    def _within_buffer(
        self, view: Tensor, orders: Sequence[Order[Weight]]
    ) -> Iterator[list[Piece[Weight]]]:
        """A view of a partition lies where the partition does."""
        buffer = _Buffer(view.new_empty(0).set_(view.untyped_storage()).cpu())
        start = int(view.storage_offset())
        piece = Piece(whole(view.numel()), buffer, slice(start, start + view.numel()))
        for pieces in partitions.readings(buffer.values, orders, *self._place):
            yield compose(piece, (p for p in pieces if _meets(p.local, piece.where)))

    def _row_shards(
        self, values: Tensor, shape: Sequence[int], weights: Sequence[Weight]
    ) -> Iterator[list[Piece[Weight]]]:
        """Rows that do not divide evenly, as `chunk` and `tensor_split` deal them."""
        for weight in weights:
            if weight.shape[1:] == list(shape[1:]) and len(values) < weight.size:
                rows, width = torch.arange(weight.shape[0], device="cpu"), math.prod(shape[1:])
                rank, world_size = self._place
                for cut in (rows.chunk(world_size), rows.tensor_split(world_size)):
                    if rank < len(cut) and len(cut[rank]) * width == len(values):
                        start = int(cut[rank][0]) * width
                        pieces = [
                            Piece(whole(len(values)), weight, slice(start, start + len(values)))
                        ]
                        if holds(values, pieces):
                            yield pieces

    def _orders(
        self, declared: Sequence[Weight], current: Sequence[tuple[str, Tensor]]
    ) -> list[Order[Weight]]:
        """The lists of weights that a library or a script is likely to have laid end to end."""
        buffers: dict[int, list[tuple[Weight, int]]] = {}
        for weight in self.all:
            buffers.setdefault(weight.buffer[0], []).append((weight, weight.buffer[1]))
        shared = [sorted(b, key=lambda pair: pair[1]) for b in buffers.values() if len(b) > 1]
        named = {id(held): self.by_name[name] for name, held in current if name in self.by_name}
        given = [[named.get(id(r())) or self._known(r()) for r in group] for group in self.groups]
        lists = [[weight for weight in group if weight and weight.trainable] for group in given]
        return [
            *shared,
            *map(partitions.packed, filter(None, [*lists, *partitions.usual_lists(declared)])),
        ]


@dataclass(eq=False)
class _Buffer:
    values: Tensor
    name = ""
    shape = ()

    @property
    def size(self) -> int:
        return len(self.values)

    def read(self, where: Selection) -> Tensor:
        return self.values[where]


def _meets(one: Selection, other: Selection) -> bool:
    assert isinstance(one, slice)
    assert isinstance(other, slice)
    return bool(one.start < other.stop and other.start < one.stop)
