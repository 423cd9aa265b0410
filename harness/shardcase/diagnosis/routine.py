"""Passes over training's routine output, which is nearly all of a long log.

Routine lines differ only in their digits. So a line without its digits, its skeleton, is looked at
once. If it holds nothing that any reader looks for, later lines with that skeleton need no parsing.
"""

import re
from collections.abc import Callable

from shardcase.diagnosis.decoding import Line, parse

_DIGITS = b"0123456789"
_MAX_SKELETON_BYTES = 2**21
_EDGE = 32
"""The lines kept at each end of a piece: the rest of a message, or the end of the log."""
# What may name a line's writer. Each starts with fixed text, which is what makes a search fast.
_LABELS = [
    re.compile(label)
    for label in (rb"\[rank ?\d+", rb"\[default\d+", rb"pid=\d+", rb"\n ?\d+: ", rb",\d+\]<")
]


def without_digits(text: str) -> str:
    return text.encode(errors="replace").translate(None, _DIGITS).decode()


class Routine:
    """The skeletons and writers that this log has shown so far."""

    def __init__(self, is_telling: Callable[[list[Line], str], bool]) -> None:
        """`is_telling` says whether some lines could matter to a reader, whatever their digits."""
        self._is_telling = is_telling
        self._skeletons: set[bytes] = set()
        self._size = 0
        self._labels: set[bytes] = set()

    def shortened(self, piece: str) -> str:
        """A piece of a log without its middle, if all of it is routine. Otherwise, all of it."""
        if "Error" in piece:
            return piece
        raw = piece.encode(errors="replace")
        skeletons = raw.translate(None, _DIGITS).split(b"\n")
        if len(skeletons) < 4 * _EDGE or self._has_new_writer(raw):
            return piece
        if new := set(skeletons) - self._skeletons:
            lines = zip(piece.split("\n"), skeletons, strict=True)
            unknown = "\n".join(line for line, skeleton in lines if skeleton in new)
            if self._is_telling(*parse(unknown)):
                return piece
            self._remember(new)
        first = piece.split("\n", _EDGE)[:-1]
        last = piece.rsplit("\n", _EDGE)[1:]
        return "\n".join(first + last)

    def _has_new_writer(self, raw: bytes) -> bool:
        """A rank that prints nothing else must still be known to be in the log."""
        labels = {label for pattern in _LABELS for label in pattern.findall(raw)}
        if labels <= self._labels:
            return False
        if len(self._labels) < 2**17:
            self._labels |= labels
        return True

    def _remember(self, skeletons: set[bytes]) -> None:
        if self._size > _MAX_SKELETON_BYTES:
            self._skeletons.clear()
            self._size = 0
        self._skeletons |= skeletons
        self._size += sum(map(len, skeletons))
