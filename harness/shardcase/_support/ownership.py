"""The one rule for removing and replacing: we destroy only what we can show that we made.

A name alone shows nothing, since `--out`, `TMPDIR` and `SHARDCASE_CACHE` may each point at a folder
full of the user's own files. There are three kinds of place:

- **Scratch folders** carry our mark. Make one with `scratch`, `new_scratch` or `mark`. `remove`
  takes whatever is inside it, in this process or a later one.
- **The cache** holds entries that are named by a digest. `remove` takes one whose contents are also
  as we write them, and `cache_entries` lists those.
- **The user's folders** never lose anything. `make_room` moves our earlier results aside and
  refuses any other file, and `write_new`, `place_new` and `new_folder` refuse a name that is taken.

No link is followed. Only code that runs in a rank, which cannot import this module, removes
anything by itself, and only inside a scratch folder.
"""

import contextlib
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from shardcase._support import paths
from shardcase._support.files import write_atomically
from shardcase._support.masking import mask_files, masked
from shardcase.errors import BadInput

MARK = ".made-by-shardcase"
BUILT = "shardcase.json"
"""The file that an environment gets when its build has finished."""

_DIGEST = re.compile(r"[0-9a-f]{16}")


class NotOurs(RuntimeError):
    """A fault of shardcase: it asked to remove something that it cannot show that it made."""


# Scratch folders


def mark(folder: Path) -> None:
    """Records that we have just created this folder, so that all in it is ours to remove."""
    (folder / MARK).touch()


def new_scratch(parent: Path | str | None = None, prefix: str = "shardcase-") -> Path:
    """A new private folder, by default in TMPDIR. The caller removes it."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        mark(folder)
    except OSError:
        folder.rmdir()
        raise
    return folder


@contextlib.contextmanager
def scratch(parent: Path | str | None = None, prefix: str = "shardcase-") -> Iterator[Path]:
    """A new private folder, which is removed afterwards."""
    folder = new_scratch(parent, prefix)
    try:
        yield folder
    finally:
        _delete(folder)


def is_ours(path: Path) -> bool:
    """Whether it is, or lies inside, a marked folder or an entry of the cache."""
    # A link inside our folder may lead to the user's, so only where the path really is counts.
    real = Path(os.path.normpath(path.parent.resolve() / path.name))
    sections = {(paths.cache() / name).resolve(): name for name in _CACHE_ENTRIES}
    for place in (real, *real.parents):
        if place.is_symlink():
            continue
        if os.path.isfile(place / MARK):
            return True
        if place.parent in sections and _CACHE_ENTRIES[sections[place.parent]](place):
            return True
    return False


def remove(path: Path) -> None:
    """Removes a file or a folder of ours, as far as the system allows. It need not exist."""
    if not os.path.lexists(path):
        return
    if is_ours(path):
        _delete(path)
    elif os.path.lexists(path):  # another process of ours may just have removed it
        raise NotOurs(f"{path} was not made by shardcase, and is left as it is")


def _delete(path: Path) -> None:
    """The mark goes last, so that a later run can finish a removal that was cut short."""
    with contextlib.suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
            return
        if not os.access(path, os.R_OK | os.W_OK | os.X_OK):  # a script may leave such a folder
            path.chmod(stat.S_IRWXU)
        for entry in list(path.iterdir()):
            if entry.name == MARK:
                continue
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            if os.path.lexists(entry):
                _delete(entry)
        if os.listdir(path) == [MARK]:
            (path / MARK).unlink()
        path.rmdir()


# The cache


def _opens_with(path: Path, pattern: bytes) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(1024), re.DOTALL))
    except OSError:
        return False


def _is_digest_folder(path: Path) -> bool:
    return bool(_DIGEST.fullmatch(path.name)) and path.is_dir() and not path.is_symlink()


def _is_environment(path: Path) -> bool:
    """One whose build was killed has only the empty lock that was taken beside it."""
    if not _is_digest_folder(path):
        return False
    built = _opens_with(path / BUILT, rb'\{"label": ')
    return built or _opens_with(path.with_suffix(".lock"), rb"\d*\s*\Z")


def _is_extensions(path: Path) -> bool:
    """An interpreter's folder holds one folder for each set of packages that it has had."""
    return _is_digest_folder(path) and all(map(_is_digest_folder, path.iterdir()))


def _is_resolution(path: Path) -> bool:
    if re.fullmatch(rf"with-{_DIGEST.pattern}\.txt", path.name):
        return _opens_with(path, rb"[\w.\[\],-]+ ?(==|@)")
    named = re.fullmatch(rf"{_DIGEST.pattern}\.txt", path.name)
    return bool(named) and _opens_with(path, rb"# It has \d+ pins\.")


def _is_gpu_answer(path: Path) -> bool:
    named = re.fullmatch(rf"{_DIGEST.pattern}\.json", path.name)
    return bool(named) and _opens_with(path, rb'null\Z|"')


def _is_bisection(path: Path) -> bool:
    return _is_digest_folder(path) and any(path.glob(".*.json.lock"))


_CACHE_ENTRIES: dict[str, Callable[[Path], bool]] = {
    "environments": _is_environment,
    "extensions": _is_extensions,
    "locks": _is_resolution,
    "shared-gpus": _is_gpu_answer,
    "bisections": _is_bisection,
}
"""How to tell our entries in each folder of the cache. A new kind of entry only needs `mark`."""


def cache_entries(section: str) -> list[Path]:
    """What we made in one folder of the cache."""
    entries = []
    for path in sorted((paths.cache() / section).glob("*")):
        with contextlib.suppress(PermissionError):  # another user's
            if is_ours(path):
                entries.append(path)
    return entries


def remove_bytecode(folder: Path) -> None:
    """Empties a part of the bytecode cache, into which Python itself writes with no mark.

    That cache mirrors the file system from its root, beside `releases`, to which it also links.
    """
    root = paths.cache() / "bytecode"
    for parent, folders, files in os.walk(folder, topdown=False):
        place = Path(parent)
        parts = place.relative_to(root).parts
        if not parts or not (parts[0] == "releases" or Path("/", parts[0]).is_dir()):
            continue
        with contextlib.suppress(OSError):  # a folder that holds anything else stays
            for name in [*folders, *files]:
                path = place / name
                if path.is_symlink():
                    if path.readlink().is_relative_to(root / "releases"):
                        path.unlink()
                elif name in files and re.search(r"\.(cpython|pypy)-?\d+[\w.-]*\.pyc$", name):
                    path.unlink()
            place.rmdir()


# The user's folders

# How each file that we write into a run folder begins, in every release.
_RESULTS = {
    "check.json": rb'\{\s*"schema_version": ?\d+,\s*"(shardcase"|results": ?\[\s*(\]|\{\s*"case"))',
    "*.json": rb'\{\s*"schema_version": ?\d+,\s*"shardcase"',
    "junit.xml": rb'<\?xml [^>]*>\s*<testsuites name="shardcase"',
    "report.html": rb"<!doctype html>.*<title>shardcase ",
    "report.md": (
        "<!-- shardcase -->|# (🔴|🟢) (Everything is as expected|\\d+ things? needs? attention)"
    ).encode(),
}


def make_room(folder: Path, names: Sequence[str]) -> None:
    """Frees these names in a run folder, by moving what we wrote there before into `earlier/`.

    Even our own files are kept, because the user may have edited them. A file with no telling start
    of its own, such as a log, is ours if the first of `names` is. If anything else is in the way,
    nothing is moved.
    """
    taken = [folder / name for name in names if os.path.lexists(folder / name)]
    if not taken:
        return
    for path in taken:
        if not (_is_result(path, folder / names[0]) or is_ours(path)):
            raise BadInput(
                f"{path} was not written by shardcase, and is left as it is. "
                "Give --out another folder, or move that file."
            )
    written = datetime.fromtimestamp(taken[0].lstat().st_mtime, timezone.utc)
    aside = folder / "earlier" / unique_name(written)
    aside.mkdir(parents=True)
    for path in taken:
        path.rename(aside / path.name)


def _is_result(path: Path, first: Path) -> bool:
    for name, start in _RESULTS.items():
        if path.match(name):
            return _opens_with(path, start)
    return path != first and _is_result(first, first)


def unique_name(moment: datetime) -> str:
    return f"{moment:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def refuse_if_taken(path: Path) -> None:
    if os.path.lexists(path):
        raise BadInput(f"{path} already exists, and is left as it is. Choose another name.")


def place_new(draft: Path, path: Path) -> None:
    """Gives a finished file its name, which may have been taken while it was being made."""
    refuse_if_taken(path)
    draft.rename(path)


def write_new(path: Path, text: str) -> None:
    """A file for the user to keep or share, so the secrets in it are masked."""
    refuse_if_taken(path)
    write_atomically(path, masked(text, code=path.suffix == ".py"))


def keep_a_copy(path: Path) -> Path:
    """For a file that the user has asked us to rewrite, and that we did not write."""
    copy = path.parent / "earlier" / unique_name(datetime.now(timezone.utc)) / path.name
    copy.parent.mkdir(parents=True)
    shutil.copy2(path, copy)
    return copy


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder of the same name to fill. An empty one at `path` may be replaced.

    Such a folder is made to be shared, so the secrets in it are masked.
    """
    path = Path(os.path.abspath(path))
    _refuse_unless_empty(path)
    nearest = next(parent for parent in path.parents if os.path.lexists(parent))
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is a file, so it cannot hold {path.name}.")
    with scratch(nearest, ".shardcase-") as private:
        draft = private / path.name
        draft.mkdir()
        yield draft
        mask_files(draft)
        _refuse_unless_empty(path)
        path.mkdir(parents=True, exist_ok=True)
        # Replacing the current folder would leave the user's shell in one that no longer exists.
        if path.samefile(os.curdir):
            for entry in draft.iterdir():
                entry.rename(path / entry.name)
        else:
            draft.rename(path)


def _refuse_unless_empty(path: Path) -> None:
    if path.is_symlink() or not path.is_dir() or any(path.iterdir()):
        refuse_if_taken(path)
