"""From what each rank reported, or failed to, to the one cause."""

import re
import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from shardcase.launch.outcome import Failure, Frame
from shardcase.worker.channel import Message
from shardcase.worker.places import PACKAGE

_BROKEN_CONNECTION = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|Socket closed|Connection refused"
    r"|Failed to recv, got 0 bytes|remote process exited|connectFullMesh failed"
    r"|NCCL communicator was aborted|(Read|Write|writev) error"
)
_STACK_LINE = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_SHOWN_FRAMES = 25


@dataclass
class RankState:
    """What the controller has heard of one rank during one job."""

    rank: int
    pid: int | None = None
    up: bool = False
    report: Message | None = None
    exit_code: int | None = None
    answer: Message | None = None
    """Its reply when asked whether it is alive."""
    working: bool = False
    compiling: bool = False
    dump: str = ""
    """What faulthandler wrote."""

    @property
    def raised(self) -> bool:
        return self.report is not None and self.report["event"] == "raised"

    @property
    def died(self) -> bool:
        return self.exit_code is not None and self.report is None

    @property
    def lost_a_peer(self) -> bool:
        """Whether it raised only because another rank went away."""
        report = self.report
        return bool(report and self.raised and _BROKEN_CONNECTION.search(report["traceback"]))


def first_cause(states: Sequence[RankState]) -> Failure:
    """A rank that died without a word outranks any exception, and a broken connection comes last.

    `states` lists the dead in the order of their deaths.
    """
    for state in states:
        if state.died:
            return _death(state)
    raised = [(s.lost_a_peer, s.report["at"], s) for s in states if s.report and s.raised]
    state = min(raised, key=lambda entry: entry[:2])[2]
    assert state.report is not None
    return Failure(
        "exception",
        state.rank,
        state.report["type"],
        state.report["message"],
        [Frame(path, line or 0, function) for path, line, function in state.report["frames"]],
        state.report["traceback"],
        starting=state.report.get("starting", False),
        blob=state.report["blob"],
        difference=state.report["difference"],
    )


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _death(state: RankState) -> Failure:
    code, starting = state.exit_code or 0, not state.up
    if code >= 0:
        message = f"exited with status {code} before its function returned"
        return Failure("exit", state.rank, "Exit", message, starting=starting)
    name = signal_name(-code)
    frames = _stack(state.dump)
    message = f"was killed by {name}"
    if name == "SIGKILL":
        message += " (often the kernel, out of memory)"
    return Failure("signal", state.rank, name, message, frames, _listed(frames), starting=starting)


def hang(states: Sequence[RankState], seconds: float) -> Failure:
    stacks = {s.rank: [] if s.report else _stack(s.dump) for s in states}
    alike: dict[tuple[str, tuple[Frame, ...]], list[int]] = defaultdict(list)
    for state in states:
        alike[_status(state), tuple(stacks[state.rank])].append(state.rank)
    sections = [
        f"{_named(ranks)} {status}\n{_listed(stack)}".rstrip()
        for (status, stack), ranks in alike.items()
    ]
    rank = _odd_one_out(stacks, list(alike.values()))
    starting = not all(state.up for state in states)
    headline = f"the ranks did not {'start' if starting else 'finish'} within {seconds:g} s"
    message = "\n\n".join([headline, *sections])
    frames = stacks[rank or 0]
    working = [state.rank for state in states if state.working]
    return Failure(
        "hang", rank, "Hang", message, frames, stacks=stacks, starting=starting, working=working
    )


def _status(state: RankState) -> str:
    if state.pid is None:
        return "never started"
    last = ""
    if state.answer and state.answer["collective"]:
        last = f" (last collective: {state.answer['collective']})"
    if state.report:
        return f"returned{last}"
    if state.answer is None:
        return "did not answer (the GIL is held, or it is stopped):"
    return f"still running{last}:"


def _odd_one_out(stacks: dict[int, list[Frame]], groups: list[list[int]]) -> int | None:
    """The rank that the others wait for: one outside a collective, or else the minority's."""
    waiting = {
        rank
        for rank, stack in stacks.items()
        if stack and stack[-1].file.startswith("torch/distributed/")
    }
    busy = [rank for rank, stack in stacks.items() if stack and rank not in waiting]
    if len(groups) == 1:
        return 0 if len(stacks) == 1 else None
    suspects = busy or [rank for rank in stacks if rank not in waiting] or list(stacks)
    sizes = sorted((len(g), g[0]) for g in groups if g[0] in suspects)
    if len(sizes) > 1 and sizes[0][0] == sizes[1][0]:  # no group is the smallest
        return None
    return sizes[0][1]


def _stack(dump: str) -> list[Frame]:
    """The main thread's frames below the worker's own. faulthandler lists that thread last."""
    lines = dump.rpartition("(most recent call first):")[2].splitlines()
    matches = filter(None, map(_STACK_LINE.fullmatch, lines))
    frames: list[Frame] = []
    for match in matches:
        path, function = (_unescaped(match[index]) for index in (1, 3))
        if path.startswith(str(PACKAGE / "worker")):
            break
        frames.insert(0, Frame(path, int(match[2]), function))
    return frames


def _unescaped(text: str) -> str:
    """faulthandler writes only ASCII."""
    escape = r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))"
    return re.sub(escape, lambda match: chr(int(match[match.lastindex or 0], 16)), text)


def _listed(frames: Sequence[Frame]) -> str:
    lines = [f"  {frame}" for frame in frames[-_SHOWN_FRAMES:]]
    if len(frames) > _SHOWN_FRAMES:
        lines.insert(0, "  ...")
    return "\n".join(lines)


def _named(ranks: list[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    return f"ranks {', '.join(map(str, ranks))}"
