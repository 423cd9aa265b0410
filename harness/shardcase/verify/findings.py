"""What a check or a launch may find. None of these is a verdict: `judge` names that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from shardcase.results.schema import ErrorRecord
from shardcase.results.verification import Divergence


@dataclass(frozen=True)
class Doubt:
    """The comparison cannot be trusted from here on."""

    reason: str
    """Why, and what to change."""


@dataclass(frozen=True)
class Crash:
    """The script crashed or hung."""

    role: Literal["reference", "run"]
    reason: str
    error: ErrorRecord
    output: str
    """The end of what that rank printed, and its traceback."""


Finding = Divergence | Doubt | Crash


def when_compiled(finding: Doubt | Crash) -> Doubt:
    """A compiler may fail for want of a tool, or on our own hook, so that is no verdict."""
    detail = finding.reason
    if isinstance(finding, Crash):
        detail += f"\n{finding.output}"
    return Doubt(
        "It agrees uncompiled, but could not be run with torch.compile, which on a CPU needs a C++ "
        f"compiler. To verify the rest, turn compiling off. {detail}"
    )


class NoTrace(Exception):
    """A launch left nothing that can be compared, so the procedure cannot go on."""

    def __init__(self, finding: Doubt | Crash) -> None:
        super().__init__(finding.reason)
        self.finding = finding


def diverged(
    step: int,
    kind: str,
    names: Iterable[str],
    ranks: Iterable[int],
    error: float,
    tolerance: float,
    *explanation: str,
) -> Divergence:
    return Divergence(
        step=step,
        kind=kind,
        names=list(names),
        ranks=sorted(set(ranks)),
        error=error,
        tolerance=tolerance,
        explanation=list(explanation),
    )
