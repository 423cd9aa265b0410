"""`python host.py KIND USER COMMAND...` runs a command as another kind of host would.

The system calls that such a host lacks fail, as they do under a container's own seccomp profile.
MOUNT=KIND:FOLDER:OPTIONS gives the command one more disk.
"""

import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path

from shardcase.worker.views import linux

NOBODY = 54321
"""Not 65534, which is what a user namespace shows for every owner that it does not know."""
UNSHARE, SECCOMP = {"x86_64": (272, 317), "aarch64": (97, 277)}.get(platform.machine(), (0, 0))
LANDLOCK = 444
LACKS = {
    "overlay": [],
    "landlock": [UNSHARE],
    "landlock alone": [UNSHARE, SECCOMP],
    "seccomp": [UNSHARE, LANDLOCK],
    "python": [UNSHARE, LANDLOCK, SECCOMP],
}


def forbid(calls):
    program = [(0x20, 0, 0, 0)]
    for number in calls:
        program += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    linux.give_up_new_privileges()
    linux.call("syscall", SECCOMP, 1, 0, struct.pack("HP", len(program), ctypes.addressof(code)))


def go_private():
    linux.call("unshare", 0x20000)
    linux.call("mount", None, "/", None, 0x44000, None)


def become_nobody():
    """Python may be installed in root's home. In a namespace of its own, nobody is shown it."""
    go_private()
    needed = [Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2]]
    opened = {path.resolve(): os.open(path, os.O_PATH) for path in needed}
    for path, descriptor in opened.items():
        for folder in reversed(path.parents):
            if folder.exists() and not folder.stat().st_mode & 0o001:
                linux.call("mount", "tmpfs", str(folder), "tmpfs", 0, "mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            linux.call("mount", f"/proc/self/fd/{descriptor}", str(path), None, 0x1000, None)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


if __name__ == "__main__":
    kind, user, *command = sys.argv[1:]
    if "MOUNT" in os.environ:
        go_private()
        disk, folder, options = os.environ["MOUNT"].split(":")
        linux.call("mount", disk, folder, disk, 0, options)
    if user == "nobody":
        become_nobody()
    if LACKS[kind]:
        forbid(LACKS[kind])
    os.execv(command[0], command)
