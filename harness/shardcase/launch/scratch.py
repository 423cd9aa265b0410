"""Scratch folders that the next run removes if this one is killed before it can.

Each holds a lock that its maker keeps for as long as it lives. A folder whose lock is free has been
abandoned, however its maker ended.
"""

import contextlib
import fcntl
import functools
import os
import tempfile
from pathlib import Path

from shardcase._support import ownership

_LOCK = ".in-use"


class Scratch:
    def __init__(self, parent: Path | str | None = None) -> None:
        """By default it is in the temporary folder."""
        parent = os.path.realpath(parent or tempfile.gettempdir())
        _remove_abandoned(parent)
        self.path = ownership.new_scratch(parent)
        try:
            # It gets its name once it is locked, or another run could find it free.
            self._lock = (self.path / f"{_LOCK}.new").open("wb")
            with contextlib.suppress(OSError):  # a disk that has no locks is never swept
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                (self.path / f"{_LOCK}.new").rename(self.path / _LOCK)
        except BaseException:
            ownership.remove(self.path)
            raise

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _remove(self.path)
        self._lock.close()


def _remove(folder: Path) -> None:
    """The lock goes late, so that a removal which is cut short is finished by a later run."""
    with contextlib.suppress(FileNotFoundError, ownership.NotOurs):  # the server was quicker
        for entry in list(folder.iterdir()):
            if entry.name not in (_LOCK, ownership.MARK):
                ownership.remove(entry)
        ownership.remove(folder)


@functools.cache
def _remove_abandoned(parent: str) -> None:
    for folder in list(Path(parent).glob("shardcase-*")):
        with contextlib.suppress(OSError):  # in use, or another user's
            if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
                continue
            with (folder / _LOCK).open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(folder)
