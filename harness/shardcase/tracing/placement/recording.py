"""The reference's trace as whole parameters, put together from whichever ranks held them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from shardcase.tracing import storage, tensors
from shardcase.tracing.parameters import Parameter, parameters_of
from shardcase.tracing.placement.selections import Selection, count, from_elements, whole
from shardcase.tracing.trace import Elements, RecordedUpdate, Settings, Stored


@dataclass(frozen=True)
class Part:
    """The elements of one tensor that one rank wrote."""

    rank: int
    where: Elements
    stored: Stored

    @property
    def place(self) -> object:
        """Equal for two ranks' copies of one range. An index is not read, and counts as its own."""
        if self.where.index is None:
            return self.where
        return self.rank, self.where


class Recording:
    def __init__(self, folder: str) -> None:
        self.ranks = storage.read_ranks(folder)
        self.parameters = parameters_of(self.ranks.values())
        self.steps = min(rank.layout.steps for rank in self.ranks.values())
        self.stopped = any(rank.layout.stopped for rank in self.ranks.values())
        self._files = {
            rank: tensors.TensorFile(trace.folder / storage.WEIGHTS)
            for rank, trace in self.ranks.items()
        }
        self._updates = functools.lru_cache(2 * len(self.ranks))(self._updates_by_weight)

    def _updates_by_weight(self, rank: int, step: int) -> dict[str, list[RecordedUpdate]]:
        pieces = self.ranks[rank].layout.recorded_pieces
        found: dict[str, list[RecordedUpdate]] = {}
        for update in self.ranks[rank].step(step).recorded:
            found.setdefault(pieces[update.piece].weight, []).append(update)
        return found

    def stored_copy(
        self, name: str, step: int, values: Tensor
    ) -> tuple[Stored, tensors.TensorFile] | None:
        """Where the reference has written these very values, under that name and in that step."""
        for rank, trace in self.ranks.items():
            stored, file = trace.step(step).weights.get(name), self._files[rank]
            if (
                stored
                and stored.size == len(values)
                and tensors.identical(file.read(stored), values)
            ):
                return stored, file
        return None

    def entries(self, step: int) -> list["Entry"]:
        return [Entry(self, number, p, step) for number, p in enumerate(self.parameters)]

    def weight_parts(self, parameter: Parameter, step: int, *, or_first: bool) -> list[Part]:
        """As that step's forward pass used it. If it did not, `or_first` gives the first use."""
        parts: dict[object, Part] = {}
        for rank, name in parameter.holders.items():
            weight = self.ranks[rank].layout.recorded_weights[name]
            stored = self.ranks[rank].step(step).weights.get(name)
            if stored or or_first:
                part = Part(rank, weight.share, stored or weight.first)
                parts.setdefault(part.place, part)
        return list(parts.values())

    def updates(
        self, parameter: Parameter, step: int
    ) -> list[tuple[int, Elements, RecordedUpdate]]:
        """One rank's record of each piece that was stepped."""
        found: dict[str, tuple[int, Elements, RecordedUpdate]] = {}
        for rank, name in parameter.holders.items():
            for update in self._updates(rank, step).get(name, []):
                piece = self.ranks[rank].layout.recorded_pieces[update.piece]
                found.setdefault(piece.label, (rank, piece.where, update))
        return list(found.values())

    def assemble(self, parts: Sequence[Part], size: int, where: Selection) -> Tensor:
        """The elements `where` of the tensor that the parts make up. One part mostly has them."""
        for part in parts:
            held, file = part.where, self._files[part.rank]
            if held.index is not None:
                continue
            if not isinstance(where, slice):
                if held.stop - held.start == size:
                    return file.read(part.stored)[where]
            elif held.start <= where.start and where.stop <= held.stop:
                span = slice(where.start - held.start, where.stop - held.start)
                return file.read(part.stored, span)
        values = torch.zeros(size, dtype=getattr(torch, parts[0].stored.dtype), device="cpu")
        for part in parts:
            file = self._files[part.rank]
            values[from_elements(part.where, file)] = file.read(part.stored).to(values.dtype)
        return values[where]


@dataclass(eq=False)
class Entry:
    """A parameter of the reference, with the values that the forward pass of `step` used."""

    recording: Recording
    number: int
    parameter: Parameter
    step: int

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def shape(self) -> list[int]:
        return self.parameter.shape

    @property
    def size(self) -> int:
        return self.parameter.size

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self._parts[0].stored.dtype)
        return dtype

    @functools.cached_property
    def _parts(self) -> list[Part]:
        """A weight that a step does not use, as a GAN's generator, is as it was last seen."""
        for step in range(self.step, max(0, self.step - 16), -1):
            if parts := self.recording.weight_parts(self.parameter, step, or_first=False):
                return parts
        return self.recording.weight_parts(self.parameter, 0, or_first=True)

    def read(self, where: Selection | None = None) -> Tensor:
        if where is None:
            where = whole(self.size)
        return self.recording.assemble(self._parts, self.size, where)

    def seen_at(self, step: int, where: Selection) -> Tensor | None:
        """None if that step's forward pass did not use it."""
        parts = self.recording.weight_parts(self.parameter, step, or_first=False)
        if not parts:
            return None
        return self.recording.assemble(parts, self.size, where)

    def stepped_at(
        self, step: int, what: Literal["before", "gradient", "after"], where: Selection
    ) -> Tensor | None:
        """As the optimizer had it. None if the reference did not update it in that step."""
        parts = []
        for rank, held, update in self.recording.updates(self.parameter, step):
            stored = {"before": update.before, "gradient": update.gradient, "after": update.after}
            if found := stored[what]:
                parts.append(Part(rank, held, found))
        if not parts or not count(where):
            return None
        return self.recording.assemble(parts, self.size, where)

    def settings_at(self, step: int) -> Settings | None:
        for _, _, update in self.recording.updates(self.parameter, step):
            return update.settings
        return None
