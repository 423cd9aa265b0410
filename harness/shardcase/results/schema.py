"""The formats of results.json, check.json and explore.json, version 1.

Readers ignore keys that they do not know.
"""

import os
import platform
import re
from collections.abc import Sequence
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue

from shardcase._support import paths
from shardcase.corpus.loading import Case
from shardcase.corpus.schema import Fidelity, Kind, Role, Symptom
from shardcase.environments.interpreter import Cuda
from shardcase.errors import Exit
from shardcase.launch.options import Device, Launcher
from shardcase.launch.outcome import Failure, Outcome

Verdict = Literal[
    "reproduced", "passed", "different-failure", "hung", "flaky", "environment-error", "skipped"
]
Status = Literal["affected", "not-affected", "inconclusive", "not-applicable"]
Change = Literal["cures", "brings", "stays"]
ExampleOutcome = Literal[
    "passed", "refused", "skipped", "wrong", "crash", "hang", "unclear", "unproven", "mispredicted"
]
D = TypeVar("D", bound="Document")
_SHOWN_LINES = 4


def now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


class Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class FrameRecord(Record):
    file: str
    """From its package down, such as `deepspeed/runtime/engine.py`."""
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class ErrorRecord(Record):
    type: str
    """The exception's class, a signal's name, `Exit` or `Hang`."""
    message: str
    rank: int | None
    frames: list[FrameRecord]
    """Outermost first."""

    def place(self) -> str | None:
        """The rank and the innermost frame, passing over those of our own comparison."""
        frames = [f for f in self.frames if "shardcase_fixtures/reference" not in f.file]
        rank = "" if self.rank is None else f"rank {self.rank}, "
        return f"{rank}{frames[-1]}" if frames else None

    def excerpt(self, patterns: Sequence[str] = ()) -> str:
        """The first line, then the lines that a signature's patterns are about."""
        first, *rest = [line.strip() for line in self.message.strip().splitlines()] or [""]
        if self.type == "Hang":
            return self.message
        found = (next((line for line in rest if re.search(p, line)), None) for p in patterns)
        shown = list(dict.fromkeys(filter(None, found))) or rest[:_SHOWN_LINES]
        more = [f"... and {len(rest) - len(shown)} more lines"] if len(rest) > len(shown) else []
        return "\n".join(line[:600] for line in [f"{self.type}: {first}", *shown, *more])

    @classmethod
    def of(cls, failure: Failure) -> "ErrorRecord":
        frames = [
            FrameRecord(file=f.file, line=f.line, function=f.function) for f in failure.frames
        ]
        return cls(type=failure.type, message=failure.message, rank=failure.rank, frames=frames)


class Check(Record):
    kind: Literal["matches", "differs", "sharded"]
    name: str
    error: float | None
    tolerance: float | None
    could_fail: bool = True
    """False for a value against itself, or nothing against nothing. Such a check proves nothing."""


class PhaseRecord(Record):
    function: str
    world_size: int
    backend: str
    shares_gpus: bool
    why_not_nccl: str | None = None
    launcher: Launcher
    why_not_fork: str | None = None
    seeds: list[int]
    seconds: float
    logs: list[str] = []
    """One file for each rank, relative to the run folder."""

    @classmethod
    def of(cls, function: str, outcome: Outcome, logs: list[str]) -> "PhaseRecord":
        return cls(
            function=function,
            world_size=len(outcome.seeds),
            backend=outcome.placement.backend,
            shares_gpus=outcome.placement.shares_gpus,
            why_not_nccl=outcome.placement.why_not_nccl,
            launcher=outcome.launcher,
            why_not_fork=outcome.why_not_fork,
            seeds=outcome.seeds,
            seconds=round(outcome.seconds, 3),
            logs=logs,
        )


class Result(Record):
    case: str
    variant: str
    role: Role
    verdict: Verdict
    as_expected: bool
    """True for a trigger that reproduced, and for a control or remedy that passed."""
    reason: str | None = None
    """Why it is not as expected."""
    fidelity: Fidelity | None = None
    """A trigger's, on this device."""
    shims: list[str] = []
    error: ErrorRecord | None = None
    checks: list[Check] = []
    """The comparisons that held, each with its largest error over the ranks."""
    attempts: list[Verdict] = []
    """The verdict of each repetition."""
    seed: int = 0
    """The `--seed` that replays the repetition recorded here."""
    environment: str | None = None
    """A key of the run's `environments`."""
    device: Device | None = None
    backend: str | None = None
    """The last phase's."""
    phases: list[PhaseRecord] = []
    seconds: float = 0
    """For one repetition, from the start of the first phase's ranks to the end of the last."""

    @property
    def name(self) -> str:
        return f"{self.case}/{self.variant}"

    @property
    def ran(self) -> bool:
        return self.verdict not in ("skipped", "environment-error")


class Difference(Record):
    pinned: str
    found: str | None


class EnvironmentRecord(Record):
    python: str
    packages: dict[str, str]
    cuda: Cuda | None = None
    differences: dict[str, Difference] = {}
    """How it departs from the pins, with `--python` or on the host's torch."""
    host_torch: bool = False
    """Whether torch was the host's own, and not the lock's."""


class CaseRecord(Record):
    """Enough of a case to read its results without its folder."""

    title: str
    library: str
    kind: Kind
    symptom: Symptom
    cause: str
    remedy: str | None = None
    source: str | None = None
    private: bool = False
    """Whether it came from `--cases`."""

    @classmethod
    def of(cls, case: Case) -> "CaseRecord":
        return cls(**dict(case.file), private=case.folder.parent != paths.data("cases"))


class Host(Record):
    system: str
    machine: str
    cores: int


class Document(Record):
    """What one command stores in a run folder."""

    FILES: ClassVar[tuple[str, ...]]
    """Its own, then whatever goes with it."""

    schema_version: Literal[1] = 1
    shardcase: str | None = None
    started: datetime | None = None
    finished: datetime | None = None
    """Missing while the run goes on, and if it was interrupted."""
    host: Host | None = None
    missing: list[str] = []
    """What was asked for and has no result: it had not finished, or its folder cannot be read."""

    @classmethod
    def begun(cls: type[D], **fields: Any) -> D:
        host = Host(system=platform.system(), machine=platform.machine(), cores=os.cpu_count() or 1)
        return cls(shardcase=version("shardcase"), started=now(), host=host, **fields)

    @property
    def interrupted(self) -> bool:
        """An early check.json has neither time."""
        return bool(self.started and not self.finished)

    @property
    def incomplete(self) -> bool:
        return self.interrupted or bool(self.missing)


class Run(Document):
    FILES = ("results.json", "junit.xml", "rank-logs")

    shardcase: str
    started: datetime
    host: Host
    cases: dict[str, CaseRecord] = {}
    environments: dict[str, EnvironmentRecord] = {}
    results: list[Result] = []

    def exit_code(self, *, every_case: bool = False) -> Exit:
        """With `every_case`, a case that was skipped whole could not run."""
        if any(result.ran and not result.as_expected for result in self.results):
            return Exit.UNEXPECTED
        broken = any(result.verdict == "environment-error" for result in self.results)
        ran = {result.case for result in self.results if result.ran}
        if broken or self.incomplete or not ran or (every_case and self.cases.keys() - ran):
            return Exit.COULD_NOT_RUN
        return Exit.AS_EXPECTED


class Entry(Record):
    case: str
    status: Status
    reason: str
    library: str
    version: str | None
    """The library's, as it was run."""
    symptom: Symptom
    packages: dict[str, str] = {}
    """Every version in the environment that ran."""
    device: Device | None = None
    before: Status | None = None
    """With `--python` and `--with` together: its status without the upgrade."""
    version_before: str | None = None
    change: Change | None = None
    """What the upgrade does to the fault. None if neither side has it, or one is inconclusive."""
    accepted: str | None = None
    """The reason, if it is on the accept list."""
    first: bool = False
    """Whether the launch that was given can meet it."""

    @property
    def urgency(self) -> tuple[bool, bool, int, str]:
        """For sorting. Silent faults lead: nothing else would tell their victim."""
        order = ["affected", "inconclusive", "not-affected", "not-applicable"].index(self.status)
        silent = (self.status, self.symptom) == ("affected", "silent")
        return not (self.first and order < 2), not silent, order, self.case


class Moved(Record):
    before: str | None
    after: str


class Use(Record):
    """One cell of the stored table of architectures."""

    name: str
    outcome: str
    """In the table's words, such as `right` or `silently wrong`."""
    in_launch: bool
    """Whether the launch that was given makes this use of its model."""
    finding: str | None = None
    why: str | None = None
    remedy: str | None = None
    replay: str


class Architecture(Record):
    """The stored table's row for a model. It was not run now, and decides no exit code."""

    model_type: str
    releases: dict[str, dict[str, str]]
    """Those on which the table was made, for each of its environments."""
    uses: list[Use]


class Checked(Document):
    FILES = ("check.json",)

    results: list[Entry] = []
    """One for each case that has finished."""
    upgrade: dict[str, Moved] | None = None
    """With `--python` and `--with` together: each package that is added or replaced."""
    needless_accepts: dict[str, str] = {}
    """The ids on the accept list that no longer apply, each with why."""
    architecture: Architecture | None = None
    """With `--model`."""

    def exit_code(self) -> Exit:
        statuses = {entry.status for entry in self.results}
        if any(entry.status == "affected" and not entry.accepted for entry in self.results):
            return Exit.UNEXPECTED
        judged = statuses & {"affected", "not-affected"} and "inconclusive" not in statuses
        return Exit.AS_EXPECTED if judged and not self.incomplete else Exit.COULD_NOT_RUN


class Tried(Record):
    config: dict[str, JsonValue]
    labels: dict[str, str]
    outcome: ExampleOutcome
    finding: str | None = None
    """The `id` of the finding that it belongs to."""
    predicted: bool | None = None
    """Whether the reported failure was predicted, for a property that predicts one."""
    need: str | None = None
    """Why it was skipped."""


class Finding(Record):
    id: str
    """A known finding's name. A new one's comes from its cause, and is the same in every run."""
    known: bool
    outcome: ExampleOutcome
    cause: str
    config: dict[str, JsonValue]
    shrunk: bool
    """False for a replay, and if time ran out before `config` was minimal."""
    error: ErrorRecord
    examples: int
    replay: str


class LeftPair(Record):
    labels: dict[str, str]
    """Two axes, each with a label. The axis `invalid since` has the reason for a refusal."""
    why: Literal["untried", "hidden", "skipped"]
    """`hidden` if it was tried, and a finding ended the example."""
    findings: list[str] = []
    """The `id` of each such finding."""

    def __str__(self) -> str:
        return " with ".join(f"{axis} {label}" for axis, label in self.labels.items())


class Pairs(Record):
    """Pairs of labels on two different axes."""

    covered: int = 0
    """By an example that passed, or by a refusal if no valid configuration has the pair."""
    left: list[LeftPair] = []
    """The others that some drawn configuration has."""
    never_drawn: list[dict[str, str]] = []
    """The rest. The two labels exclude each other, or the strategy seldom gives them together."""

    @property
    def drawn(self) -> int:
        return self.covered + len(self.left)

    def left_by_reason(self) -> dict[str, list[LeftPair]]:
        """Keyed by words such as "untried" and "hidden by odd-bias"."""
        groups: dict[str, list[LeftPair]] = {}
        for pair in sorted(self.left, key=lambda each: each.findings):
            reason: str = pair.why
            if pair.findings:
                reason = f"hidden by {', '.join(pair.findings)}"
            groups.setdefault(reason, []).append(pair)
        return groups


class Explored(Record):
    id: str
    title: str
    library: str
    seed: int
    version: str | None = None
    """The library's."""
    device: Device | None = None
    backends: list[str] = []
    shares_gpus: bool = False
    launcher: Launcher | None = None
    shims: list[str] = []
    examples: int = 0
    """Distinct configurations, without those tried only while shrinking."""
    seconds: float = 0
    """Spent on those examples, without the start of the server."""
    findings: list[Finding] = []
    coverage: dict[str, dict[str, int]] = {}
    """For each axis, the examples that ran with each of its labels. 0 was not covered."""
    pairs: Pairs | None = None
    """Missing for a replay, and until the search ends."""
    absent: list[str] = []
    """Known findings whose minimal configuration ran, and did not show them."""
    tried: list[Tried] = []
    problem: str | None = None
    """Why it could not run, or could not go on."""
    skipped: bool = False
    """Whether that problem is a need of its environment, such as another Python."""

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]


class Exploration(Document):
    FILES = ("explore.json",)

    properties: list[Explored] = []

    def exit_code(self, *, every_property: bool = False) -> Exit:
        """With `every_property`, one that was skipped could not run."""
        if any(each.new_findings for each in self.properties):
            return Exit.UNEXPECTED
        due = [each for each in self.properties if every_property or not each.skipped]
        stopped = self.incomplete or any(each.problem for each in due or self.properties)
        return Exit.COULD_NOT_RUN if stopped else Exit.AS_EXPECTED
