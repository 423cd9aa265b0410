"""Taking a place in a folder without overwriting another run, finished or under way."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock, Timeout

from shardcase.errors import BadInput


def unique_name(moment: datetime | None = None) -> str:
    return f"{moment or datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@contextlib.contextmanager
def claimed(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Where to write `names`: in `folder`, or a new sub-folder if another run is writing them."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--out: {folder} is a file. Name a folder.")
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / f".{names[0]}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
            break
        except Timeout:
            folder /= unique_name()
    try:
        if earlier := [path for name in names if (path := folder / name).exists()]:
            written = datetime.fromtimestamp(earlier[0].stat().st_mtime, timezone.utc)
            aside = folder / "earlier" / unique_name(written)
            aside.mkdir(parents=True)
            for path in earlier:
                path.rename(aside / path.name)
        yield folder
    finally:
        lock.release()
