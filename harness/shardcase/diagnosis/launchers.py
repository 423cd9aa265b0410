"""What launchers say: which process is which rank, and how each of them ended."""

import re
from collections.abc import Callable
from dataclasses import dataclass

_MAX_RANKS = 2**16
_UNKNOWN_SIGNAL = -128
# Linux's numbers, whatever system reads the log.
_SIGNALS = {
    1: "SIGHUP",
    2: "SIGINT",
    4: "SIGILL",
    6: "SIGABRT",
    7: "SIGBUS",
    8: "SIGFPE",
    9: "SIGKILL",
    11: "SIGSEGV",
    15: "SIGTERM",
}
_NUMBERS = {name: number for number, name in _SIGNALS.items()}
_DESCRIBED = {
    "Killed": -9,
    "Out Of Memory": -9,
    "Segmentation fault": -11,
    "Bus error": -7,
    "Aborted": -6,
    "Illegal instruction": -4,
    "Floating point exception": -8,
    "Terminated": -15,
}
_HOW = "|".join(_DESCRIBED)
_HOST = re.compile(r"[\w.-]{1,80}: ")
_CLOCK = re.compile(r"(\d\d):(\d\d):(\d\d),(\d{3})")
_AT_ONCE = 2
"""Milliseconds in which DeepSpeed's launcher passes over a process that it has already reaped."""


@dataclass
class Exit:
    """The end of one process."""

    writer: str
    code: int
    """Negative for a signal."""
    first: bool = False
    """The launcher saw this end before it stopped the others."""
    stopped: bool = False
    """The launcher itself asked for it."""

    @property
    def signal(self) -> str | None:
        if self.code < 0:
            return _SIGNALS.get(-self.code, "signal")
        # A shell reports a signal as 128 plus its number.
        return _SIGNALS.get(self.code - 128)


@dataclass
class _Node:
    """One launcher's process, told from the others by the label that pdsh or srun gives it."""

    first_rank: int = 0
    spawned: int = 0
    entry: tuple[int, int] | None = None
    in_root_cause: bool = False
    stopping: int = 0
    killing: tuple[str, int] | None = None


_Handler = Callable[["Launchers", _Node, re.Match[str]], None]
Handling = tuple[str, re.Pattern[str], _Handler]
"""Text that is quick to look for, the whole pattern, and what to do with a match."""
_HANDLERS: list[Handling] = []


def _on(cue: str, pattern: str) -> Callable[[_Handler], _Handler]:
    """Handle the lines that match `pattern`, all of which hold `cue`."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.append((cue, re.compile(pattern), handler))
        return handler

    return register


def _host(line: str) -> str:
    """The label that pdsh or srun put before a node's line, if any."""
    host = _HOST.match(line)
    if host and not host[0].startswith(("rank", "exitcode")):
        return host[0]
    return ""


class Launchers:
    """The ranks and exits that launchers report. Each `_on` method reads one kind of line."""

    def __init__(self) -> None:
        self.exits: list[Exit] = []
        self.ranks: dict[str, int] = {}
        """The global rank of each writer that a launcher names."""
        self._started: set[int] = set()
        self.world_size: int | None = None
        self.interrupted: str | None = None
        """The signal that the launcher itself was sent."""
        self.speaker = ""
        """The process whose traceback comes next."""
        self.has_own_ranks = False
        """A launcher runs below Slurm, so that a task is a node and not a rank."""
        self._nodes: dict[str, _Node] = {}
        self._stopped: set[str] = set()
        self._waited: dict[str, int] = {}
        self._reports: list[_Node] = []
        self._cancelled = False

    @staticmethod
    def cues_in(text: str) -> list[Handling]:
        return [entry for entry in _HANDLERS if entry[0] in text]

    def read(self, line: str, cues: list[Handling]) -> None:
        for cue, pattern, handler in cues:
            if (
                cue in line
                and len(self.exits) + len(self.ranks) + len(self._nodes) < 4 * _MAX_RANKS
            ):
                for match in pattern.finditer(line):
                    handler(self, self._nodes.setdefault(_host(line), _Node()), match)

    def rank_of(self, writer: str) -> int | None:
        """A writer's global rank, where its label or a launcher gives it."""
        kind = writer.rstrip("0123456789")
        if writer in self.ranks or kind in ("", "pid") or (kind == "task" and self.has_own_ranks):
            return self.ranks.get(writer)
        return int(writer[len(kind) :])

    @property
    def names_all_stopped(self) -> bool:
        return self._stopped <= self.ranks.keys()

    def started(self) -> set[int]:
        if len(self._reports) != 1:
            return self._started
        # Older releases of torchrun list the ranks that failed, and only count those they stop.
        listed = {writer for writer in self.ranks if writer.startswith("pid")}
        first = self._reports[0].first_rank
        return self._started | set(range(first, first + len(self._stopped | listed)))

    def reaped(self) -> set[int]:
        """The ranks that DeepSpeed's launcher found gone when it came to kill them.

        Its report of an exit code quotes the last rank's command, whichever rank ended.
        """
        gone = {writer for writer, waited in self._waited.items() if waited <= _AT_ONCE}
        if len(gone) == len(self._waited):
            return set()
        return {self.ranks[writer] for writer in gone if writer in self.ranks}

    def _start(self, writer: str, rank: int) -> None:
        self.ranks[writer] = rank
        self._started.add(rank)

    @_on("closing signal", r"Sending process (\d+) closing signal")
    def _torchrun_stops(self, _: _Node, match: re.Match[str]) -> None:
        self._stopped.add(f"pid{match[1]}")

    @_on("(exitcode", r"\(exitcode: (-?\d{1,10})\) local_rank: (\d{1,6})(?: \(pid: (\d+)\))?")
    def _torchrun_notices(self, node: _Node, match: re.Match[str]) -> None:
        writer = f"pid{match[3]}" if match[3] else f"local{match[2]}"
        self.ranks.setdefault(writer, int(match[2]))
        self.exits.append(Exit(writer, int(match[1]), first=True))
        self.has_own_ranks, node.in_root_cause = True, False
        self._reports.append(node)

    @_on("Root Cause", r"Root Cause \(first observed")
    def _torchrun_blames(self, node: _Node, _: re.Match[str]) -> None:
        node.in_root_cause = True

    @_on("(local_rank", r"rank ?: (\d{1,6}) \(local_rank: (\d{1,6})\)")
    def _torchrun_lists(self, node: _Node, match: re.Match[str]) -> None:
        rank, local = node.entry = int(match[1]), int(match[2])
        self.speaker, self.has_own_ranks = f"rank{rank}", True
        node.first_rank = max(0, rank - local)
        for other in range(min(local, _MAX_RANKS), -1, -1):
            if self.ranks.get(f"local{other}") == node.first_rank + other:
                break
            self._start(f"local{other}", node.first_rank + other)

    @_on("exitcode", r"exitcode ?: (-?\d{1,10}) \(pid: (\d+)\)")
    def _torchrun_lists_exit(self, node: _Node, match: re.Match[str]) -> None:
        if node.entry:
            writer, code = f"pid{match[2]}", int(match[1])
            self._start(writer, node.entry[0])
            stopped = writer in self._stopped and code in (-15, -9)
            self.exits.append(Exit(f"rank{node.entry[0]}", code, node.in_root_cause, stopped))
            node.entry, node.in_root_cause = None, False

    @_on("num_local_procs", r"num_local_procs=(\d{1,3}), node_rank=(\d{1,5})")
    def _deepspeed_starts(self, node: _Node, match: re.Match[str]) -> None:
        node.first_rank, node.spawned = int(match[1]) * int(match[2]), 0
        self._started.update(range(node.first_rank, node.first_rank + int(match[1])))
        self.has_own_ranks = True

    @_on("spawned with", r"process (\d+) spawned with command(?:.{0,2000}?--local_rank=(\d{1,4}))?")
    def _deepspeed_spawns(self, node: _Node, match: re.Match[str]) -> None:
        self._start(f"pid{match[1]}", node.first_rank + int(match[2] or node.spawned))
        node.spawned += 1

    @_on("exits successfully", r"Process (\d+) exits successfully")
    def _deepspeed_sees_success(self, _: _Node, match: re.Match[str]) -> None:
        self.exits.append(Exit(f"pid{match[1]}", 0))

    @_on("Killing subprocess", r"Killing subprocess (\d+)")
    def _deepspeed_kills(self, node: _Node, match: re.Match[str]) -> None:
        writer, now = f"pid{match[1]}", self._end_wait(node, match.string)
        if writer not in self.ranks and not node.spawned:
            self._start(writer, node.first_rank + node.stopping)
        if now:
            node.killing = writer, now
        node.stopping += 1

    @_on("with return code", r"exits with return code = (-?\d{1,10})")
    def _deepspeed_ends(self, node: _Node, match: re.Match[str]) -> None:
        self._end_wait(node, match.string)
        self.exits.append(Exit("", int(match[1]), first=True))
        self.has_own_ranks, node.stopping = True, 0

    def _end_wait(self, node: _Node, line: str) -> int:
        """Note how long the last kill took, and give this line's time of day in milliseconds."""
        now = 0
        if clock := _CLOCK.search(line, 0, 200):
            hours, minutes, seconds, rest = map(int, clock.groups())
            now = ((hours * 60 + minutes) * 60 + seconds) * 1000 + rest
        if node.killing and now >= node.killing[1]:
            self._waited[node.killing[0]] = now - node.killing[1]
        node.killing = None
        return now

    @_on("orld", r"(?:world_size ?[=:] ?|WORLD_SIZE=|using world size: |world size = )(\d{1,6})")
    def _states_world(self, _: _Node, match: re.Match[str]) -> None:
        self.world_size = max(self.world_size or 0, int(match[1]))

    @_on(
        "srun: error", rf"tasks? ([\d,-]{{1,200}}): (?:({_HOW})|Exited with exit code (\d{{1,3}}))"
    )
    def _srun_notices(self, _: _Node, match: re.Match[str]) -> None:
        code = _DESCRIBED[match[2]] if match[2] else int(match[3])
        stopped = code == -15 or (self._cancelled and match[2] == "Killed")
        for low, high in re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", match[1]):
            for task in range(int(low), min(int(high or low), int(low) + 4096) + 1):
                self.exits.append(Exit(f"task{task}", code, not (self.exits or stopped), stopped))

    @_on("CANCELLED AT", r"CANCELLED AT")
    @_on("srun: Terminating", r"srun: Terminating")
    def _slurm_cancels(self, _: _Node, match: re.Match[str]) -> None:
        self._cancelled = True
        if match[0].startswith("CANCELLED") and not self.exits:
            self.interrupted = self.interrupted or "SIGTERM"

    @_on("got signal", r"Process \d+ got signal: (\d{1,2})")
    @_on("death signal", r"Received (?:Signals\.)?(\w+) death signal")
    def _is_interrupted(self, _: _Node, match: re.Match[str]) -> None:
        self.interrupted = match[1]
        if match[1].isdigit():
            self.interrupted = _SIGNALS.get(int(match[1]))

    # torch.multiprocessing.spawn, mpirun and Lightning.
    @_on("terminated with", r"process (\d{1,6}) terminated with (?:signal|exit code) (\w{1,10})")
    @_on("exited on signal", r"process rank (\d{1,6}) with PID.{0,200}? on (signal \d{1,2})")
    @_on("Child process", r"rank: (\d{1,6})\] Child process with PID \d+ \w+ with code (-?\d{1,3})")
    def _parent_notices(self, _: _Node, match: re.Match[str]) -> None:
        how = match[2].replace("signal ", "-")
        code = -_NUMBERS.get(how, 9)
        if how.lstrip("-").isdigit():
            code = int(how)
        self.exits.append(Exit(f"rank{match[1]}", code, first=True))

    # Of torchrun's report, an excerpt may keep only the last line.
    @_on("received by PID", r"Signal (\d{1,2}) \(SIG\w+\) received by PID")
    def _torchrun_ends(self, _: _Node, match: re.Match[str]) -> None:
        if not self.exits:
            self.exits.append(Exit("", -int(match[1])))

    # A shell, `accelerate launch` with one process, and Kubernetes.
    @_on("died with", r"died with <Signals\.\w+: (\d{1,2})>")
    @_on("by signal", r"(?:interrupted|terminated) by signal (\d{1,2}|SIG[A-Z]{3,4})")
    @_on("code", r"\b(?:[eE]xit|exited with|return) ?code:? (13[79])\b")
    @_on("Killed", r"(?:^|line \d+: \d+ |[\]|] ?)(Killed)(?:$| (?!process|by))|OOM(Killed)")
    @_on("Segmentation fault", r"(?:^|line \d+: \d+ |error: |\] ?)(Segmentation fault)")
    @_on("Bus error", r"(?:^|line \d+: \d+ |error: |\] ?)(Bus error)")
    def _shell_notices(self, _: _Node, match: re.Match[str]) -> None:
        how = match[match.lastindex or 0]
        if how in _NUMBERS:
            code = -_NUMBERS[how]
        elif not how.isdigit():
            code = _DESCRIBED.get(how, -9)
        elif int(how) > 128:
            code = int(how)
        else:
            code = -int(how)
        self.exits.append(Exit("", code))

    @_on("world_rank=", r"pid=(\d+)\) world_rank=(\d{1,6})")
    def _ray_starts(self, _: _Node, match: re.Match[str]) -> None:
        self._start(f"pid{match[1]}", int(match[2]))

    @_on("Worker PID", r"Worker PID: (\d+) Worker exit type: (?:SYSTEM_ERROR|NODE_OUT_OF_MEMORY)")
    def _ray_notices(self, _: _Node, match: re.Match[str]) -> None:
        self.exits.append(Exit(f"pid{match[1]}", _UNKNOWN_SIGNAL, first=True))

    @_on("-- Process", r"-- Process (\d{1,6}) terminated with the following error")
    @_on("Error Snippet", r"Rank (\d{1,6})[\d, ]{0,200} Error Snippet")
    @_on("(RANK", r"\(RANK (\d{1,6})\)")
    @_on("ray::", r"ray::[\w.]{1,200}\(\) \(pid=(?P<pid>\d+)")
    def _repeats(self, _: _Node, match: re.Match[str]) -> None:
        self.speaker = f"{match.lastgroup or 'rank'}{match[1]}"
