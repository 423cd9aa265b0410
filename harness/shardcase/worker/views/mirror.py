"""The view as a private folder that stands for `/`, for hosts that allow no overlay mounts.

At first it holds only *stand-ins*: symbolic links to the real files and folders. Before a script
writes to or below one, it is made real: a file is copied, and a folder becomes a folder of further
stand-ins. The script starts in the mirror, and its home and temporary folders are there too.
"""

import contextlib
import math
import os
import shutil
import stat
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from shardcase.worker.plan import View
from shardcase.worker.views import linux

_STAND_IN = "/./."
"""How the target of a stand-in begins, which tells it from a link of the user's or the script's."""
_EXCHANGE = 2
# Links can be told from files, by `realpath` and `os.walk` for example. So as much of the
# project's folder as is quick to copy is made real beforehand.
_COPIED_ENTRIES, _ENTRIES_IN_A_FOLDER = 1000, 500
_COPIED_BYTES, _BYTES_IN_A_FILE = 32 << 20, 1 << 20


def root(view: View) -> str:
    return os.path.join(view.folder, "root")


def inside(view: View, path: str) -> str:
    """The place of an absolute path in the mirror. shardcase's own folders stay where they are."""
    if any(Path(os.path.realpath(path)).is_relative_to(shared) for shared in view.shared):
        return path
    return root(view) + path


def variables(view: View) -> dict[str, str]:
    """New values, in the mirror, for the variables that lead to the user's folders."""
    named = {"HOME": os.path.expanduser("~")}
    for name, value in os.environ.items():
        if value.startswith("/") and os.path.realpath(value) in view.near:
            named[name] = value
    moved = {name: inside(view, os.path.abspath(path)) for name, path in named.items()}
    return moved | {"TMPDIR": view.temporary}


def stands_for(path: str) -> str | None:
    """The real file or folder, if this is a stand-in."""
    try:
        target = os.readlink(path)
    except OSError:
        return None
    return target.removeprefix(_STAND_IN) if target.startswith(f"{_STAND_IN}/") else None


def stand_in(real: str, path: str) -> None:
    os.symlink(_STAND_IN + real, path)


def make_real(view: View, path: str, *, empty: bool = False) -> None:
    """Replace a stand-in, in one move, since other ranks may be reading through it."""
    real = stands_for(path)
    if real is None or not (os.path.isdir(real) or os.path.isfile(real)):
        return
    with tempfile.TemporaryDirectory(dir=view.folder) as drafts:
        draft = os.path.join(drafts, "draft")
        if os.path.isdir(real):
            os.mkdir(draft)
            _fill(view, draft, real)
            _copy_times(real, draft)
            _exchange(draft, path)
            return
        if empty:
            Path(draft).touch()
            shutil.copymode(real, draft)
        else:
            shutil.copy2(real, draft)
        os.replace(draft, path)


def _fill(view: View, folder: str, real: str) -> None:
    with os.scandir(real) as entries:
        for entry in entries:
            _link(view, entry, os.path.join(folder, entry.name))


def _link(view: View, entry: os.DirEntry[str], path: str) -> None:
    """A stand-in for a file or a folder, and for a link of the user's, one that stays private."""
    if not entry.is_symlink():
        stand_in(entry.path, path)
        return
    target, real = os.readlink(entry), os.path.dirname(entry.path)
    # The folder may be a cache, which lies beside the mirror. A link that stays within that cache
    # must stay relative, and one that leaves it must lead into the mirror.
    reached = Path(os.path.normpath(os.path.join(real, target)))
    caches = [cache for cache in view.caches if Path(real).is_relative_to(cache)]
    if os.path.isabs(target) or not all(map(reached.is_relative_to, caches)):
        target = root(view) + str(reached)
    os.symlink(target, path)


def _exchange(folder: str, link: str) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):  # not every disk and C library can
            linux.call("renameat2", linux.AT_FDCWD, folder, linux.AT_FDCWD, link, _EXCHANGE)
            return
    os.unlink(link)
    os.rename(folder, link)


def open_up(view: View, path: str) -> str:
    """Make it real, with all folders above it. Returns its place in the mirror."""
    place = root(view)
    for part in Path(os.path.realpath(path)).parts[1:]:
        place = os.path.join(place, part)
        make_real(view, place)
    return place


def build(view: View, folders: list[str]) -> None:
    """Make a new mirror, in which these folders of the project are as real as is cheap."""
    os.mkdir(root(view))
    _fill(view, root(view), "/")
    os.symlink(root(view) + tempfile.gettempdir(), view.temporary)
    for folder in sorted(folders):
        place = os.path.join(open_up(view, os.path.dirname(folder)), os.path.basename(folder))
        if stands_for(place):  # or else it was copied with the folder above it
            os.unlink(place)
            _copy_what_is_small(view, folder, place)
    for path, store in view.caches.items():
        with contextlib.suppress(OSError):  # it is then as private as any other folder
            _add_cache(view, path, os.path.join(store, "upper"))


def _add_cache(view: View, path: str, kept: str) -> None:
    if not os.path.lexists(kept):
        if os.path.isdir(path):
            stand_in(path, kept)
            make_real(view, kept)
        else:
            os.mkdir(kept)
    parent = open_up(view, os.path.dirname(path))
    nearest = next(each for each in (Path(parent), *Path(parent).parents) if each.exists())
    if nearest.resolve().is_relative_to(root(view)):
        os.makedirs(parent, exist_ok=True)
        place = Path(parent, os.path.basename(path))
        place.unlink(missing_ok=True)
        place.symlink_to(kept)


def _copy_what_is_small(view: View, top: str, place: str) -> None:
    """Nearest to the top first. Nothing reads the mirror yet, so nothing needs a draft."""
    entries, room = _COPIED_ENTRIES, _COPIED_BYTES
    folders, copied = deque([(top, place)]), []
    while folders:
        real, folder = folders.popleft()
        if real != top and (entries <= 0 or not _is_worth_opening(view, real)):
            stand_in(real, folder)
            continue
        os.makedirs(folder)
        for entry in sorted(os.scandir(real), key=lambda each: each.name):
            path, entries = os.path.join(folder, entry.name), entries - 1
            if entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, path))
            elif entries > 0 and (size := _size_if_readable(entry)) <= min(room, _BYTES_IN_A_FILE):
                shutil.copy2(entry, path)
                room -= int(size)
            else:
                _link(view, entry, path)
        copied.append((real, folder))
    for real, folder in copied:  # a script may choose the newest of its checkpoints' folders
        _copy_times(real, folder)


def _size_if_readable(entry: os.DirEntry[str]) -> float:
    is_plain = entry.is_file(follow_symlinks=False) and os.access(entry, os.R_OK)
    return entry.stat().st_size if is_plain else math.inf


def _copy_times(real: str, copy: str) -> None:
    facts = os.stat(real)
    os.utime(copy, ns=(facts.st_atime_ns, facts.st_mtime_ns))


def _is_worth_opening(view: View, folder: str) -> bool:
    if folder in (view.folder, *view.shared, "/proc", "/sys", "/dev", *view.caches):
        return False
    if not os.access(folder, os.R_OK | os.X_OK):
        return False
    with os.scandir(folder) as listing:
        names = [entry.name for entry in islice(listing, _ENTRIES_IN_A_FOLDER)]
    is_tooling = folder.endswith("/.git") or "pyvenv.cfg" in names
    return len(names) < _ENTRIES_IN_A_FOLDER and not is_tooling


def written(view: View) -> Iterator[tuple[str, Path]]:
    """Each file that was written in the view: the user's name for it, and where it is."""
    for folder, _, names in os.walk(root(view)):
        for file in (Path(folder, name) for name in names):
            real, ours = str(file).removeprefix(root(view)), file.lstat()
            if not stat.S_ISREG(ours.st_mode):
                continue
            with contextlib.suppress(OSError):
                theirs = os.stat(real)
                if (theirs.st_size, theirs.st_mtime_ns) == (ours.st_size, ours.st_mtime_ns):
                    continue
            yield real, file
