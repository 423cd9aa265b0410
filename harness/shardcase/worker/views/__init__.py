"""A private view of the files: a script reads what the user can, and changes none of it.

Where the host allows `overlay` mounts, they do all of that. Elsewhere the script works in a
`mirror` of links and copies. A `guard` is then asked before each write: it turns a link into a
copy, or stops a write that would reach the real files. The guard hears of writes from the kernel
(`seccomp`) or, failing that, from the interpreter (`audit`). `landlock` has the kernel refuse
whatever the guard may have missed. A template, which outlives its launches, only pays a `visit`.
"""

import os
import tempfile

from shardcase.worker.plan import View
from shardcase.worker.views import audit, landlock, mirror, overlay, seccomp


def enter(view: View, meeting: str) -> None:
    """Put this process, which must have one thread, and all that it starts into the view.

    The ranks of one launch give the same `meeting` folder.
    """
    if view.protection == "overlay":
        overlay.enter(view, meeting)
        return
    os.environ.update(mirror.variables(view))
    tempfile.tempdir = None
    if view.protection == "landlock":
        landlock.restrict([view.folder, *view.shared, *view.caches.values()])
    if view.supervised:
        seccomp.hand_writes_to(seccomp.address(view))


def in_each_interpreter(view: View) -> None:
    """The part of a view that a new Python process does not inherit from its parent."""
    if view.protection == "overlay":
        overlay.rename_across_mounts()
    elif not view.supervised:
        audit.watch(view)


def inside(view: View | None, path: str) -> str:
    """What a script in the view calls that file of the user's."""
    if view is None or view.protection == "overlay":
        return path
    return mirror.inside(view, path)
