"""What a rule can find in a launch: a problem, a library's refusal or a warning."""

from collections.abc import Iterator

from shardcase.results.preflight import Problem


class Refusal(Problem):
    """A problem that consists in a library's refusing to start.

    Ours is only a copy of the library's rule. Where the installed release can be asked, its answer
    decides, and ours is the explanation.
    """

    library: str


class Remark(str):
    """A warning: it does not stop the launch, but may not be what was meant."""


Findings = Iterator[Problem | Remark]


def refused_by(library: str, findings: Findings) -> Findings:
    """The same findings, with each problem marked as one that this library raises at its start."""
    for finding in findings:
        if isinstance(finding, Problem):
            yield Refusal(explanation=finding.explanation, remedy=finding.remedy, library=library)
        else:
            yield finding
