"""A trace on disk.

Each process has a folder `RANK-PID` with `layout.json`, one `STEP.json` for each step, and two
files of raw tensors that those point into. pydantic is not in the user's environment, so `read`
turns JSON back into the dataclasses.
"""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from shardcase.tracing.trace import Layout, StepRecord

T = TypeVar("T")

WEIGHTS, CALLS = "weights", "calls"
"""The two files of tensors."""
WRITTEN = "written"
"""Beside the folders: the paths that the script wrote, each on a line of JSON with its rank."""
BEGAN = "began"
"""An empty file, whose time is that at which the launch began."""


def write(path: Path, record: object) -> None:
    path.write_text(json.dumps(record, default=vars), encoding="utf-8")


def read(path: Path, kind: type[T]) -> T:
    record: T = _decoder(kind)(json.loads(path.read_bytes()))  # type: ignore[arg-type]
    return record


def _unchanged(value: Any) -> Any:
    return value


@functools.cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    """A function from JSON's values to `kind`. Whatever holds no dataclass is left as it is."""
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
        return lambda value: kind(**{name: fields[name](item) for name, item in value.items()})
    inner = [_decoder(part) for part in typing.get_args(kind) if not isinstance(part, str)]
    decode = next((decoder for decoder in inner if decoder is not _unchanged), None)
    if decode is None:
        return _unchanged
    origin = typing.get_origin(kind)
    if origin is list:
        return lambda value: [decode(item) for item in value]
    if origin is dict:
        return lambda value: {key: decode(item) for key, item in value.items()}
    assert origin in (types.UnionType, typing.Union)
    return lambda value: None if value is None else decode(value)


class _StepFiles(Mapping[int, StepRecord]):
    """A rank's steps, of which only the latest few are in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = {int(path.stem) for path in folder.glob("[0-9]*.json")}
        self._read = functools.lru_cache(3)(self._read_file)

    def _read_file(self, number: int) -> StepRecord:
        return read(self._folder / f"{number}.json", StepRecord)

    def __getitem__(self, number: int) -> StepRecord:
        if number not in self._numbers:
            raise KeyError(number)
        return self._read(number)

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._numbers))

    def __len__(self) -> int:
        return len(self._numbers)


@dataclass
class RankTrace:
    rank: int
    layout: Layout
    steps: Mapping[int, StepRecord]
    folder: Path = Path()

    def step(self, number: int) -> StepRecord:
        """Empty if the rank did not get there."""
        return self.steps.get(number) or StepRecord()


def read_ranks(folder: str | Path) -> dict[int, RankTrace]:
    """In order. A rank that called no model and no optimizer has left nothing.

    A program may try its model before it starts the ranks, so the process that did most counts.
    """
    found = []
    for path in Path(folder).glob("*/layout.json"):
        rank = int(path.parent.name.partition("-")[0])
        found.append(RankTrace(rank, read(path, Layout), _StepFiles(path.parent), path.parent))
    found.sort(key=lambda trace: (trace.rank, trace.layout.world_size, trace.layout.steps))
    return {trace.rank: trace for trace in found}
