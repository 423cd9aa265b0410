"""The modules' calls in one step of one trace, under the reference's names."""

from collections import Counter

import torch
from torch import Tensor

from shardcase.tracing import storage, tensors
from shardcase.tracing.trace import Activation, Call, Counterpart

Use = tuple[str, int]
"""A module, and which of its calls in one forward pass."""
Input = tuple[str, str]
"""A module, and one of its arguments."""


class Activations:
    """A trace's ranks, and the tensors that their modules read and returned."""

    def __init__(self, folder: str) -> None:
        self.ranks = storage.read_ranks(folder)
        self._files = {
            rank: tensors.TensorFile(trace.folder / storage.CALLS)
            for rank, trace in self.ranks.items()
        }

    def read(self, rank: int, kept: Activation) -> Tensor:
        return self._files[rank].read(kept.stored).view(kept.shape)


def as_rows(values: Tensor) -> Tensor:
    """A mask of -inf is as good as one of -1e9, and must not drown the other values."""
    rows: Tensor = torch.atleast_1d(values).double().nan_to_num(1e4, 1e4, 0)
    return rows.masked_fill_(rows < -1e4, 0).reshape(-1, rows.shape[-1])


class StepCalls:
    def __init__(self, trace: Activations, step: int) -> None:
        self.trace = trace
        self.calls: dict[Use, dict[int, list[Call]]] = {}
        self.columns: dict[tuple[Use, int], list[list[int]]] = {}
        self.data: dict[Input, dict[int, list[Activation]]] = {}
        self.cut_short = False
        for rank in trace.ranks.values():
            record, layout = rank.step(step), rank.layout
            self.cut_short |= record.cut_short
            earlier: Counter[str] = Counter()
            for call in record.calls:
                counterpart = layout.counterparts.get(call.name)
                if not layout.weights:  # it was only recorded, so its names are its own
                    counterpart = Counterpart(call.name)
                if counterpart:
                    use = counterpart.name, earlier[counterpart.name]
                    self.calls.setdefault(use, {}).setdefault(rank.rank, []).append(call)
                    self.columns[use, rank.rank] = counterpart.columns
                    earlier[counterpart.name] += 1
                    self._add_data(rank.rank, counterpart.name, call)
                elif call.outermost:
                    self._add_data(rank.rank, call.name, call)
                if call.outermost:
                    earlier.clear()

    def _add_data(self, rank: int, name: str, call: Call) -> None:
        for argument, kept in call.inputs.items():
            if kept.is_data:
                self.data.setdefault((name, argument), {}).setdefault(rank, []).append(kept)

    def outputs(self, use: Use) -> dict[int, Tensor]:
        calls = self.calls.get(use, {})
        return self._rows({rank: [call.output for call in own] for rank, own in calls.items()})

    def inputs(self, use: Use) -> dict[int, Tensor]:
        first = {
            rank: [next(iter(call.inputs.values()), None) for call in own]
            for rank, own in self.calls.get(use, {}).items()
        }
        return self._rows(first)

    def _rows(self, kept: dict[int, list[Activation | None]]) -> dict[int, Tensor]:
        """Each rank's rows from all its micro-batches, if they have one width."""
        found = {}
        for rank, own in kept.items():
            parts = [as_rows(self.trace.read(rank, one)) for one in own if one]
            if parts and all(part.shape[1] == parts[0].shape[1] for part in parts):
                found[rank] = torch.cat(parts)
        return found

    def samples(self, key: Input, rank: int | None = None) -> set[int]:
        """A checksum of each row of the batch, or of one rank's part of it."""
        held = [(r, own) for r, own in self.data[key].items() if rank in (None, r)]
        batches = (self.trace.read(r, kept) for r, own in held for kept in own)
        return {tensors.checksum(row) for batch in batches for row in batch}

    def values(self, key: Input) -> dict[int, Tensor]:
        return {
            rank: torch.cat([self.trace.read(rank, kept).reshape(-1) for kept in own])
            for rank, own in self.data.get(key, {}).items()
        }
