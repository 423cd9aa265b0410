"""Hearing of writes from the interpreter, where the kernel cannot tell of them.

That covers Python code, and the two native writers that every training script uses. Other native
code is not heard. Nor are programs that are not Python, so only harmless ones may be started.
"""

import fcntl
import os
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Iterator
from typing import Any

from shardcase.worker.plan import View
from shardcase.worker.startup import after_import
from shardcase.worker.views.guard import Change, Guard, change_of_open

# For each path of an event: what is done to it, its position, and that of its folder's descriptor.
_EVENTS: dict[str, tuple[tuple[Change, int, int | None], ...]] = {
    "os.mkdir": ((Change.CREATE, 0, 2),),
    "os.symlink": ((Change.CREATE, 1, 2),),
    "os.link": ((Change.ALTER, 0, 2), (Change.CREATE, 1, 3)),
    "os.remove": ((Change.REMOVE, 0, 1),),
    "os.rmdir": ((Change.REMOVE, 0, 1),),
    "os.rename": ((Change.REMOVE, 0, 2), (Change.REPLACE, 1, 3)),
    "os.truncate": ((Change.ALTER, 0, None),),
    "os.chmod": ((Change.ALTER, 0, 2),),
    "os.chown": ((Change.ALTER, 0, 3),),
    "os.utime": ((Change.ALTER, 0, 3),),
    "os.setxattr": ((Change.ALTER, 0, None),),
    "os.removexattr": ((Change.ALTER, 0, None),),
    "sqlite3.connect": ((Change.WRITE, 0, None),),
    "shardcase.save": ((Change.OVERWRITE, 0, None),),
}
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
# What libraries run in order to look at the machine, or to compile into their own folders.
_HARMLESS = re.compile(
    r"([\w.-]+-)?(cc|gcc|g\+\+|c\+\+|clang|clang\+\+|ld)(-[\d.]+)?|nvcc|ptxas|cuobjdump|ninja|objdump"
    r"|nvidia-smi|rocminfo|ldconfig|ldd|lscpu|nproc|uname|hostname|sysctl|sw_vers|which|file|df"
    r"|getconf|pkg-config|openssl|ls|cat|grep|head|tail|wc|echo|sleep|true|false|torch_shm_manager"
)
_GITS_QUESTIONS = ("--version", "describe", "diff", "log", "rev-parse", "show", "status")


def watch(view: View) -> None:
    guard, state = Guard(view), threading.local()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS and not _is_safe_to_start(words := _command(event, arguments)):
            guard.stop(f"starting `{shlex.join(words)}`, whose writes cannot be seen", os.getpid())
        if (event != "open" and event not in _EVENTS) or getattr(state, "guarding", False):
            return
        state.guarding = True  # the guard writes too
        try:
            for change, path in _changes(event, arguments):
                guard.before(change, path, os.getpid())
        finally:
            state.guarding = False

    sys.addaudithook(hook)
    after_import("torch", _announce_torch_save)
    after_import("safetensors", _announce_safetensors)


def _command(event: str, arguments: tuple[Any, ...]) -> list[str]:
    if event == "os.system":
        return ["sh", "-c", os.fsdecode(arguments[0])]
    if event == "os.spawn":
        arguments = arguments[1:]
    return [os.fsdecode(word) for word in [arguments[0], *arguments[1][1:]]]


def _is_safe_to_start(words: list[str]) -> bool:
    name = os.path.basename(words[0])
    if name in ("sh", "bash") and words[1:2] == ["-c"] and len(words) == 3:
        line = re.sub(r"\d?> ?(/dev/null|&\d)", "", words[2])
        commands = [command.split() for command in re.split(r"[;|&\n]+", line)]
        is_plain = not re.search(r"[>`(]", line)
        return is_plain and all(map(_is_safe_to_start, filter(None, commands)))
    if name == "git":
        return any(word in _GITS_QUESTIONS for word in words[1:4])
    if name.startswith("python") or _HARMLESS.fullmatch(name):
        return True
    if not (found := shutil.which(words[0])):  # starting it fails by itself
        return not os.path.exists(words[0])
    with open(found, "rb") as program:
        return bool(re.match(rb"#!.*python", program.readline(1024)))


def _changes(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[Change, str]]:
    if event == "open":
        change = change_of_open(arguments[2])
        if change and not isinstance(arguments[0], int):
            yield change, _absolute(arguments[0], -1)
        return
    for change, name, folder in _EVENTS[event]:
        yield change, _absolute(arguments[name], -1 if folder is None else arguments[folder])


def _absolute(name: Any, folder: int) -> str:
    if isinstance(name, int):
        return _path_of(name)
    path = os.fsdecode(name)
    if os.path.isabs(path):
        return path
    return os.path.join(os.getcwd() if folder < 0 else _path_of(folder), path)


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{descriptor}"


def _announce_torch_save() -> None:
    writer = sys.modules["torch"]._C.PyTorchFileWriter
    real = writer.__init__

    def announcing(self: object, target: object, *args: Any, **kwargs: Any) -> None:
        if isinstance(target, str):
            sys.audit("shardcase.save", target)
        real(self, target, *args, **kwargs)

    writer.__init__ = announcing


def _announce_safetensors() -> None:
    real = getattr(sys.modules["safetensors"], "serialize_file", None)

    def announcing(tensor_dict: object, filename: Any, *args: Any, **kwargs: Any) -> object:
        sys.audit("shardcase.save", filename)
        assert real
        return real(tensor_dict, filename, *args, **kwargs)

    # Its module for each framework takes the function by name, and may have done so already.
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == "safetensors" and "serialize_file" in vars(module):
            vars(module)["serialize_file"] = announcing
