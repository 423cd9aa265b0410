"""Landlock (Linux 5.19 and later): the kernel refuses every write outside some folders."""

import os
import struct

from shardcase.worker.views import linux

# From linux/landlock.h. The calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER = 1 << 13
_TRUNCATE = 1 << 14


def restrict(writable: list[str]) -> None:
    version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    # The first version, which would refuse every move between two folders, fails on `_REFER`.
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER
    if version >= 3:
        rights |= _TRUNCATE
    ruleset = linux.call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    try:
        for path in filter(os.path.isdir, [*writable, "/dev", "/proc", "/sys"]):
            folder = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights, folder)
            linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(folder)
        linux.give_up_new_privileges()
        linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
