"""Run your own function on real ranks, in your own interpreter."""

import contextlib
import importlib.util
import math
import os
import pickle
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_args

import cloudpickle

from shardcase._support.masking import masked
from shardcase.emulation import limits
from shardcase.errors import CouldNotRun, UnmetNeed
from shardcase.launch.devices import EMULATED_VARIABLES
from shardcase.launch.gpus import driver
from shardcase.launch.options import DeviceChoice, Launcher
from shardcase.launch.outcome import Failure, Outcome
from shardcase.launch.placement import check_layout
from shardcase.launch.pool import Pool, Shape
from shardcase.launch.session import Session
from shardcase.worker.cuda_driver import driver_version
from shardcase.worker.pickling import dumps, load_error
from shardcase.worker.text import clipped

T = TypeVar("T")
_SHOWN = 8_000


class RankFailure(Exception):
    """A rank raised, died or hung.

    `rank` is the rank that caused it, and `seeds` and `logs` hold each rank's seed and output.
    What the rank raised is the `__cause__`, if it could be pickled.
    """

    def __init__(
        self,
        message: str,
        rank: int | None = None,
        seeds: Sequence[int] = (),
        logs: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.rank, self.seeds, self.logs = rank, list(seeds), list(logs)


class RankHang(RankFailure):
    """The ranks missed their deadline.

    `stacks` maps each rank to its Python stack. `rank` is the one that the others wait for, or None
    if none stands out.
    """

    stacks: dict[int, str]


class Ranks:
    """Runs functions on real processes in a real process group.

    launcher: "fork" from a server that has imported torch, "spawn", or "torchrun".
    device: "auto" is CUDA where there is a GPU, and the CPU otherwise. "emulated" gives each rank
        a `cuda` device on any machine. A kernel that cannot run there raises `UnmetNeed`.
    reuse: keep the ranks between launches, until one fails. Faster, but state carries over.
    seed: from which each rank's own seed is derived.
    preload: modules for the server to import once, instead of every rank each time.
    check_collectives: fail, naming the difference, when ranks disagree about a collective.
    """

    def __init__(
        self,
        *,
        launcher: Launcher = "fork",
        device: DeviceChoice = "auto",
        reuse: bool = False,
        seed: int = 0,
        preload: Sequence[str] = (),
        check_collectives: bool = False,
    ) -> None:
        for name, value, choices in (
            ("launcher", launcher, Launcher),
            ("device", device, DeviceChoice),
        ):
            if value not in get_args(choices):
                raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}")
        if isinstance(preload, str):
            raise TypeError(f"preload must be a list of module names, such as [{preload!r}]")
        if not isinstance(seed, int):
            raise TypeError(f"seed must be an integer, not {seed!r}")
        self._launcher, self._device, self._reuse, self._seed = launcher, device, reuse, seed
        self._preload, self._check_collectives = list(preload), check_collectives
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._closer: Callable[[], object] = lambda: None
        self._variables: dict[str, str] = {}
        self._changed: set[str] = set()
        self._warned = False
        self._last_forked: Shape | None = None

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End every process that this object started. A later `run` starts afresh."""
        self._closer()
        self._pool = None

    def run(
        self,
        function: Callable[..., T],
        world_size: int = 2,
        *,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        timeout: float = 60,
        ranks_per_node: int | None = None,
        check_collectives: bool | None = None,
    ) -> list[T]:
        """Call `function(ctx, *args, **kwargs)` on every rank, and return each rank's value.

        `timeout` is in seconds, from when the process group is up. `ranks_per_node` lays the ranks
        out as if on several machines. Raises `RankFailure`, or its subclass `RankHang`.
        """
        __tracebackhide__ = True
        check_layout(world_size, ranks_per_node)
        if not callable(function):
            raise TypeError(f"function must be callable, not {function!r}")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        blob = _pickled((function, tuple(args), dict(kwargs or {})))
        checked = self._check_collectives if check_collectives is None else check_collectives
        with self._lock:
            outcome = self._launch(blob, Shape(world_size, ranks_per_node, checked), timeout)
        if outcome.why_not_fork and not self._warned:
            self._warned = True
            warnings.warn(f"using spawn: {outcome.why_not_fork}", RuntimeWarning, stacklevel=2)
        if outcome.placement.why_not_nccl:
            message = f"using gloo: {outcome.placement.why_not_nccl}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        for rank, log in enumerate(outcome.logs):
            for line in masked(clipped(log, _SHOWN)).splitlines():
                print(f"[rank {rank}] {line}")
        if outcome.failure:
            error = outcome.failure.traceback or outcome.failure.message
            if self._device == "emulated" and (need := limits.unmet_need(error)):
                raise UnmetNeed(f"The function cannot be run here: {need}.")
            raise _exception(outcome.failure, outcome)
        return [_value(rank, outcome) for rank in range(world_size)]

    def _launch(self, blob: bytes, shape: Shape, timeout: float) -> Outcome:
        pool = self._pool if self._pool and self._pool.session.alive else self._open()
        # The server is older than this call, so ranks are told what has changed since.
        now = dict(os.environ)
        self._changed.update(name for name, _ in now.items() ^ self._variables.items())
        job = {
            "kind": "call",
            "blob": blob,
            "path": [str(entry) for entry in sys.path],
            "cwd": os.getcwd(),
            "workdir": str(pool.session.folder / "work"),
            "variables": {name: now.get(name) for name in self._changed},
        }
        # A shape that repeats, as it does under Hypothesis, will probably come again.
        then = shape if shape == self._last_forked else None
        outcome = pool.run(job, shape, timeout=timeout, seed=self._seed, then=then, wait=False)
        self._last_forked = shape if outcome.launcher == "fork" else None
        return outcome

    def _open(self) -> Pool:
        self.close()
        if not importlib.util.find_spec("torch"):
            raise CouldNotRun(f"Ranks run in this interpreter, and {sys.executable} has no torch.")
        self._variables, self._changed = dict(os.environ), set()
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        gpus, build, hooks = [], "", []
        emulated = self._device == "emulated"
        if emulated:
            from shardcase.environments import emulator
            from shardcase.environments.interpreter import probe

            interpreter = probe(Path(sys.executable), variables)
            hooks = [emulator.prepare(interpreter, partial(print, file=sys.stderr))]
            variables |= EMULATED_VARIABLES
        elif self._device == "cuda" or (self._device == "auto" and driver_version()):
            from shardcase.environments.interpreter import probe

            driver.cache_clear()  # the caller may have filled or freed a GPU since
            interpreter = probe(Path(sys.executable), variables)
            gpus, build = interpreter.gpus_for(self._device), interpreter.fingerprint
        preload = ["cloudpickle", *self._preload]
        session = Session(
            sys.executable,
            variables,
            launcher=self._launcher,
            preload=preload,
            on_cuda=emulated or bool(gpus),
            before_torch=hooks,
        )
        (session.folder / "work").mkdir()
        self._pool = Pool(session, gpus, build, reuse=self._reuse, emulated=emulated)
        self._closer = weakref.finalize(self, session.close)
        return self._pool


_rewritten: tuple[int, list[ModuleType]] = (0, [])


def _pickled(call: object) -> bytes:
    """Test modules travel by value: importing one anew would lose pytest's rewritten asserts."""
    global _rewritten
    if _rewritten[0] != len(sys.modules):
        _rewritten = (len(sys.modules), list(filter(_is_test_module, list(sys.modules.values()))))
    with contextlib.ExitStack() as registered:
        already = cloudpickle.list_registry_pickle_by_value()
        for module in _rewritten[1]:
            if module.__name__ not in already and module.__name__ in sys.modules:
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return dumps(call)
        except Exception as error:
            raise TypeError(
                f"The function, its arguments or a variable that it uses cannot be pickled: "
                f"{error}. Create that object inside the function."
            ) from error


def _is_test_module(module: object) -> bool:
    names = vars(module) if type(module) is ModuleType else {}
    plugin = "site-packages" in str(names.get("__file__")) or "__path__" in names
    return "@pytest_ar" in names and not plugin and not names["__name__"].startswith("shardcase")


def _value(rank: int, outcome: Outcome) -> Any:
    try:
        return pickle.loads(outcome.reports[rank]["blob"])
    except Exception as error:
        message = f"rank {rank} returned a value that cannot be unpickled: {error!r}"
        raise RankFailure(message, rank, outcome.seeds, outcome.logs) from error


def _exception(failure: Failure, outcome: Outcome) -> RankFailure:
    facts = (failure.rank, outcome.seeds, outcome.logs)
    if failure.kind == "hang":
        hang = RankHang(failure.message, *facts)
        hang.stacks = {rank: "\n".join(map(str, stack)) for rank, stack in failure.stacks.items()}
        return hang
    cause, comparison = load_error(failure.blob)
    what = failure.message
    if failure.kind == "exception":
        what = f"raised {failure.type}: {clipped(failure.message, _SHOWN)}"
    who = f"rank {failure.rank} of {len(outcome.seeds)} (seed {outcome.seeds[failure.rank or 0]})"
    parts = [f"{who} {what}", _pytest_diff(comparison), clipped(failure.traceback, _SHOWN).rstrip()]
    error = RankFailure(masked("\n\n".join(filter(None, parts))), *facts)
    error.__cause__ = cause
    return error


def _pytest_diff(comparison: tuple[str, object, object] | None) -> str:
    explain = getattr(sys.modules.get("_pytest.assertion.util"), "_reprcompare", None)
    text = explain(*comparison) if explain and comparison else None
    return clipped(text.replace("\n~", "\n  ").replace("%%", "%"), _SHOWN) if text else ""
