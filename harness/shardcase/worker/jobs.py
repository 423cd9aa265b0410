"""Running one job on a rank: a scenario's function, or a user's pickled one."""

import dataclasses
import importlib
import os
import random
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType

from shardcase.worker import origins, pickling, process_group
from shardcase.worker.channel import Message, notify
from shardcase.worker.text import clipped, encodable
from shardcase_fixtures import Context, reference

# A full-size model's list of mismatched shapes is about 100,000 characters.
_MESSAGE_LIMIT = 250_000
_FRAME_LIMIT = 200


def run(job: Message, context: Context) -> Message:
    try:
        return _run(job, context)
    finally:
        if "code" in job and (versions := origins.imported_instead()):
            notify(event="note", versions=versions)


def _run(job: Message, context: Context) -> Message:
    os.chdir(job["cwd"])
    for name, value in job["variables"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    context = dataclasses.replace(context, seed=job["seed"], workdir=Path(job["workdir"]))
    # Seeded before loading as well as after: importing a module may draw random numbers.
    _seed(context)
    if job["kind"] == "collectives":
        process_group.try_collectives(context)
        return {}
    if job["kind"] == "call":
        return _call(job, context)
    return _run_scenario(job, context)


def _seed(context: Context) -> None:
    """Forked ranks inherit one random state, which would hide a missing weight broadcast."""
    import torch

    random.seed(context.seed)
    torch.default_generator.manual_seed(context.seed)
    if context.device.type == "cuda":
        torch.cuda.manual_seed_all(context.seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(context.seed)


def _call(job: Message, context: Context) -> Message:
    sys.path[:] = job["path"]
    function, args, kwargs = pickling.load_call(job["blob"])
    _seed(context)
    return {"blob": pickling.dump_value(function(context, *args, **kwargs))}


def _run_scenario(job: Message, context: Context) -> Message:
    scenario = import_file(job["code"])
    _apply_shims(job["shims"], scenario)
    function = getattr(scenario, job["function"])
    reference.CHECKS.clear()
    reference.FAILED.clear()
    _seed(context)
    function(context, **job["params"])
    checks = [check | {"name": encodable(check["name"])} for check in reference.checks()]
    return {"checks": checks, "failed": sorted(reference.FAILED)}


def _apply_shims(shims: dict[str, str | None], scenario: ModuleType) -> None:
    """Applies each shim, unless its condition says that the machine has the real thing.

    Every condition is asked first, and once. Asked later, it would take an earlier shim's
    stand-in for the real thing.
    """
    conditions = dict.fromkeys(unless for unless in shims.values() if unless)
    holds = {unless: _shim_function(unless, scenario)() for unless in conditions}
    for name, unless in shims.items():
        if unless and holds[unless]:
            notify(event="note", unneeded=name)
        else:
            _shim_function(name, scenario)()


def _shim_function(name: str, scenario: ModuleType) -> Callable[[], object]:
    home, _, attribute = name.partition(".")
    shims = f"shardcase_fixtures.shims.{home}"
    function: Callable[[], object] = getattr(
        scenario if home == "scenario" else importlib.import_module(shims), attribute
    )
    return function


def import_file(path: str, name: str = "scenario") -> ModuleType:
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = path
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    # Compiled afresh: cached bytecode misses an edit that keeps the size within the same second.
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return module


def _is_ours(frame: FrameType) -> bool:
    ours = frame.f_globals.get("__package__") == __package__
    return ours or frame.f_globals.get("__name__") == "runpy"


def describe(error: BaseException, job: Message | None = None) -> Message:
    """An exception as a report, without the worker's own frames at the top."""
    start = error.__traceback__
    while start and _is_ours(start.tb_frame):
        start = start.tb_next
    frames = [
        (encodable(frame.f_code.co_filename), line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(start)
    ]
    try:
        message = str(error)
    except Exception:
        message = "<the exception's __str__ raised>"
    text = "".join(traceback.format_exception(type(error), error, start))
    return {
        "type": type(error).__name__,
        "message": encodable(clipped(message, _MESSAGE_LIMIT)),
        "difference": error.comparison["kind"] if isinstance(error, reference.Mismatch) else None,
        "frames": frames[-_FRAME_LIMIT:],
        "traceback": encodable(clipped(text, _MESSAGE_LIMIT)),
        "blob": pickling.dump_error(error) if job and job["kind"] == "call" else b"",
    }
