"""What keeps the probes of a search across an interruption."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path

from pydantic import Field

from shardcase._support import ownership, paths
from shardcase._support.files import digest
from shardcase.errors import BadInput
from shardcase.results.folder import RunFolder, read
from shardcase.results.schema import Document, Record
from shardcase.triage.scripts import Outcome

_READ_BYTES = 32 << 20
_FILE_BYTES = 16 << 10
"""What a file counts for besides its contents, since many small ones are slow too."""
_SHELLS_OWN = re.compile(r"_|OLDPWD|SHLVL|LINES|COLUMNS|WINDOWID|(TERM|SSH|TMUX|XDG_SESSION).*")


class Probe(Record):
    version: str
    outcome: Outcome
    reason: str | None = None
    failure: str | None = None
    """Alike for two probes that fail in the same way."""


class _Kept(Document):
    FILES = ("bisect.json",)

    probes: dict[str, Probe] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)
    """A stamp of each file that they depended on."""


class Journal:
    """The finished probes of one search, for as long as nothing that they depended on changes."""

    def __init__(self, inputs: Sequence[object], files: Iterable[Path]) -> None:
        variables = sorted(v for v in os.environ.items() if not _SHELLS_OWN.fullmatch(v[0]))
        key = digest(version("shardcase"), variables, os.getcwd(), inputs)
        self._folder, kept = paths.cache() / "bisections" / key, _Kept()
        with contextlib.suppress(BadInput):
            kept = read(self._folder, _Kept) or kept
        if any(_stamp(Path(file)) != stamp for file, stamp in kept.files.items()):
            kept = _Kept()
        self.probes, self._files = kept.probes, kept.files
        self._depend_on(files)
        self._saved = RunFolder(self._folder, kept)

    def _depend_on(self, files: Iterable[Path]) -> None:
        self._files |= {str(f): _stamp(f) for f in files if str(f) not in self._files}

    def keep(self, probe: Probe, files: Iterable[Path]) -> None:
        self.probes[probe.version] = probe
        self._depend_on(files)
        self._saved.save()

    def discard(self) -> None:
        ownership.remove(self._folder)


def _stamp(file: Path) -> str:
    try:
        facts = file.stat()
        if facts.st_size > _READ_BYTES or not file.is_file():
            return f"{facts.st_size} {facts.st_mtime_ns}"
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return "absent"


def files_under(path: Path) -> Iterator[Path]:
    yield from [path] if os.path.isfile(path) else ()
    for folder, _, names in os.walk(path):
        yield from filter(os.path.isfile, (Path(folder, name) for name in names))


def small_entries(folder: Path) -> list[Path]:
    """Those of a folder's files and folders that are quick to read."""
    small, room = [], _READ_BYTES
    for entry in sorted(folder.iterdir(), key=lambda each: (each.is_dir(), each)):
        if entry.is_symlink() or entry.name == ".git" or paths.cache().is_relative_to(entry):
            continue
        size = 0
        for size in accumulate(f.stat().st_size + _FILE_BYTES for f in files_under(entry)):
            if size > room:
                break
        else:
            room -= size
            small.append(entry)
    return small
