"""What happens before each write of a script that works in a mirror."""

import contextlib
import enum
import errno
import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from pathlib import Path

from shardcase.worker.plan import View
from shardcase.worker.views import mirror
from shardcase.worker.views.overlay import SHARED_MEMORY

_MOST_LINKS = 40
_UPKEEP = ("-packages/", "/__pycache__", "/.git/")
"""Libraries and git try to keep notes in such places, and carry on where they may not."""


class Change(enum.Enum):
    CREATE = "a new name, which fails if it is taken"
    REMOVE = "a name that goes, which fails if there is none"
    REPLACE = "a name that another file is moved to"
    WRITE = "a file that is opened, and made if need be"
    OVERWRITE = "a file that is emptied, or made"
    ALTER = "a file that must exist: its contents, its mode or its times"
    ALTER_LINK = "the same, but of a link itself"


_FOLLOWS_LINKS = (Change.WRITE, Change.OVERWRITE, Change.ALTER)
_NEEDS_A_FILE = (Change.REMOVE, Change.ALTER, Change.ALTER_LINK)
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def change_of_open(flags: int) -> Change | None:
    if not flags & WRITING_FLAGS or flags & os.O_DIRECTORY:  # the latter makes a file with no name
        return None
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return Change.CREATE
    if flags & os.O_TRUNC:
        return Change.OVERWRITE
    return Change.WRITE if flags & os.O_CREAT else Change.ALTER


class Guard:
    def __init__(self, view: View) -> None:
        self._view = view
        self._mirrors = [mirror.root(view), *view.caches.values()]
        self._ours = [view.folder, *view.shared, *view.caches.values()]

    def before(self, change: Change, path: str, pid: int) -> None:
        """Returns once the change can only be private. Otherwise it raises, or ends the process.

        `path` is absolute, and means what it does to the process `pid`.
        """
        with self._alone():
            # A call that is bound to fail must cost no copy, and stop no script.
            reached = self._resolve(path, pid, change, copying=False)
            if not _can_succeed(change, reached):
                return
            reached = self._resolve(path, pid, change, copying=True)
            if _is_in(reached, self._ours) or self._is_harmless(change, reached):
                return
        if self._matters(change, reached):
            self.stop(f"changing {reached}, which cannot be kept private", pid)
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    def stop(self, doing: str, pid: int) -> None:
        """An error would not do: the script might catch it, and go on without what it saved."""
        with open(os.path.join(self._view.folder, "refused"), "ab") as refused:
            refused.write(os.fsencode(doing) + b"\0")
        os.kill(pid, signal.SIGKILL)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with open(os.path.join(self._view.folder, "guard.lock"), "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:  # a child that is forked meanwhile would keep the lock
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _resolve(self, path: str, pid: int, change: Change, *, copying: bool) -> str:
        """As `realpath`, but with `copying` each stand-in on the way is made real."""
        place, links = "/", 0
        ahead = [part for part in path.split("/") if part not in ("", ".")]
        while ahead:
            part = ahead.pop(0)
            if place == "/proc" and part in ("self", "thread-self"):
                part = str(pid)
            step = os.path.normpath(os.path.join(place, part))
            follow = bool(ahead) or change in _FOLLOWS_LINKS
            if copying and _is_in(step, self._mirrors) and (follow or os.path.isdir(step)):
                empty = not ahead and change is Change.OVERWRITE
                mirror.make_real(self._view, step, empty=empty)
            if not (follow and os.path.islink(step)):
                place = step
                continue
            target = os.readlink(step)
            if step.startswith("/proc/") and not os.path.exists(target):  # a pipe, say
                return step
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            if os.path.isabs(target):
                place = "/"
            ahead[:0] = [part for part in target.split("/") if part not in ("", ".")]
        return place

    def _is_harmless(self, change: Change, path: str) -> bool:
        if path.startswith(f"{SHARED_MEMORY}/"):
            # Processes talk through new files here. Each is noted, and goes with the view.
            name = Path(path).relative_to(SHARED_MEMORY).parts[0]
            note = Path(self._view.folder, "shared-memory", name)
            if not os.path.lexists(os.path.join(SHARED_MEMORY, name)):
                note.parent.mkdir(exist_ok=True)
                note.touch()
            return note.exists()
        if _is_in(path, ["/proc", "/sys", "/dev"]):
            return True
        if change in (Change.WRITE, Change.OVERWRITE) and os.path.exists(path):
            return stat.S_ISFIFO(os.stat(path).st_mode)
        return False

    def _matters(self, change: Change, path: str) -> bool:
        """Whether the script would go another way than it does for the user, if this failed."""
        if any(part in path for part in _UPKEEP) or _is_in(path, list(self._view.caches)):
            return False
        if change in _FOLLOWS_LINKS and os.path.exists(path):
            return os.access(path, os.W_OK) or os.stat(path).st_uid == os.geteuid()
        return os.access(os.path.dirname(path), os.W_OK)


def _can_succeed(change: Change, path: str) -> bool:
    if change in (Change.WRITE, Change.OVERWRITE) and os.path.isdir(path):
        return False
    if os.path.lexists(path):
        return change is not Change.CREATE
    return change not in _NEEDS_A_FILE and os.path.isdir(os.path.dirname(path))


def _is_in(path: str, folders: list[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def refused(view: View) -> list[str]:
    """What a script was stopped from doing."""
    note = Path(view.folder, "refused")
    return os.fsdecode(note.read_bytes()).split("\0")[:-1] if note.exists() else []


def made_in_shared_memory(view: View) -> list[Path]:
    return [Path(SHARED_MEMORY, note.name) for note in Path(view.folder).glob("shared-memory/*")]
