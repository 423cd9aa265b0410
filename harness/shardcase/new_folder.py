"""A folder that appears whole or not at all, and never in the place of another."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from shardcase.errors import BadInput


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder of the same name to fill. An empty one at `path` may be replaced."""
    path = Path(os.path.abspath(path))
    _refuse_if_taken(path)
    nearest = next(parent for parent in path.parents if os.path.lexists(parent))
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is a file, so it cannot hold {path.name}.")
    with tempfile.TemporaryDirectory(prefix=".shardcase-", dir=nearest) as scratch:
        draft = Path(scratch, path.name)
        draft.mkdir()
        yield draft
        _refuse_if_taken(path)
        path.mkdir(parents=True, exist_ok=True)
        # Replacing the current folder would leave the user's shell in one that no longer exists.
        if path.samefile(os.curdir):
            for entry in draft.iterdir():
                entry.rename(path / entry.name)
        else:
            draft.rename(path)


def _refuse_if_taken(path: Path) -> None:
    if os.path.lexists(path) and (path.is_symlink() or not path.is_dir() or any(path.iterdir())):
        raise BadInput(f"{path} already exists, and is left as it is. Choose another name.")
