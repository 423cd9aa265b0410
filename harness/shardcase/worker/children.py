"""Watching each Python process of a user's program: the rank itself, and whatever it starts.

A program may train in a child process, or start all of its ranks itself. A new interpreter finds
the launch plan through a `sitecustomize`, and is then seeded and traced like a rank.

Every program is first started once for each rank. One that starts ranks of its own gives itself
away when two processes host one store, or when a child joins a group as another rank than it was
started for. The controller is told, and starts it again as a single process.
"""

import atexit
import contextlib
import functools
import inspect
import json
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import Any

from shardcase import tracing
from shardcase.worker import jobs, system, views
from shardcase.worker.channel import Channel, Message
from shardcase.worker.plan import LaunchPlan
from shardcase.worker.rendezvous import Ports
from shardcase.worker.startup import after_import, reach_children

_LAUNCH = "SHARDCASE_LAUNCH"
"""The variable that names the file in which a rank has left its plan."""
_QUESTIONS = (
    ("cuda", "is_available"),
    ("cuda", "device_count"),
    ("accelerator", "is_available"),
    ("accelerator", "device_count"),
    ("accelerator", "current_accelerator"),
    ("distributed", "is_nccl_available"),
)
"""The functions of torch by which a program learns that there is no GPU."""
_ASK_IN_PASSING = ("torch", "functorch", "shardcase", "shardcase_fixtures")


def begin(plan: LaunchPlan, config: Message, seed: int) -> "Process":
    """In a rank, before the program's first line."""
    launch = {name: config[name] for name in ("address", "group", "rank", "world_size")}
    launch |= {"pid": os.getpid(), "seed": seed - config["rank"]}
    if plan.trace is not None or (plan.view and not plan.view.supervised):
        file = Path(plan.folder, f"launch-{config['rank']}.json")
        file.write_text(json.dumps([asdict(plan), launch]), encoding="utf-8")
        os.environ[_LAUNCH] = str(file)
        reach_children()
    return Process(plan, launch)


def follow() -> None:
    """In a new interpreter below a rank, as it starts."""
    try:
        fields, launch = json.loads(Path(os.environ[_LAUNCH]).read_bytes())
    except (KeyError, FileNotFoundError):
        return
    plan = LaunchPlan.from_json(fields)
    if plan.view:
        views.in_each_interpreter(plan.view)
    if plan.trace is not None:
        Process(plan, launch).watch_to_the_end()


class Process:
    def __init__(self, plan: LaunchPlan, launch: Message) -> None:
        self._plan, self._launch = plan, launch
        self._tracer = contextlib.ExitStack()
        self._traced_pid: int | None = os.getpid()
        """The process that has yet to end the tracer. A fork inherits it without a duty to."""
        self._ports = Ports(plan.folder)
        if plan.start == "on ranks" and self._is_the_rank():
            self._ports.given_by_the_launcher(int(os.environ["MASTER_PORT"]))
        if plan.start != "alone":
            random.seed(self._seed())
            after_import("numpy.random", lambda: sys.modules["numpy.random"].seed(self._seed()))
            after_import("torch", self._on_torch)
        if plan.trace is not None:
            after_import("multiprocessing.process", self._follow_multiprocessing)

    def _is_the_rank(self) -> bool:
        return bool(os.getpid() == self._launch["pid"])

    def _seed(self) -> int:
        """The seed that this process would have had as one of our own ranks."""
        rank = int(os.environ.get("RANK", "0"))
        if multiprocessing := sys.modules.get("multiprocessing.process"):
            number = multiprocessing.current_process().name.rpartition("-")[2]
            if number.isdigit():  # SpawnProcess-1 is the first that its parent started
                rank += int(number) - 1
        return int(self._launch["seed"] + rank) % 2**32

    def _tell(self, **note: object) -> None:
        launch = self._launch
        with (
            contextlib.suppress(OSError),
            contextlib.closing(Channel.connect(launch["address"])) as channel,
        ):
            channel.send(event="note", group=launch["group"], rank=launch["rank"], **note)  # type: ignore[arg-type]

    def _on_torch(self) -> None:
        self._ports.redirect_stores(self._starts_own_ranks)
        if self._plan.stop_if_it_asks_for_a_gpu:
            self._watch_questions()
        if self._plan.trace is not None:
            self._watch_joining()
            self._tracer.enter_context(tracing.watching(self._plan.trace))
        torch = sys.modules["torch"]
        torch.default_generator.manual_seed(self._seed())
        torch.cuda.manual_seed_all(self._seed())  # it waits until a GPU is first used

    def give_up(self, **why: object) -> None:
        """End this rank with all that it has started, for the controller to start it otherwise."""
        self._tell(**why)
        with contextlib.suppress(ProcessLookupError):  # another of its children was quicker
            os.killpg(self._launch["pid"], signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    def _starts_own_ranks(self) -> None:
        if self._plan.start == "on ranks" and self._plan.trace is not None:
            self.give_up(starts_own_ranks=True)

    def _watch_questions(self) -> None:
        def watched(question: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(question)
            def ask(*args: Any, **kwargs: Any) -> Any:
                asker = sys._getframe(1).f_globals.get("__name__", "")
                if asker.partition(".")[0] not in _ASK_IN_PASSING:
                    self.give_up(asks_for_a_gpu=True)
                return question(*args, **kwargs)

            return ask

        for owner, name in _QUESTIONS:
            module = getattr(sys.modules["torch"], owner, None)
            if hasattr(module, name):
                setattr(module, name, watched(getattr(module, name)))

    def _watch_joining(self) -> None:
        dist = sys.modules["torch"].distributed
        if not dist.is_available():
            return
        c10d = dist.distributed_c10d
        real = c10d.init_process_group
        signature = inspect.signature(real)

        @functools.wraps(real)
        def init_process_group(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            self._joins(_given(given, "rank"), _given(given, "world_size"))
            return real(*args, **kwargs)

        dist.init_process_group = c10d.init_process_group = init_process_group
        if mesh := sys.modules.get("torch.distributed.device_mesh"):
            vars(mesh)["init_process_group"] = init_process_group

    def _joins(self, rank: int, world_size: int) -> None:
        self._traced_pid = os.getpid()
        expected = self._launch["rank"], self._launch["world_size"]
        # A helper process may make a group of one, and the ranks' own group is not its concern.
        if not self._is_the_rank() and world_size > 1 and (rank, world_size) != expected:
            self._starts_own_ranks()
        multiprocessing = sys.modules.get("multiprocessing.process")
        by_spawn = bool(multiprocessing and multiprocessing.parent_process())
        by_torchrun = "TORCHELASTIC_ERROR_FILE" in os.environ and not self._is_the_rank()
        self._tell(joined=world_size, started_by_the_program=by_spawn or by_torchrun)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """The tracer ends with the block, and swallows the exception by which it stops a script."""
        with self._tracer:
            yield

    def _end(self, error: BaseException | None) -> bool:
        """In a child. Returns whether `error` only stopped it, once it had taken enough steps."""
        if os.getpid() != self._traced_pid:  # a forked helper, such as a data loader's worker
            return False
        self._traced_pid = None
        try:
            if error is None:
                self._tracer.close()
            elif self._tracer.__exit__(type(error), error, error.__traceback__):
                self._tell(stopped=True)
                return True
        except Exception as own:
            self._report(own)
            raise
        if isinstance(error, SystemExit):  # mp.spawn turns a rank's exception into that
            error = error.__context__ if error.code else None
        if error:
            self._report(error)
        return False

    def _report(self, error: BaseException) -> None:
        """Its parent would say only that a child had failed."""
        report = jobs.describe(error)
        del report["blob"]
        dist = sys.modules.get("torch.distributed")
        rank = int(os.environ.get("RANK", "0"))
        if dist and dist.is_available() and dist.is_initialized():
            rank = dist.get_rank()
        self._tell(child_failed={"at": time.monotonic(), "rank": rank, **report})

    def watch_to_the_end(self) -> None:
        """For an interpreter whose main program we do not call ourselves."""
        show = sys.excepthook

        def on_uncaught(
            kind: type[BaseException], error: BaseException, traceback: TracebackType | None
        ) -> None:
            if self._end(error):
                system.end_interpreter()
            show(kind, error, traceback)

        def at_exit() -> None:
            # The program may have replaced our hook, as typer and rich do.
            if self._end(getattr(sys, "last_value", None)):
                atexit._clear()  # the others have run, since ours was the first to be registered
                system.end_interpreter()

        sys.excepthook = on_uncaught
        atexit.register(at_exit)

    def _follow_multiprocessing(self) -> None:
        """Its children catch their own exceptions, and a forked one runs no exit handler."""
        base = sys.modules["multiprocessing.process"].BaseProcess
        bootstrap = base._bootstrap

        def followed(process: Any, *args: Any, **kwargs: Any) -> Any:
            target = getattr(process, "_target", None)
            if getattr(target, "__name__", "") == "_worker_loop":  # a data loader's
                self._end(None)
            else:
                process.run = functools.partial(self._run_child, process.run)
            return bootstrap(process, *args, **kwargs)

        base._bootstrap = followed

    def _run_child(self, run: Callable[[], object]) -> None:
        try:
            run()
        except BaseException as error:
            if not self._end(error):
                raise
        else:
            self._end(None)


def _given(arguments: dict[str, Any], name: str) -> int:
    """An argument of `init_process_group`, or the variable that stands in for it."""
    value: int | None = arguments.get(name)
    if value is None or value < 0:
        return int(os.environ.get(name.upper(), "-1"))
    return value
