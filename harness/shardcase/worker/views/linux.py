"""Calling the C library and the kernel, for what Python 3.10 has no function for."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_NO_NEW_PRIVS = 38
AT_FDCWD = -100


def call(function: str, *arguments: object) -> int:
    """Raises `OSError` as the functions of `os` do. A string stands for a path."""
    converted: list[object] = []
    for argument in arguments:
        if isinstance(argument, str):
            converted.append(os.fsencode(argument))
        elif isinstance(argument, int):
            converted.append(ctypes.c_long(argument))
        else:
            converted.append(argument)
    result: int = getattr(_libc, function)(*converted)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result


def give_up_new_privileges() -> None:
    """The kernel lets a process restrict itself only after this."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
