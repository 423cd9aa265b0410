"""The files of a job's log: one file, standard input, or a folder with one for each rank."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shardcase.errors import BadInput

_LOG = re.compile(
    r"(?:.*\.(?:log|out|err|[oe]\d+)|.*std(?:out|err)|.*(?:\d|log|out|err)\w*\.txt"
    r"|[\w-]*(?:log|rank|worker)[\w-]*)(?:\.\d+)*",
    re.IGNORECASE,
)
_RANK = re.compile(r"(?<!local_)rank[-_.= ]?(\d{1,6})(?!\d)", re.IGNORECASE)
# torchrun --log-dir has a folder for each local rank.
_LOCAL = re.compile(r"attempt_\d+/(\d{1,6})/|local_rank[-_.=]?(\d{1,6})")
_NUMBER = re.compile(r"(?<![\d])(\d{1,6})\D*$")


@dataclass(frozen=True)
class Source:
    stream: BinaryIO
    name: str
    writer: str = ""
    """Who wrote the lines that carry no label of their own."""


def open_sources(file: str) -> Iterator[Source]:
    """Each file in turn, open until the next is asked for."""
    if file == "-":
        yield Source(sys.stdin.buffer, "The input")
        return
    try:
        logs = [(Path(file), "")]
        if Path(file).is_dir():
            logs = _logs_in(Path(file))
        for path, writer in logs:
            with path.open("rb") as stream:
                yield Source(stream, str(path), writer)
    except OSError as error:
        raise BadInput(f"{error.filename or file} cannot be read: {error.strerror}.") from None


def _logs_in(folder: Path) -> list[tuple[Path, str]]:
    paths = [path for path in folder.rglob("*") if _LOG.fullmatch(path.name) and path.is_file()]
    if not paths:
        raise BadInput(
            f"{folder} is a folder without logs (*.log, *.out, *.err). "
            "For a checkpoint, run: shardcase inspect DIR"
        )
    paths.sort(key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), path.as_posix()))
    return [(path, _writer(path.relative_to(folder), len(paths))) for path in paths]


def _writer(path: Path, files: int) -> str:
    """The rank or task that a file's path names, if any."""
    name = path.as_posix()
    if ranks := _RANK.findall(name):
        return f"rank{int(ranks[-1])}"
    if local := _LOCAL.search(name) or re.match(r"(\d{1,6})/std", name):
        return f"local{int(local[local.lastindex or 0])}"
    # A larger number is a job's id or a date.
    number = _NUMBER.search(name)
    if number and files > 1 and int(number[1]) < files and not re.search("node|host", name):
        return f"task{int(number[1])}"
    return ""
