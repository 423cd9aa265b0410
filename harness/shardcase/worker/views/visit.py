"""An overlay view that a process enters and leaves again, as a template does for its imports.

Only root can go back from a mount namespace to the machine's own. Anybody can go back to one that
they made in a user namespace. So a template first moves into such a pair, where the files are the
real ones. All templates share the user namespace, or their ranks could not join each other's view.
"""

import contextlib
import io
import os
import signal
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from shardcase.worker.plan import View
from shardcase.worker.views import linux, overlay

_OWN_WORKING_FOLDER = 0x200


@dataclass
class Written:
    """What a visit has left behind in its view."""

    temporary: bytes = b""
    """An archive of what is new in the temporary folder. Libraries make folders there for later."""
    others: list[str] = field(default_factory=list)
    """Every other path that was made, changed or removed."""

    def bring_along(self) -> None:
        """In another view: make the same temporary files."""
        if self.temporary:
            with tarfile.open(fileobj=io.BytesIO(self.temporary)) as archive:
                archive.extraction_filter = lambda member, _: member
                archive.extractall("/", [m for m in archive if not os.path.lexists(f"/{m.name}")])


@cache
def user_namespace() -> int:
    """The descriptor of one in which mounts can be made. This process stays where it is."""
    if not (helper := os.fork()):
        try:
            overlay.unshare()
            os.kill(os.getpid(), signal.SIGSTOP)
        finally:
            os._exit(1)
    if not os.WIFSTOPPED(os.waitpid(helper, os.WUNTRACED)[1]):
        raise PermissionError("no namespace can be made for the private view of the files")
    try:
        return os.open(f"/proc/{helper}/ns/user", os.O_RDONLY)
    finally:
        os.kill(helper, signal.SIGKILL)
        os.waitpid(helper, 0)


def move_in(users: int) -> None:
    """Call it while the process has one thread, with the descriptor from `user_namespace`."""
    overlay.join_users(users)
    os.close(users)
    overlay.unshare()
    overlay.keep_mounts_to_itself()


@contextlib.contextmanager
def visiting(like: View, folder: str) -> Iterator[Written]:
    """Be in a new view `like` that one. It is kept in memory, mounted below `folder`."""
    written, cwd = Written(), os.getcwd()
    temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")  # `gettempdir` would fix it
    store = tempfile.mkdtemp(dir=folder)
    linux.call("mount", "tmpfs", store, "tmpfs", 0, None)
    view = replace(like, folder=store, memory=like.memory and store, caches={})
    with open("/proc/self/ns/mnt", "rb") as home:
        overlay.create(view)
        os.chdir(cwd)
        yield written
        linux.call("unshare", _OWN_WORKING_FOLDER)  # or a thread that was started would forbid it
        overlay.join_mounts(home.fileno())
    os.chdir(cwd)
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, file in overlay.changed(view):
                if os.path.dirname(name) == temporary and not os.path.lexists(name):
                    archive.add(file, name)
                else:
                    written.others.append(name)
        written.temporary = buffer.getvalue()
    overlay.unmount(store)
