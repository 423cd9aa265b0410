"""Run by itself: enter a view, and fail unless it keeps a write from a real file."""

import contextlib
import json
import os
import sys

from shardcase.worker import views
from shardcase.worker.plan import View
from shardcase.worker.views.overlay import SHARED_MEMORY


def main(fields: str, real: str, project: str) -> None:
    """`real` is a folder with a file `kept`, which the caller looks at afterwards."""
    view = View(**json.loads(fields))
    needed = [folder for folder in (project, SHARED_MEMORY) if os.access(folder, os.W_OK)]
    try:
        views.enter(view, view.folder)
        views.in_each_interpreter(view)
        with open(views.inside(view, os.path.join(real, "kept")), "ab") as file:
            file.write(b"written")
        # An upper layer on the wrong kind of disk takes writes, but cannot hide a folder.
        os.rmdir(empty := views.inside(view, os.path.join(real, "empty")))
        os.mkdir(empty)
    except OSError as error:
        sys.exit(error.strerror)
    for folder in needed:
        with contextlib.suppress(OSError):
            if os.statvfs(folder).f_flag & os.ST_RDONLY:
                sys.exit(f"no overlay can be laid on {folder}")
