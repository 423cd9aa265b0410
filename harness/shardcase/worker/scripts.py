"""Starting a user's program in a rank, as `python` or torchrun would have.

Nothing here imports torch. A rank that is a new interpreter leaves that to the program, which may
first want to set variables that torch reads. Whatever needs torch waits for that import.
"""

import contextlib
import os
import runpy
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NoReturn

from shardcase.worker import children, extensions, jobs, libraries, origins, process_group, views
from shardcase.worker.channel import Message, notify
from shardcase.worker.plan import LaunchPlan
from shardcase.worker.startup import after_import

_exit_at_once = os._exit
leave: Callable[[int], NoReturn] = sys.exit
"""How the script asked to end: with the interpreter's teardown, or without."""


def enter(plan: LaunchPlan) -> None:
    """The first thing that a rank does, while it still has a single thread."""
    if plan.view:
        views.enter(plan.view, plan.folder)
        views.in_each_interpreter(plan.view)
        for imported in libraries.AHEAD:
            imported.written.bring_along()
    os.chdir(plan.cwd)
    os.environ["PWD"] = plan.cwd


def run(plan: LaunchPlan, config: Message, job: Message) -> Message:
    os.environ.update(job["variables"])
    if plan.start == "on ranks":
        _stand_in_for_torchrun(config)
    if plan.start != "alone":
        after_import("torch", lambda: _prepare_torch(config))
    if plan.note_reads:
        origins.note_reads()
    process = children.begin(plan, config, job["seed"])
    try:
        with process.watched(), _minding_libraries(plan, process):
            _execute(plan)
    except SystemExit as exiting:
        if exiting.code not in (None, 0):
            raise
    finally:
        os._exit = _exit_at_once
        if versions := origins.imported_instead():
            notify(event="note", versions=versions)
    return {}


@contextlib.contextmanager
def _minding_libraries(plan: LaunchPlan, process: children.Process) -> Iterator[None]:
    """List the libraries for a template, and check on those that one has imported."""
    learner = libraries.Learner() if plan.list_libraries else None
    for imported in libraries.AHEAD:
        imported.pass_on_hooks()
        if imported.drew and plan.templates and plan.templates.stop_if_imports_draw:
            process.give_up(imports_draw=True)
        imported.watch_variables(lambda why: process.give_up(imported_too_early=why))
    try:
        yield
    finally:
        if learner:
            notify(event="note", libraries=learner.modules())
        for imported in libraries.AHEAD:
            if why := imported.what_came_too_late():
                notify(event="note", imported_too_early=why)


def _stand_in_for_torchrun(config: Message) -> None:
    variables = {
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": "none",
        "ROLE_RANK": str(config["rank"]),
        "ROLE_WORLD_SIZE": str(config["world_size"]),
    }
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    pid = os.getpid()

    def put_off(status: int) -> NoReturn:
        """Rank 0 holds the store, so it must not leave before the others have finished."""
        global leave
        is_main = threading.current_thread() is threading.main_thread()
        if os.getpid() != pid or not is_main:
            _exit_at_once(status)
        leave = _exit_at_once
        raise SystemExit(status)

    os._exit = put_off


def _prepare_torch(config: Message) -> None:
    extensions.watch()
    if config["device"].startswith("cuda") and config["backend"] == "gloo":
        process_group.refuse_what_gloo_cannot("cuda")


def _execute(plan: LaunchPlan) -> None:
    """`sys.argv` is changed in place, since a library that a template imported may hold it."""
    if plan.program.kind == "file":
        sys.argv[:] = [plan.program.name, *plan.arguments]
        jobs.import_file(plan.program.name, "__main__")
        return
    sys.argv[:] = ["-m", *plan.arguments]
    sys.path.insert(0, plan.cwd)
    sys.modules["__main__"] = ModuleType("__main__")
    # `run_module` would put the old `__main__` back while threads and exit handlers still need it.
    runpy._run_module_as_main(plan.program.name)  # type: ignore[attr-defined]
