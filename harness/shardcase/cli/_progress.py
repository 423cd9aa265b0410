"""Live progress, on stderr: a line for each result, and on a terminal a spinner too."""

import threading

from rich.text import Text

from shardcase.cli._shared import console
from shardcase.results.schema import Result
from shardcase.results.terminal import verdict_text
from shardcase.schedule import Task


class LiveProgress:
    def __init__(self, total: int) -> None:
        self._console = console(stderr=True)
        self._status = self._console.status(Text("starting"))
        self._total, self._done = total, 0
        self._running: list[str] = []
        self._lock = threading.Lock()

    def __enter__(self) -> "LiveProgress":
        self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def say(self, message: str) -> None:
        self._console.print(message, style="dim")

    def started(self, task: Task) -> None:
        with self._lock:
            self._running.append(task.name)
            self._status.update(Text(", ".join(self._running)))

    def finished(self, result: Result) -> None:
        with self._lock:
            self._done += 1
            self._running = [name for name in self._running if name != result.name]
            counter = f"[{self._done}/{self._total}] {result.name} "
            self._console.print(Text.assemble(counter, verdict_text(result)))
