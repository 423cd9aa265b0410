"""The view as overlay mounts, in a mount namespace that only the ranks of one launch are in.

Every file system is first made read-only, and then covered by an overlay whose upper layer takes
the writes. So a mount that cannot be covered refuses a write, and never lets it through. The
mounts go when the last process in the namespace does, however it ends.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import os
import re
import shutil
import stat
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from shardcase.worker.plan import View
from shardcase.worker.views import linux

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE, _SLAVE = 0x1000, 0x4000, 0x40000, 0x80000
_DETACH = 2
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY = 442, 0x8000, 1
_CAPABILITIES_VERSION = 0x20080522
_KERNELS_OWN = ("/proc", "/sys", "/dev")
SHARED_MEMORY = "/dev/shm"
_COPIED_BYTES = 1 << 20
_ENTRIES_LOOKED_AT = 200
_has_joined_users = False


def enter(view: View, meeting: str) -> None:
    """The first rank to arrive makes the mounts, and the others join it."""
    with open(os.path.join(meeting, "namespace"), "a+", encoding="ascii") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        note.seek(0)
        if first := note.read():
            _join(first)
        else:
            create(view)
            note.write(str(os.getpid()))
    if os.geteuid() != 0:
        # A user namespace grants every capability, with which a read-only file could be written.
        linux.call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))


def _join(pid: str) -> None:
    with open(f"/proc/{pid}/ns/user", "rb") as users, open(f"/proc/{pid}/ns/mnt", "rb") as mounts:
        join_users(users.fileno())
        join_mounts(mounts.fileno())


def join_users(namespace: int) -> None:
    global _has_joined_users
    if not os.path.samestat(os.fstat(namespace), os.stat("/proc/self/ns/user")):
        linux.call("setns", namespace, _NEW_USERS)
        _has_joined_users = True


def join_mounts(namespace: int) -> None:
    linux.call("setns", namespace, _NEW_MOUNTS)


def keep_mounts_to_itself() -> None:
    """What an automounter adds outside this namespace still arrives in it."""
    linux.call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)


def unmount(folder: str) -> None:
    linux.call("umount2", folder, _DETACH)


def create(view: View) -> None:
    """Move this process into a new namespace with the view's mounts."""
    privileged = unshare()
    linux.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    tree = _Tree(view, privileged)
    tree.build()
    os.chdir(tree.root)
    linux.call("pivot_root", ".", ".")
    unmount(".")
    os.chdir("/")


def is_foreign(facts: os.stat_result) -> bool:
    """Whether an overlay would refuse to change a file with this owner, or anything below it.

    A user's namespace knows only their own user and primary group, so no copy can be given others.
    """
    return os.geteuid() != 0 and (facts.st_uid, facts.st_gid) != (os.geteuid(), os.getegid())


def nearest_foreign_folder(path: str) -> str | None:
    """The top of an overlay is never copied, so such a folder needs an overlay of its own."""
    for folder in (Path(path), *Path(path).parents):
        if os.path.isdir(folder) and is_foreign(folder.stat()):
            return str(folder)
    return None


def unshare() -> bool:
    """Make a mount namespace. Returns whether that took no user namespace."""
    with contextlib.suppress(PermissionError):
        linux.call("unshare", _NEW_MOUNTS)
        return not _has_joined_users
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        _unshare_as_root()
        return False
    linux.call("unshare", _NEW_USERS | _NEW_MOUNTS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return False


def _unshare_as_root() -> None:
    """A container's root reads everybody's files, and must be able to in its namespace too.

    Only a process that stays outside may map every user into it.
    """
    pid = os.getpid()
    wait, go = os.pipe()
    if not (helper := os.fork()):
        try:
            os.close(go)
            os.read(wait, 1)
            for name in ("uid_map", "gid_map"):
                spans = map(str.split, Path("/proc/self", name).read_text().splitlines())
                same = "".join(f"{first} {first} {count}\n" for first, _, count in spans)
                Path(f"/proc/{pid}/{name}").write_text(same)
            os._exit(0)
        finally:
            os._exit(1)
    try:
        linux.call("unshare", _NEW_USERS | _NEW_MOUNTS)
    finally:
        os.close(go)
        os.close(wait)
        status = os.waitpid(helper, 0)[1]
    if status:
        raise PermissionError(errno.EPERM, "users cannot be mapped into a namespace")


class _Tree:
    """The file system that the script will see, built below `root`."""

    def __init__(self, view: View, privileged: bool) -> None:
        self._view = view
        self.root = os.path.join(view.folder, "root")
        self._kinds = _mounts()
        self._points = {*self._kinds, *view.foreign, *_KERNELS_OWN} - {"/"}
        # Without `volatile`, unmounting waits until the whole disk below has been written out.
        # Only a privileged mount can record that a folder was renamed.
        self._options = "volatile,index=off,metacopy=off,"
        self._options += "redirect_dir=on" if privileged else "userxattr"

    def build(self) -> None:
        os.makedirs(self.root, exist_ok=True)
        self._show("/")
        self._cover("/")
        for path in _KERNELS_OWN:
            self._bind(path, path)
        if self._view.memory and self._show(SHARED_MEMORY):
            self._cover(SHARED_MEMORY)
        for path, store in sorted(self._view.caches.items()):
            with contextlib.suppress(OSError):  # it is then as private as any other folder
                self._add_cache(path, store)
        for path in _sockets():  # one cannot be connected to through an overlay
            with contextlib.suppress(OSError):
                self._bind(path, path)
        for path in self._view.shared:
            if not os.path.isdir(self.root + path):  # an earlier leg may have emptied /tmp
                os.makedirs(self.root + path)
            linux.call("mount", path, self.root + path, None, _BIND, None)

    def _bind(self, source: str, path: str) -> None:
        linux.call("mount", source, self.root + path, None, _BIND | _RECURSIVE, None)

    def _show(self, path: str) -> bool:
        """Put the real thing in its place, read-only, with all that is mounted below it."""
        try:
            self._bind(path, path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        change = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        target = self.root + path
        linux.call("syscall", _MOUNT_SETATTR, linux.AT_FDCWD, target, _AT_RECURSIVE, change, 32)
        return True

    def _points_below(self, path: str) -> list[str]:
        """The topmost of the mount points below it."""
        found: list[str] = []
        for point in sorted(self._points):
            is_below = point.startswith(path.rstrip("/") + "/")
            if is_below and not any(point.startswith(f"{above}/") for above in found):
                found.append(point)
        return found

    def _cover(self, path: str) -> None:
        """Make a folder that is shown read-only writable in private, as far as the kernel lets."""
        if path in _KERNELS_OWN:
            return
        below = self._points_below(path)
        # Looking into an automounter's folder would mount all that it lists.
        if self._kinds.get(path) == "autofs" or not _could_take_a_write(path, below):
            for point in below:
                self._cover(point)
        elif self._overlay(path, path, self._layer(path)):
            for point in below:
                if self._show(point):
                    self._cover(point)
        elif below:
            self._cover_in_pieces(path)

    def _cover_in_pieces(self, path: str) -> None:
        """Only root may lay an overlay on a folder with mounts below it, such as `/`."""
        try:
            entries = list(os.scandir(path))
        except PermissionError:
            for point in self._points_below(path):
                self._cover(point)
            return
        if os.access(path, os.W_OK):
            with contextlib.suppress(OSError):
                self._stand_in_for(path, entries)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                self._cover(entry.path)

    def _stand_in_for(self, path: str, entries: list[os.DirEntry[str]]) -> None:
        """An overlay on a shallow copy, so that new files can be made in such a folder too."""
        layer = self._layer(path)
        copy = tempfile.mkdtemp(dir=layer)
        mounted = []
        for entry in entries:
            target = os.path.join(copy, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry), target)
            elif entry.is_dir():
                os.mkdir(target)
                mounted.append(entry.path)
            elif _is_quick_to_copy(entry):
                shutil.copy2(entry, target)
            else:
                Path(target).touch()
                mounted.append(entry.path)
        if self._overlay(copy, path, layer):
            for each in mounted:
                self._show(each)

    def _add_cache(self, path: str, store: str) -> None:
        if not os.path.isdir(path):
            os.makedirs(self.root + path, exist_ok=True)
            os.makedirs(os.path.join(store, "upper"), exist_ok=True)
            self._bind(os.path.join(store, "upper"), path)
        elif not self._points_below(path):
            self._overlay(path, path, store)

    def _layer(self, path: str) -> str:
        """The folder that keeps what is written below that path, from one leg to the next."""
        home = self._view.folder
        if Path(path).is_relative_to(SHARED_MEMORY):
            home = self._view.memory
        layer = os.path.join(home, "layers", hashlib.sha256(os.fsencode(path)).hexdigest()[:16])
        if not os.path.isdir(layer):
            os.makedirs(layer)
            os.symlink(path, os.path.join(layer, "covers"))
        return layer

    def _overlay(self, lower: str, path: str, layer: str) -> bool:
        upper = os.path.join(layer, "upper")
        if not os.path.isdir(upper):
            # It lends the overlay's top its mode, and belongs to us whoever owns the real one.
            os.mkdir(upper)
            mode = stat.S_IMODE(os.stat(path).st_mode) | stat.S_IRWXU
            os.chmod(upper, mode if os.access(path, os.W_OK) else mode & ~0o222)
        work = tempfile.mkdtemp(dir=layer)  # a volatile mount's cannot be used twice
        # Descriptors, because the options have no room for a comma or a colon in a name.
        folders = [os.open(folder, os.O_PATH) for folder in (lower, upper, work)]
        names = [f"/proc/self/fd/{folder}" for folder in folders]
        options = f"lowerdir={names[0]},upperdir={names[1]},workdir={names[2]},{self._options}"
        try:
            linux.call("mount", "overlay", self.root + path, "overlay", 0, options)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False
        finally:
            for folder in folders:
                os.close(folder)
        # The kernel leaves it with no permissions, which makes removing the view slow.
        os.chmod(os.path.join(work, "work"), stat.S_IRWXU)
        return True


def _could_take_a_write(folder: str, below: list[str]) -> bool:
    """Each overlay takes a few milliseconds, and most of a machine's folders need none."""
    if not (os.path.isdir(folder) and os.access(folder, os.X_OK)):
        return False
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        return False
    # Libraries try to write beside their own code, and expect the error that they usually get.
    if below or os.access(folder, os.W_OK) or Path(sys.prefix).is_relative_to(folder):
        return True
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        entries = list(islice(listing, _ENTRIES_LOOKED_AT))
        is_all_foreign = all(is_foreign(each.stat(follow_symlinks=False)) for each in entries)
        return len(entries) == _ENTRIES_LOOKED_AT or not is_all_foreign
    return True


def _is_quick_to_copy(entry: os.DirEntry[str]) -> bool:
    return entry.is_file() and os.access(entry, os.R_OK) and entry.stat().st_size <= _COPIED_BYTES


def _mounts() -> dict[str, str]:
    """The kind of file system at each mount point."""
    kinds = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
        kinds[os.fsdecode(point)] = os.fsdecode(fields[fields.index(b"-") + 1])
    return kinds


def _sockets() -> set[str]:
    """Those of the machine's services, such as the GPU's daemons and the lookup of users."""
    listed = re.findall(rb" (/.*)", Path("/proc/net/unix").read_bytes())
    paths = (os.path.realpath(os.fsdecode(path)) for path in set(listed))
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.stat(path).st_mode):
                found.add(path)
    return found


def written(view: View) -> Iterator[tuple[str, Path]]:
    """Each file that was written in the view: the script's name for it, and where it is."""
    for home in filter(None, (view.folder, view.memory)):
        for layer in Path(home).glob("layers/*"):
            covered = (layer / "covers").readlink()
            for folder, _, names in os.walk(layer / "upper"):
                for file in (Path(folder, name) for name in names):
                    if stat.S_ISREG(file.lstat().st_mode):  # a deletion is marked by a device
                        yield str(covered / file.relative_to(layer / "upper")), file


def changed(view: View) -> Iterator[tuple[str, Path]]:
    """Like `written`, but with deletions and links, and with a new folder in place of its files."""

    def below(name: Path, folder: Path) -> Iterator[tuple[str, Path]]:
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink() and (name / entry.name).is_dir():
                yield from below(name / entry.name, entry)
            else:
                yield str(name / entry.name), entry

    for home in {view.folder, view.memory} - {""}:
        for layer in Path(home).glob("layers/*"):
            yield from below((layer / "covers").readlink(), layer / "upper")


def rename_across_mounts() -> None:
    """Have `os.rename` copy where the view, and not the user's disks, keeps it from renaming.

    One disk may be several overlays, and a user's overlay cannot rename a folder that was there.
    """

    def copying(rename: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(rename)
        def move(src: Any, dst: Any, **options: Any) -> None:
            try:
                rename(src, dst, **options)
            except OSError as error:
                if error.errno != errno.EXDEV or options:
                    raise
                _move_by_copying(os.fsdecode(src), os.fsdecode(dst), rename)

        return move

    os.rename, os.replace = copying(os.rename), copying(os.replace)


def _move_by_copying(source: str, target: str, rename: Callable[..., None]) -> None:
    """The target still appears all at once, and is refused where a rename would refuse it."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(target))) as beside:
        copy = os.path.join(beside, "copy")
        if os.path.isdir(source) and not os.path.islink(source):
            shutil.copytree(source, copy, symlinks=True)
            rename(copy, target)
            shutil.rmtree(source)
        else:
            shutil.copy2(source, copy, follow_symlinks=False)
            rename(copy, target)
            os.unlink(source)
