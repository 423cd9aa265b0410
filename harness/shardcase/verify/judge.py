"""The one place where a verified run gets its verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shardcase.results.verification import Divergence, RunVerdict
from shardcase.verify.findings import Crash, Doubt, Finding


@dataclass(frozen=True)
class Coverage:
    share: float = 0.0
    """Of the reference's trainable elements, or of its forward passes if it has no optimizer."""
    vacuous: str | None = None
    """Why no fault could have shown, if that is so."""


@dataclass(frozen=True)
class Judgement:
    verdict: RunVerdict
    reason: str | None = None
    first: Divergence | None = None
    crash: Crash | None = None


def judge(
    findings: Sequence[Finding],
    coverage: Coverage,
    machine_failures: Sequence[re.Pattern[str]] = (),
) -> Judgement:
    """The earliest finding decides. With none, `equal` needs a comparison that could have failed.

    A run's crash counts only while the reference works, and only if its error matches none of
    `machine_failures`, which say that this machine cannot run it.
    """
    match next(iter(findings), None):
        case Divergence() as first:
            return Judgement("diverges", first=first)
        case Doubt() if coverage.vacuous is None:
            reasons = (finding.reason for finding in findings if isinstance(finding, Doubt))
            return Judgement("could-not-tell", " ".join(reasons))
        case Crash() as crash:
            if crash.role == "reference":
                return Judgement("could-not-tell", crash.reason, crash=crash)
            if any(pattern.search(crash.error.message) for pattern in machine_failures):
                reason = f"This machine cannot run it: {crash.reason}"
                return Judgement("could-not-tell", reason, crash=crash)
            return Judgement("failed", crash.reason, crash=crash)
    if coverage.vacuous:
        return Judgement("could-not-tell", coverage.vacuous)
    if not coverage.share:
        return Judgement("could-not-tell", "Nothing was compared.")
    return Judgement("equal")
