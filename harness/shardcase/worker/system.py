"""Controls of this process. Those that only Linux has do nothing elsewhere."""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

_LINUX = sys.platform == "linux"
_libc = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20


def die_with_parent() -> None:
    """The signal comes when the parent *thread* exits, so ranks start from the main one."""
    if _LINUX:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of whatever a rank leaves behind, so that it can be found and ended."""
    if _LINUX:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children() -> list[int]:
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
            return [int(pid) for pid in listing.read().split()]
    except OSError:
        return []


def thread_names() -> list[str]:
    """Every thread but this one, native ones included."""
    names = []
    for task in Path("/proc/self/task").glob("*"):
        if task.name != str(os.getpid()):
            with contextlib.suppress(OSError):
                names.append((task / "comm").read_text().strip())
    return names


def stop_preempting() -> None:
    """Let a running thread finish its turn before a woken one takes the core.

    gloo's I/O thread spins while it waits for a lock. With more ranks than cores it would preempt
    the very thread that holds the lock, and spin for a whole time slice.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """For imports, which make many objects that last. Each collection would visit them in vain."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        if not gc.get_threshold()[0]:  # or a library has set its own
            gc.set_threshold(*thresholds)


def use_huge_pages() -> None:
    """Move the heap to huge pages (Linux 6.1+): fork and exit then walk far fewer page entries."""
    if not _LINUX:
        return
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, mode, _, _, _, *name = line.split()
        if mode == "rw-p" and name in ([], ["[heap]"]):
            start, end = (int(address, 16) for address in span.split("-"))
            for page in range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE):
                _libc.madvise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE_PAGE), _MADV_COLLAPSE)


def end_interpreter() -> NoReturn:
    """As an interpreter would: a checkpoint may still be in a thread, a handler or an open file."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for item in gc.get_objects():
        if issubclass(type(item), io.TextIOWrapper | io.BufferedWriter):
            with contextlib.suppress(ValueError, OSError):
                item.flush()
    os._exit(0)
