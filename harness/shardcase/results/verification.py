"""The format of verify.json, version 1, and its lines for a reader."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from shardcase.errors import Exit
from shardcase.launch.options import Device
from shardcase.results.schema import Document, ErrorRecord, Record
from shardcase.worker.plan import Protection

RunVerdict = Literal["equal", "diverges", "failed", "could-not-tell"]
DivergenceKind = Literal["initial-weights", "input", "output", "gradient", "update", "replicas"]

_PLACES: dict[DivergenceKind, str] = {
    "initial-weights": "the initial weights of",
    "input": "the input of",
    "output": "the output of",
    "gradient": "the gradient of",
    "update": "the update of",
    "replicas": "the replicas of",
}


def rank_list(ranks: Iterable[int]) -> str:
    """Such as `ranks 0-3` or `rank 2`."""
    ordered = sorted(ranks)
    starts = [rank for rank in ordered if rank - 1 not in ordered]
    stops = [rank for rank in ordered if rank + 1 not in ordered]
    spans = (str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, stops, strict=True))
    return f"rank{'s' * (len(ordered) != 1)} {', '.join(spans)}"


class Divergence(Record):
    """Where a run first parts from the reference."""

    step: int
    """Optimizer steps count from 0, across legs."""
    kind: DivergenceKind
    names: list[str]
    """The reference's modules or parameters, likeliest first."""
    ranks: list[int]
    error: float
    """The norm of the difference over that of the reference. For data, the share that differs."""
    tolerance: float
    factor: float | None = None
    """Set when what differs is the reference's times this one number."""
    explanation: list[str] = Field(default_factory=list)


class Errors(Record):
    """Each layer's largest gradient error in each step, over its tolerance."""

    layers: list[str]
    steps: list[int]
    """A long run has one entry for several steps, which is numbered as the first of them."""
    ratios: list[list[float | None]]
    """By step, then by layer."""


class VerifiedRun(Record):
    run: str
    verdict: RunVerdict
    compared: float = 0
    """The share of the reference's trainable elements that were compared."""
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
    device: Device | None = None
    seconds: float = 0

    def lines(self) -> list[str]:
        omitted = [f"Not compared: {note}" for note in self.not_compared]
        if first := self.first:
            return [
                f"diverges at step {first.step}, in {_PLACES[first.kind]} {first.names[0]}, "
                f"on {rank_list(first.ranks)}",
                f"error {first.error:.2g}, tolerance {first.tolerance:.2g}.",
                *first.explanation,
                *omitted,
            ]
        if self.verdict == "equal":
            steps = f"{self.steps} step{'s' * (self.steps != 1)}"
            share = f"{100 * self.compared:.6g}%"
            return [
                f"equal over {steps}, in {share} of the trainable weights",
                f"{self.layout}",
                *omitted,
            ]
        reason = f"{self.verdict.replace('-', ' ')}: {self.reason}"
        return [*reason.splitlines(), *(self.output or "").splitlines(), *omitted]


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
        equal = verdicts == {"equal"} and not self.incomplete
        return Exit.AS_EXPECTED if equal else Exit.COULD_NOT_RUN

    def text(self) -> str:
        width = max((len(run.run) for run in self.runs), default=0) + 3
        lines = []
        for run in self.runs:
            own = run.lines()
            labels = [run.run, *[""] * len(own)]
            if width > 24:
                lines.append(labels.pop(0))
            lines += [
                label.ljust(width if width <= 24 else 4) + line
                for label, line in zip(labels, own, strict=False)
            ]
        return "\n".join([*lines, *self.notes])
