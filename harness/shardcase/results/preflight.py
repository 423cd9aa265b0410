"""The format of preflight.json, version 1."""

from typing import Literal

from pydantic import Field

from shardcase.errors import Exit
from shardcase.results.schema import Architecture, Document, Record
from shardcase.results.verification import VerifiedRun

GIB = 2**30


class Problem(Record):
    """Why the launch will fail, or train another model."""

    explanation: str
    remedy: str


class Memory(Record):
    """An estimate for one rank, in bytes."""

    parameters: int
    """Of the whole model."""
    weights: int
    gradients: int
    optimizer: int
    offloaded: int
    """The part of those three that is not on the GPU."""
    leaves_out: str

    @property
    def on_device(self) -> int:
        return self.weights + self.gradients + self.optimizer - self.offloaded


class KnownFault(Record):
    id: str
    """A case, or `property/finding`."""
    library: str
    version: str | None
    """None if the release in use is not known."""
    title: str
    cause: str | None = None
    remedy: str | None = None
    fixed_in: str | None = None
    certain: bool = False
    """Whether every such launch meets it, whatever its script does. It is then a problem too."""

    def advice(self) -> str:
        fixed = self.fixed_in and f"Upgrade to {self.library} {self.fixed_in}."
        return self.remedy or fixed or "No remedy is known."

    def as_problem(self) -> Problem:
        words = [f"{self.title.rstrip('.')} ({self.id}).", self.cause]
        if self.fixed_in and not self.version:
            words.append(f"Your release of {self.library} is not known, and may have the fix.")
        return Problem(explanation=" ".join(filter(None, words)), remedy=self.advice())


class Asked(Record):
    """What the installed libraries said to the launch's files, at its real size."""

    verdict: Literal["accepted", "refused", "unanswered"]
    libraries: list[str]
    """All that accepted it, or the one that refused."""
    message: str | None = None
    """The refusal, or why there is no answer."""


class Row(Record):
    name: str
    launch: str
    miniature: str


class Preflight(Document):
    FILES = ("preflight.json", "miniature.py")

    problems: list[Problem] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    memory: Memory | None = None
    known: list[KnownFault] = Field(default_factory=list)
    architecture: Architecture | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    """The releases whose rules and code were used."""
    asked: Asked | None = None
    miniature: list[Row] = Field(default_factory=list)
    runs: list[VerifiedRun] = Field(default_factory=list)
    """The miniature against its reference on one rank."""
    ablations: dict[str, str] = Field(default_factory=dict)
    """If it was not equal, its verdict without each option."""
    not_exercised: list[str] = Field(default_factory=list)

    def exit_code(self) -> Exit:
        if self.problems:
            return Exit.UNEXPECTED
        equal = {run.verdict for run in self.runs} == {"equal"} and not self.incomplete
        if equal:
            return Exit.AS_EXPECTED
        return Exit.COULD_NOT_RUN

    @property
    def verdict(self) -> Literal["passed", "problems", "could-not-tell"]:
        """The exit code as a word."""
        if self.problems:
            return "problems"
        if self.exit_code() == Exit.AS_EXPECTED:
            return "passed"
        return "could-not-tell"
