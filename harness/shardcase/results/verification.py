"""The format of verify.json, version 1."""

from typing import Literal

from pydantic import Field

from shardcase.errors import Exit
from shardcase.launch.options import Device
from shardcase.results.schema import Document, ErrorRecord, Record
from shardcase.worker.plan import Protection

RunVerdict = Literal["equal", "diverges", "failed", "could-not-tell"]


class Divergence(Record):
    """Where a run first differs from the reference."""

    step: int
    """Optimizer steps count from 0, across legs. With no optimizer, forward passes do."""
    kind: str
    """initial-weights, input, output, gradient, update, replicas, buffer, average, setting,
    final-weights or saved-file."""
    names: list[str]
    """The reference's modules, parameters or files, likeliest first."""
    ranks: list[int]
    error: float
    """The norm of the difference over that of the reference. For data, the share that differs."""
    tolerance: float
    factor: float | None = None
    """Set when what differs is the reference's times this one number."""
    explanation: list[str] = Field(default_factory=list)


class Errors(Record):
    """Each layer's largest error in each step, over its tolerance."""

    layers: list[str]
    steps: list[int]
    """A long run has one entry for several steps, which is numbered as the first of them."""
    ratios: list[list[float | None]]
    """By step, then by layer."""


class Holding(Record):
    rank: int
    share: float
    blocks: list[tuple[int, int, int, int]]
    """Rectangles of the weight as a matrix: where their rows start and stop, then their columns."""


class Holdings(Record):
    """Which rank holds which part of the weight at fault."""

    name: str
    shape: list[int]
    ranks: list[Holding]


class VerifiedRun(Record):
    run: str
    verdict: RunVerdict
    compared: float = 0
    """The share of the reference's trainable elements that were compared. With no optimizer,
    that of its forward passes."""
    trains: bool = True
    """False if the script has no optimizer, so that its outputs were compared."""
    first: Divergence | None = None
    reason: str | None = None
    """Why it failed, or why there is no verdict and what to change."""
    error: ErrorRecord | None = None
    """How the script crashed or hung."""
    output: str | None = None
    """The end of what that rank printed, and its traceback."""
    steps: int = 0
    layout: str | None = None
    """How the weights were found to be spread over the ranks."""
    not_compared: list[str] = Field(default_factory=list)
    errors: Errors | None = None
    holdings: Holdings | None = None
    device: Device | None = None
    shares_gpus: bool = False
    """Whether ranks shared a real GPU. Each is then a node of its own, with `LOCAL_RANK` 0."""
    seconds: float = 0


class Verification(Document):
    FILES = ("verify.json", "junit.xml", "report.html", "report.md", "written")

    script: str
    reference: str
    runs: list[VerifiedRun] = Field(default_factory=list)
    protection: Protection | None = None
    """What kept the script's writes away from the user's files."""
    notes: list[str] = Field(default_factory=list)
    """Sentences on how the script was launched, which hold for every run."""

    def exit_code(self) -> Exit:
        verdicts = {run.verdict for run in self.runs}
        if verdicts & {"diverges", "failed"}:
            return Exit.UNEXPECTED
        if verdicts == {"equal"} and not self.incomplete:
            return Exit.AS_EXPECTED
        return Exit.COULD_NOT_RUN
