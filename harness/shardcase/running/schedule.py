"""Many tasks: grouped by environment, and run side by side here or as jobs of a Slurm array."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import psutil

from shardcase.environments import downloads
from shardcase.environments.spec import Spec
from shardcase.launch.gpus import Gpu, driver
from shardcase.launch.options import DeviceChoice, Launcher
from shardcase.results.folder import RunFolder
from shardcase.running.runner import Runner, Settings
from shardcase.running.slurm import JobArray, Report


class Task(Protocol):
    """A variant to run, or a property to search. It is pickled to reach a Slurm job."""

    @property
    def name(self) -> str:
        """Up to any `/`, it names the Slurm job."""

    @property
    def spec(self) -> Spec: ...

    @property
    def ranks(self) -> int:
        """Its largest launch."""

    @property
    def waits(self) -> bool:
        """Whether it is meant to hang, and so spends its time idle, until its deadline."""

    def run(self, runner: Runner, so_far: Callable[[Any], None]) -> Any:
        """Returns its record. A long one passes the unfinished record to `so_far` as it goes."""

    def cut_short(self, record: Any, why: str) -> Any:
        """Its record when its job ended early. `record` is the last unfinished one, or None."""


class Observer(Protocol):
    def say(self, message: str) -> None: ...

    def started(self, task: Task) -> None: ...

    def reported(self, task: Task, record: Any, total: int | None) -> None:
        """`total` is the number of tasks, and comes only with a final record."""


T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class Scheduler:
    """Making one checks the options, so that what cannot work fails before anything is written."""

    device: DeviceChoice = "auto"
    launcher: Launcher = "fork"
    python: str | None = None
    jobs: int = 1
    array: JobArray | None = None
    download: bool = True
    given: Sequence[str] = ()
    """`--with` values to lay over `python`."""

    def __post_init__(self) -> None:
        if not self.array:  # otherwise the device and the interpreter are the nodes' business
            _ = self.settings

    @cached_property
    def settings(self) -> Settings:
        return Settings.checked(self.device, self.launcher, self.python, self.download, self.given)

    def run(
        self,
        tasks: Sequence[Task],
        folder: RunFolder[Any],
        keep: Callable[[Any], None],
        observer: Observer,
    ) -> None:
        """`keep` puts each record in the folder's document. An interrupt leaves it unfinished."""
        missing = folder.document.missing
        missing += [task.name for task in tasks]
        folder.save()

        def report(task: Task, record: Any, final: bool) -> None:
            with folder.changing:
                keep(record)
                if final:
                    missing.remove(task.name)
                folder.save(urgent=False)
                observer.reported(task, record, len(tasks) if final else None)

        with contextlib.suppress(KeyboardInterrupt), folder:
            specs = [] if self.python else [task.spec for task in tasks]
            if coming := downloads.announcement(specs, other_torch=self.download):
                observer.say(coming)
            if self.array and tasks:
                self._submit(self.array, tasks, folder.path or Path(), report, observer)
            elif tasks:
                self._run_here(tasks, report, observer)

    def _run_here(
        self, tasks: Sequence[Task], report: Callable[[Task, Any, bool], None], observer: Observer
    ) -> None:
        gpus = [] if self.device in ("cpu", "emulated") else driver().gpus
        ranks, grouped = 1, batches(tasks)
        if gpus and self.jobs > 1:
            ranks = max(task.ranks for task in tasks)
        lanes = jobs = job_count(min(self.jobs, len(grouped)), usable_cores(), gpus, ranks)
        if jobs > 1:
            # The longest go first, or one of them would end the run with the other cores idle.
            grouped.sort(key=lambda batch: (_waits(batch), len(batch)), reverse=True)
            if not gpus:  # while a hang waits for its deadline, a spare lane has its core
                lanes += min(jobs, sum(map(_waits, grouped)))
        waiting: queue.SimpleQueue[list[Task]] = queue.SimpleQueue()
        for batch in grouped:
            waiting.put(batch)
        cores, stopping = threading.Semaphore(jobs), threading.Event()

        def heard(task: Task, record: Any, final: bool = False) -> None:
            if stopping.is_set():  # what the interruption cut short is no result
                raise KeyboardInterrupt
            report(task, record, final)

        def work(job: tuple[int, int]) -> None:
            with (
                cores,
                Runner(replace(self.settings, job=job), observer.say) as runner,
                contextlib.suppress(queue.Empty),
            ):
                while True:
                    for task in waiting.get_nowait():
                        observer.started(task)
                        with _lent(cores) if task.waits else contextlib.nullcontext():
                            heard(task, task.run(runner, partial(heard, task)), final=True)

        if jobs == 1:
            work((0, 1))
            return
        with ThreadPoolExecutor(lanes) as pool:
            futures = [pool.submit(work, (lane, lanes)) for lane in range(lanes)]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                stopping.set()
                while wait(futures, timeout=0.1).not_done:
                    _end_children()
                raise

    def _submit(
        self,
        array: JobArray,
        tasks: Sequence[Task],
        folder: Path,
        report: Callable[[Task, Any, bool], None],
        observer: Observer,
    ) -> None:
        jobs: dict[str, list[Task]] = {}
        for task in tasks:
            jobs.setdefault(task.name.partition("/")[0], []).append(task)

        def merge(name: str, reports: dict[str, tuple[Any, bool]], how: str) -> None:
            for task in jobs[name]:
                record, final = reports.get(task.name, (None, False))
                if not final:
                    record = task.cut_short(record, how)
                report(task, record, True)

        options = self.device, self.launcher, self.python, self.download, self.given
        calls = {name: partial(_run_on_a_node, options, own) for name, own in jobs.items()}
        array.run(calls, max(task.ranks for task in tasks), folder, observer.say, merge)


def _waits(batch: Sequence[Task]) -> bool:
    return any(task.waits for task in batch)


@contextlib.contextmanager
def _lent(cores: threading.Semaphore) -> Iterator[None]:
    cores.release()
    try:
        yield
    finally:
        cores.acquire()


def _run_on_a_node(options: tuple[Any, ...], tasks: Sequence[Task], report: Report) -> None:
    with Runner(Settings.checked(*options), print) as runner:
        for task in (task for batch in batches(tasks) for task in batch):
            report(task.name, task.run(runner, partial(report, task.name)), True)


def batches(tasks: Sequence[T]) -> list[list[T]]:
    """Tasks that can share one server, together. Those that preload less come first."""
    grouped: dict[str, list[T]] = {}
    for task in tasks:
        grouped.setdefault(task.spec.identity, []).append(task)
    for group in sorted(grouped.values(), key=lambda group: len(group[0].spec.libraries_preloaded)):
        spec = group[0].spec
        for earlier in grouped.values():
            if earlier is not group and earlier[-1].spec.can_serve(spec):
                earlier += grouped.pop(spec.identity)
                break
    return list(grouped.values())


def job_count(jobs: int, cores: int, gpus: Sequence[Gpu], ranks: int) -> int:
    """How many environments may run at once: a core for each, and room for its largest launch."""
    if gpus:
        jobs = min(jobs, sum(gpu.room for gpu in gpus) // ranks)
    return max(1, min(jobs, cores))


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _end_children() -> None:
    """A thread cannot be interrupted, but the server or installer that it waits for can."""
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            child.terminate()
