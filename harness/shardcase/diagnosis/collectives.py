"""Which ranks waited in which collective, and which of them is the odd one."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

_EXPIRED = ("WorkNCCL::checkTimeout", "watchdog got stuck", "Timeout at NCCL work")
CUES = ("WorkNCCL(", "FingerPrint(", "monitoredBarrier", "didn't join", *_EXPIRED)

_WATCHDOG = re.compile(
    r"(?:Rank (\d{1,6})\] )?Watchdog caught collective operation timeout: WorkNCCL\("
    r"(?:SeqNum=(\d{1,19}), )?OpType=(\w{1,40})(?:, NumelIn=(\d{1,19}))?"
)
_CALL = (
    r"CollectiveFingerPrint\("
    r"(?:SequenceNumber=(\d{1,19}),? ?)?OpType=([A-Z_]{1,40})(?:, TensorShape=(\[[\d, ]{0,80}\]))?"
    r"(?:, TensorDtypes=(\w{1,20}))?"
)
_FINGERPRINT = re.compile(r"Rank (\d{1,6}) is running (?:inconsistent )?collective: " + _CALL)
_RUNNING = re.compile(r"\[Rank (\d{1,6})\] Running collective: " + _CALL)
_ABSENT = re.compile(
    r"Ranks? ([\d, ]{1,2000}) failed to pass monitoredBarrier"
    r"|\[([\d, ]{1,2000})\] finished collective #\d+, but didn't join"
)
_POINT_TO_POINT = re.compile(r"send|recv|coalesced", re.IGNORECASE)
# Only these need as many elements from every rank.
_EVEN = ("ALLREDUCE", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")


@dataclass(frozen=True)
class Call:
    """One rank's call of a collective."""

    name: str
    number: int | None = None
    """Its place among its group's collectives."""
    size: str = ""

    def __str__(self) -> str:
        text = self.name
        if self.number is not None:
            text += f" #{self.number}"
        if self.size:
            text += f" of {self.size}"
        return text


@dataclass
class Calls:
    """What the watchdogs and torch's own checks report."""

    by_writer: dict[str, Call] = field(default_factory=dict)
    latest: dict[int, Call] = field(default_factory=dict)
    """Each rank's last call, where torch was told to log them all."""
    absent: set[int] = field(default_factory=set)
    timed_out: bool = False
    compared: bool = False

    def read(self, writer: str, line: str) -> None:
        """Note any collective that this line reports."""
        if len(self.by_writer) + len(self.absent) + len(self.latest) > 2**17:
            return
        self.timed_out |= any(cue in line for cue in _EXPIRED)
        for rank, number, name, size in _WATCHDOG.findall(line):
            waited = Call(name, int(number) if number else None, size and f"{size} elements")
            # The watchdog's own "Rank" counts within the group, so torch's label comes first.
            if rank and not writer.startswith("rank"):
                writer = f"rank{rank}"
            self.by_writer.setdefault(writer, waited)
            self.timed_out = True
        for rank, *call in _FINGERPRINT.findall(line):
            self.by_writer.setdefault(f"rank{rank}", _fingerprint(*call))
            self.compared = True
        for rank, *call in _RUNNING.findall(line):
            self.latest[int(rank)] = _fingerprint(*call)
        for match in _ABSENT.finditer(line):
            self.absent.update(map(int, re.findall(r"\d{1,6}", match[1] or match[2])))


def _fingerprint(number: str, name: str, shape: str, dtype: str) -> Call:
    return Call(name, int(number) if number else None, f"{shape} {dtype}".strip())


@dataclass(frozen=True)
class Standstill:
    """Where the ranks stood when the job stopped making progress."""

    waiting: dict[Call, list[int]]
    """The largest party first."""
    absent: list[int]

    @classmethod
    def of(cls, calls: dict[int, Call], absent: Collection[int]) -> "Standstill":
        parties = defaultdict(list)
        for rank in sorted(calls):
            parties[calls[rank]].append(rank)
        return cls(dict(sorted(parties.items(), key=lambda p: -len(p[1]))), sorted(absent))

    @property
    def disagrees(self) -> bool:
        """Whether the calls cannot be one collective, though they stand at the same place.

        Pipeline stages, and groups that have come different distances, differ in a healthy job.
        """
        calls = list(self.waiting)
        if len(calls) < 2 or any(_POINT_TO_POINT.search(call.name) for call in calls):
            return False
        if len({call.number for call in calls}) > 1 or (calls[0].number is None and self.absent):
            return False
        return len({call.name for call in calls}) > 1 or calls[0].name in _EVEN

    @property
    def odd_rank(self) -> int | None:
        """The one rank whose call is not that of the others."""
        parties = list(self.waiting.values())
        if len(parties) == 2 and len(parties[0]) > 1 and len(parties[1]) == 1:
            return parties[1][0]
        return None

    def __str__(self) -> str:
        parts = [f"{ranks(party)} waited in {call}" for call, party in self.waiting.items()]
        if len(parts) > 6:
            parts[6:] = [f"the rest in {len(parts) - 6} other calls"]
        if self.absent:
            parts.append(f"{ranks(self.absent)} never came")
        text = "; ".join(parts)
        return text and f"{text[0].upper()}{text[1:]}."


def ranks(numbers: Collection[int]) -> str:
    """Such as "ranks 0-2, 5"."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and spans[-1][-1] == number - 1:
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    listed = ", ".join("-".join(map(str, span)) for span in spans[:16])
    if len(spans) > 16:
        listed += f", ... ({len(numbers)} in all)"
    if len(numbers) > 1:
        return f"ranks {listed}"
    return f"rank {listed}"
