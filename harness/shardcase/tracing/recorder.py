"""What the probes of the reference share. They write values to disk, and change nothing."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.placement.selections import (
    Piece,
    Selection,
    intervals,
    label,
    share_of,
    to_elements,
)
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.scene import Captured, Scene, Update
from shardcase.tracing.trace import (
    Capture,
    Elements,
    RecordedPiece,
    RecordedUpdate,
    RecordedWeight,
    Sketch,
    Stored,
)

_LONG_STEPS, _LONG_SECONDS, _LONG_BYTES = 500, 150, 4 << 30
"""A script that goes past any of these is a long one."""
_SOME_STEPS, _SOME_SECONDS = 20, 30
"""So is one that goes past both of these. A busy machine must not cut a script of a few steps."""


class Recorder:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._limit = scene.options.steps
        self._first_step_at: float | None = None
        self.last_used: dict[Weight, Stored] = {}
        self.pulls: dict[Weight, dict[str, Sketch]] = {}
        self._latest: dict[object, Stored] = {}
        self._elements: dict[str, Elements] = {}
        self._numbers: dict[Piece[Weight], int] = {}
        self._updates: dict[Piece[Weight], RecordedUpdate] = {}

    def has_had_enough(self) -> bool:
        if self._limit is None and self.scene.options.stops_by_itself:
            self._limit = self._limit_of_a_long_script()
        return self._limit is not None and self.scene.step >= self._limit

    def _limit_of_a_long_script(self) -> int | None:
        """Ranks must stop at one step, so the first decides two steps ahead, and leaves a note."""
        scene, now = self.scene, time.monotonic()
        self._first_step_at = self._first_step_at or now
        note = Path(scene.options.folder, "limit")
        seconds = now - self._first_step_at
        is_long = seconds > _LONG_SECONDS or scene.file.size > _LONG_BYTES
        is_long |= scene.step > _SOME_STEPS and seconds > _SOME_SECONDS
        if scene.rank == 0 and (is_long or scene.step + 2 >= _LONG_STEPS):
            note.with_suffix(".new").write_text(str(scene.step + 2))
            note.with_suffix(".new").rename(note)
        if note.exists():
            return int(note.read_text())
        return None

    def prepare(self, updates: Sequence[Update]) -> list[Weight]:
        """The reference's weights need no placing."""
        return []

    def open_records(self, updates: Sequence[Update]) -> None:
        """Add a record for each piece that is about to be stepped, for the probes to fill in."""
        pieces = self.scene.layout.recorded_pieces
        for piece in (piece for update in updates for piece in update.pieces):
            if piece not in self._numbers:
                self._numbers[piece] = len(pieces)
                where = piece.where
                name = piece.source.name
                pieces.append(
                    RecordedPiece(name, self._stored(where), label(where), intervals(where))
                )
            self._updates[piece] = RecordedUpdate(self._numbers[piece])
            self.scene.record.recorded.append(self._updates[piece])

    def pieces_of(self, update: Update) -> list[tuple[Piece[Weight], RecordedUpdate]]:
        return [(piece, self._updates[piece]) for piece in update.pieces]

    def store_weight(self, weight: Weight, where: Selection, values: Tensor) -> Stored:
        key = weight, label(where)
        self._latest.setdefault(key, weight.stored)
        return self._store(key, values)

    def _store(self, key: object, values: Tensor) -> Stored:
        """What one step leaves is mostly what the next one finds, and is written once."""
        latest, file = self._latest.get(key), self.scene.file
        if latest is None or not tensors.identical(file.read(latest), values):
            latest = self._latest[key] = file.append(values)
        return latest

    def _stored(self, selection: Selection) -> Elements:
        key = label(selection)
        if key not in self._elements:
            self._elements[key] = to_elements(selection, self.scene.file)
        return self._elements[key]

    def capture(self, probe: str, captured: Iterable[Captured]) -> None:
        """Write what a probe took, in place of what it took earlier in this step."""
        record = self.scene.record
        record.captures = [capture for capture in record.captures if capture.probe != probe]
        for one in captured:
            values = tensors.flat(one.tensor)
            if not one.pieces:
                stored = self._store((probe, one.name), values)
                share, shape = self._stored(share_of(one.tensor)), list(one.tensor.shape)
                record.captures.append(Capture(probe, one.name, shape, share, stored))
            for piece in one.pieces:
                weight, name = piece.source, one.name or piece.source.name
                if one.name:
                    stored = self._store((probe, name, label(piece.where)), values[piece.local])
                else:
                    stored = self.store_weight(weight, piece.where, values[piece.local])
                share = self._stored(piece.where)
                record.captures.append(
                    Capture(probe, name, weight.shape, share, stored, weight.name)
                )

    def describe(self) -> None:
        layout, kept = self.scene.layout, self.scene.options.steps_if_stopped
        if layout.stopped and kept is not None:
            layout.steps = min(layout.steps, kept)
        for weight in self.scene.weights.all:
            self.scene.layout.recorded_weights[weight.name] = RecordedWeight(
                names=weight.names,
                shape=weight.shape,
                share=self._stored(weight.share),
                first=weight.stored,
                distributed=weight.distributed,
                constant=weight.constant,
                checksum=weight.checksum,
                used=weight.used,
                loaded=self.scene.names.was_loaded(weight.name),
                reached=weight.reached,
                drift=self._drift(weight),
                pulls=self.pulls.get(weight, {}),
            )

    def _drift(self, weight: Weight) -> Sketch:
        """Only needed to tell one rank's weights from another's."""
        if self.scene.world_size == 1:
            return []
        last = self.scene.file.read(self.last_used.get(weight, weight.stored))
        return tensors.sketch(last.float() - weight.values().float())
