"""The reference's trace as whole parameters, put together from whichever ranks held them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from shardcase.tracing import records, tensors
from shardcase.tracing.records import Parameter, Record
from shardcase.tracing.selections import Selection, count, whole

_Part = tuple[int, Any, tensors.Stored]
"""A rank, the selection that it holds as that was written, and its values."""


class Recording:
    def __init__(self, folder: str) -> None:
        self._ranks = records.read_ranks(folder)
        self._files = [tensors.TensorFile(rank.folder / "weights") for rank in self._ranks]
        self.parameters = records.parameters_of(self._ranks)
        self.steps: int = min(rank.layout["steps"] for rank in self._ranks)
        self._step = functools.lru_cache(2 * len(self._ranks))(self._read_step)
        self._pieces: dict[tuple[int, str], list[tuple[str, Record]]] = {}
        for rank in self._ranks:
            for number, piece in rank.layout["pieces"].items():
                self._pieces.setdefault((rank.rank, piece["name"]), []).append((number, piece))

    def _read_step(self, rank: int, step: int) -> Record:
        return self._ranks[rank].step(step)

    def entries(self, step: int) -> list["Entry"]:
        return [Entry(self, number, p, step) for number, p in enumerate(self.parameters)]

    def weight_parts(self, parameter: Parameter, step: int, *, or_first: bool) -> list[_Part]:
        parts: dict[object, _Part] = {}
        for rank, name in parameter.holders.items():
            about = self._ranks[rank].layout["weights"][name]
            stored = self._step(rank, step).get("weights", {}).get(name)
            if stored or or_first:
                key = str(about["share"]) if len(about["share"]) == 2 else rank
                parts.setdefault(key, (rank, about["share"], stored or about["first"]))
        return list(parts.values())

    def update_parts(self, parameter: Parameter, step: int) -> list[tuple[int, Any, Record]]:
        parts: dict[str, tuple[int, Any, Record]] = {}
        for rank, name in parameter.holders.items():
            stepped = self._step(rank, step).get("pieces", {})
            for number, piece in self._pieces.get((rank, name), []):
                if number in stepped:
                    parts.setdefault(piece["label"], (rank, piece["where"], stepped[number]))
        return list(parts.values())

    def assemble(self, parts: Sequence[_Part], size: int, where: Selection) -> Tensor:
        if isinstance(where, slice):
            for rank, held, stored in parts:
                if len(held) == 2 and held[0] <= where.start and where.stop <= held[1]:
                    span = slice(where.start - held[0], where.stop - held[0])
                    return self._files[rank].read(stored, span)
        elif len(parts) == 1 and parts[0][1] == [0, size]:
            return self._files[parts[0][0]].read(parts[0][2])[where]
        values = torch.zeros(size, dtype=getattr(torch, parts[0][2][1]), device="cpu")
        for rank, held, stored in parts:
            file = self._files[rank]
            values[slice(*held) if len(held) == 2 else file.read(held)] = file.read(stored)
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

    @functools.cached_property
    def _parts(self) -> list[_Part]:
        """A weight that a step does not use, as a GAN's generator, is as it was last seen."""
        for step in range(self.step, max(0, self.step - 16), -1):
            if parts := self.recording.weight_parts(self.parameter, step, or_first=False):
                return parts
        return self.recording.weight_parts(self.parameter, 0, or_first=True)

    def read(self, where: Selection | None = None) -> Tensor:
        return self.recording.assemble(
            self._parts, self.size, whole(self.size) if where is None else where
        )

    def seen_at(self, step: int, where: Selection) -> Tensor | None:
        parts = self.recording.weight_parts(self.parameter, step, or_first=False)
        return self.recording.assemble(parts, self.size, where) if parts else None

    def stepped_at(self, step: int, what: str, where: Selection) -> Tensor | None:
        """`before`, `gradient` or `after`. None if the reference did not update it in that step."""
        found = self.recording.update_parts(self.parameter, step)
        parts = [(rank, held, record[what]) for rank, held, record in found]
        return self.recording.assemble(parts, self.size, where) if parts and count(where) else None

    def settings_at(self, step: int) -> Record:
        found = self.recording.update_parts(self.parameter, step)
        return found[0][2]["settings"] if found else {}
