"""The reference's tracer: it writes weights, gradients and updates, and changes nothing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.records import Record
from shardcase.tracing.selections import Piece, Selection, intervals, label
from shardcase.tracing.tracer import Tracer, Update, unplaced
from shardcase.tracing.weights import Weight


class Recorder(Tracer):
    def __init__(self, options: Record) -> None:
        super().__init__(options)
        self._numbers: dict[Piece[Weight], str] = {}
        self._latest: dict[tuple[Weight, str], tensors.Stored] = {}
        self._last_seen: dict[Weight, tensors.Stored] = {}
        self._pulls: dict[Weight, dict[str, list[float]]] = {}
        self._pending: dict[Weight, list[tuple[Selection, tensors.Stored]]] = {}
        self._misplaced: set[str] = set()

    def _store(self, weight: Weight, where: Selection, values: Tensor) -> tensors.Stored:
        """What one step leaves is mostly what the next one finds, and is written once."""
        key = weight, label(where)
        latest = self._latest.get(key, weight.stored)
        if latest[1:] != (str(values.dtype).removeprefix("torch."), len(values)) or not torch.equal(
            self.file.read(latest), values
        ):
            latest = self.file.append(values)
        self._latest[key] = latest
        return latest

    def on_weight(self, weight: Weight, tensor: Tensor) -> None:
        values = tensors.flat(tensor)
        stored = self._last_seen[weight] = self._store(weight, weight.share, values)
        self.record.setdefault("weights", {})[weight.name] = stored
        for where, after in self._pending.pop(weight, []):
            if not tensors.same(values[where], self.file.read(after)):
                self._misplaced.add(weight.name)

    def on_gradients(self, updates: Sequence[Update]) -> None:
        for update in updates:
            values, gradient = tensors.flat(update.tensor), update.gradient()
            self.record["unplaced"] = self.record.get("unplaced", 0) + unplaced(
                gradient, update.pieces
            )
            for piece in update.pieces:
                number = self._numbers.setdefault(piece, str(len(self._numbers)))
                ours = gradient[piece.local]
                self.record.setdefault("pieces", {})[number] = {
                    "before": self._store(piece.source, piece.where, values[piece.local]),
                    "gradient": self.file.append(ours),
                    "square": tensors.square(ours),
                    "settings": update.settings,
                }
                pulls = self._pulls.setdefault(piece.source, {})
                if self.world_size > 1 and not any(pulls.get(label(piece.where), ())):
                    pulls[label(piece.where)] = tensors.sketch(ours)

    def on_updated(self, updates: Sequence[Update]) -> None:
        for update in updates:
            values = tensors.flat(update.tensor)
            for piece in update.pieces:
                after = self._store(piece.source, piece.where, values[piece.local])
                self.record["pieces"][self._numbers[piece]]["after"] = after
                if piece.source in self.weights.inferred and not piece.source.distributed:
                    self._pending.setdefault(piece.source, []).append((piece.where, after))

    def describe(self) -> Record:
        pieces = {
            number: {
                "name": piece.source.name,
                "where": self._selection(piece.where),
                "label": label(piece.where),
                "intervals": intervals(piece.where),
            }
            for piece, number in self._numbers.items()
        }
        weights = {weight.name: self._describe(weight) for weight in self.weights.all}
        buffers = any(
            True for module in self.modules.names.modules.values() for _ in module.buffers(False)
        )
        return {
            "weights": weights,
            "pieces": pieces,
            "misplaced": sorted(self._misplaced),
            "buffers": buffers,
        }

    def _describe(self, weight: Weight) -> Record:
        drift = []
        if self.world_size > 1:
            last = self.file.read(self._last_seen.get(weight, weight.stored))
            drift = tensors.sketch(last.float() - weight.values().float())
        return {
            "names": weight.names,
            "shape": weight.shape,
            "share": self._selection(weight.share),
            "first": weight.stored,
            "distributed": weight.distributed,
            "trainable": weight.trainable,
            "constant": weight.constant,
            "checksum": weight.checksum,
            "used": weight.used,
            "reached": weight.reached,
            "drift": drift,
            "pull": self._pulls.get(weight, {}),
        }

    def _selection(self, selection: Selection) -> Any:
        if isinstance(selection, slice):
            return [selection.start, selection.stop]
        return self.file.append(selection)
