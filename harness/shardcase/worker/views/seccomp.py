"""Having the kernel (Linux 5.5 and later) hold each call that changes a file, until it is answered.

A rank installs the filter, which all its threads and children inherit, and sends the controller
the descriptor on which such calls arrive. The controller answers, because only an ancestor may read
a process's memory on most distributions. If it dies, the calls fail.
"""

import contextlib
import ctypes
import errno
import os
import platform
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from shardcase.worker.plan import View
from shardcase.worker.views import linux
from shardcase.worker.views.guard import WRITING_FLAGS, Change, Guard, change_of_open


class _Path(NamedTuple):
    """Which arguments of a call name a file, and what is done to it."""

    change: Change
    name: int | None
    folder: int | None = None
    """The descriptor that the name is relative to. With no name, it is the file itself."""
    at_flags: int | None = None
    open_flags: int | None = None


_CREATE, _REMOVE, _REPLACE = Change.CREATE, Change.REMOVE, Change.REPLACE
_ALTER, _ALTER_LINK = Change.ALTER, Change.ALTER_LINK
_RENAME_AT = (_Path(_REMOVE, 1, 0), _Path(_REPLACE, 3, 2))
# Each call's number on x86-64 and on ARM64, which lacks the older ones.
_CALLS: dict[str, tuple[int, int | None, tuple[_Path, ...]]] = {
    "open": (2, None, (_Path(Change.WRITE, 0, open_flags=1),)),
    "openat": (257, 56, (_Path(Change.WRITE, 1, 0, open_flags=2),)),
    "creat": (85, None, (_Path(Change.OVERWRITE, 0),)),
    "truncate": (76, 45, (_Path(_ALTER, 0),)),
    "mkdir": (83, None, (_Path(_CREATE, 0),)),
    "mkdirat": (258, 34, (_Path(_CREATE, 1, 0),)),
    "mknod": (133, None, (_Path(_CREATE, 0),)),
    "mknodat": (259, 33, (_Path(_CREATE, 1, 0),)),
    "symlink": (88, None, (_Path(_CREATE, 1),)),
    "symlinkat": (266, 36, (_Path(_CREATE, 2, 1),)),
    # A file could be written through its new name.
    "link": (86, None, (_Path(_ALTER, 0), _Path(_CREATE, 1))),
    "linkat": (265, 37, (_Path(_ALTER, 1, 0), _Path(_CREATE, 3, 2))),
    "unlink": (87, None, (_Path(_REMOVE, 0),)),
    "unlinkat": (263, 35, (_Path(_REMOVE, 1, 0),)),
    "rmdir": (84, None, (_Path(_REMOVE, 0),)),
    "rename": (82, None, (_Path(_REMOVE, 0), _Path(_REPLACE, 1))),
    "renameat": (264, 38, _RENAME_AT),
    "renameat2": (316, 276, _RENAME_AT),
    "chmod": (90, None, (_Path(_ALTER, 0),)),
    "fchmod": (91, 52, (_Path(_ALTER, None, 0),)),
    "fchmodat": (268, 53, (_Path(_ALTER, 1, 0),)),
    "fchmodat2": (452, 452, (_Path(_ALTER, 1, 0, at_flags=3),)),
    "chown": (92, None, (_Path(_ALTER, 0),)),
    "fchown": (93, 55, (_Path(_ALTER, None, 0),)),
    "lchown": (94, None, (_Path(_ALTER_LINK, 0),)),
    "fchownat": (260, 54, (_Path(_ALTER, 1, 0, at_flags=4),)),
    "utime": (132, None, (_Path(_ALTER, 0),)),
    "utimes": (235, None, (_Path(_ALTER, 0),)),
    "futimesat": (261, None, (_Path(_ALTER, 1, 0),)),
    "utimensat": (280, 88, (_Path(_ALTER, 1, 0, at_flags=3),)),
    "setxattr": (188, 5, (_Path(_ALTER, 0),)),
    "lsetxattr": (189, 6, (_Path(_ALTER_LINK, 0),)),
    "fsetxattr": (190, 7, (_Path(_ALTER, None, 0),)),
    "setxattrat": (463, 463, (_Path(_ALTER, 1, 0, at_flags=2),)),
    "removexattr": (197, 14, (_Path(_ALTER, 0),)),
    "lremovexattr": (198, 15, (_Path(_ALTER_LINK, 0),)),
    "fremovexattr": (199, 16, (_Path(_ALTER, None, 0),)),
    "removexattrat": (466, 466, (_Path(_ALTER, 1, 0, at_flags=2),)),
}
_UNREADABLE_CALLS = (425, 437)
"""io_uring_setup and openat2. They fail as on an older kernel, and programs then use the above."""
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""The kernel's code for each architecture, and the number of the call `seccomp` on it."""

# From linux/filter.h and linux/seccomp.h.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _NEW_LISTENER, _ONLY_KILLING_INTERRUPTS = 1, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_QUESTION, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_SYMLINK_NOFOLLOW = 0x100
_LONGEST_PATH = 4096


def _calls_here() -> dict[int, tuple[_Path, ...]]:
    on_arm = platform.machine() == "aarch64"
    numbered = {arm if on_arm else x86: paths for x86, arm, paths in _CALLS.values()}
    return {number: paths for number, paths in numbered.items() if number is not None}


_CALLS_HERE = _calls_here()


def address(view: View) -> str:
    """Of the controller's socket. It is abstract, because a path could be too long for one."""
    return f"\0{os.path.basename(view.folder)}"


def hand_writes_to(supervisor: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(supervisor)
        listener = _install()
        socket.send_fds(connection, [b"!"], [listener])
        os.close(listener)


def _install() -> int:
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, f"seccomp: the calls of {platform.machine()} are not known")
    machine, seccomp = _MACHINES[platform.machine()]
    missing = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    ask, allow = (_RETURN, 0, 0, _ASK), (_RETURN, 0, 0, _ALLOW)
    # An instruction is its code, how many to skip if true and if false, and its operand.
    program = [(_LOAD, 0, 0, _MACHINE_AT), (_IF_EQUAL, 1, 0, machine), missing]
    program.append((_LOAD, 0, 0, _NUMBER_AT))
    for number in _UNREADABLE_CALLS:
        program += [(_IF_EQUAL, 0, 1, number), missing]
    for number, paths in _CALLS_HERE.items():
        then = [ask]
        if (flags := paths[0].open_flags) is not None:  # reading costs nothing
            load = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * flags)
            then = [load, (_IF_ANY_BIT, 0, 1, WRITING_FLAGS), ask, allow]
        program += [(_IF_EQUAL, 0, len(then), number), *then]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    linux.give_up_new_privileges()
    with contextlib.suppress(OSError):  # Linux 5.19 and later
        flags = _NEW_LISTENER | _ONLY_KILLING_INTERRUPTS
        return linux.call("syscall", seccomp, _SET_FILTER, flags, header)
    return linux.call("syscall", seccomp, _SET_FILTER, _NEW_LISTENER, header)


def answer(listener: int, guard: Guard) -> None:
    """Take one waiting call, and let it go on or make it fail."""
    question = ctypes.create_string_buffer(_QUESTION.size)
    try:
        linux.call("ioctl", listener, _RECEIVE, question)
    except (FileNotFoundError, InterruptedError):  # the caller has gone
        return
    key, pid, _, number, _, _, *arguments = _QUESTION.unpack(question.raw)
    try:
        for change, path in _changes(pid, _CALLS_HERE[number], arguments):
            guard.before(change, path, pid)
        reply = _ANSWER.pack(key, 0, 0, _CONTINUE)
    except OSError as error:
        reply = _ANSWER.pack(key, 0, -(error.errno or errno.EIO), 0)
    with contextlib.suppress(FileNotFoundError):
        linux.call("ioctl", listener, _SEND, reply)


def _changes(
    pid: int, paths: tuple[_Path, ...], arguments: list[int]
) -> Iterator[tuple[Change, str]]:
    for path in paths:
        change: Change | None = path.change
        if path.open_flags is not None:
            change = change_of_open(arguments[path.open_flags])
        if path.at_flags is not None and arguments[path.at_flags] & _AT_SYMLINK_NOFOLLOW:
            change = Change.ALTER_LINK
        name, folder = "", f"/proc/{pid}/cwd"
        if path.name is not None and arguments[path.name]:
            name = _string_at(pid, arguments[path.name])
        if path.folder is not None:
            descriptor = ctypes.c_int(arguments[path.folder]).value
            if descriptor != linux.AT_FDCWD:
                folder = f"/proc/{pid}/fd/{descriptor}"
                if not name:  # the link in /proc is not what is meant
                    change = Change.ALTER
        if change:
            yield change, os.path.join(folder, name)


def _string_at(pid: int, place: int) -> str:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.fsdecode(os.pread(memory, _LONGEST_PATH, place).partition(b"\0")[0])
    finally:
        os.close(memory)
