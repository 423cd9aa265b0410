"""Binary search for the release at which an outcome flips, round those that cannot be judged."""

from collections.abc import Callable, Sequence
from typing import Literal

from shardcase.errors import BadInput, CouldNotRun
from shardcase.results.schema import Record
from shardcase.scripts.trial import Outcome


class Probe(Record):
    version: str
    outcome: Outcome
    reason: str | None = None


class Flip(Record):
    before: str
    after: str
    change: Literal["broken", "fixed"]
    skipped: list[str]
    """The releases between the two, none of which could be judged."""
    probes: list[Probe]
    """In the order of the search."""


def search(versions: Sequence[str], ask: Callable[[str], Probe]) -> Flip:
    probes: dict[int, Probe] = {}
    low, high = 0, len(versions) - 1
    for end in (low, high):
        probes[end] = ask(versions[end])
        if probes[end].outcome == "could-not-tell":
            raise CouldNotRun(
                f"The end {versions[end]} cannot be judged, so choose another: {probes[end].reason}"
            )
    if probes[low].outcome == probes[high].outcome:
        why = "".join(f"\n{p.version}: {p.reason}" for p in probes.values() if p.reason)
        raise BadInput(
            f"--between: it {probes[low].outcome} on both {versions[low]} and {versions[high]}, so "
            f"there is no change to find. Choose one end where it passes, one where it fails.{why}"
        )
    while untried := [index for index in range(low + 1, high) if index not in probes]:
        middle = untried[len(untried) // 2]
        probes[middle] = ask(versions[middle])
        if probes[middle].outcome == probes[low].outcome:
            low = middle
        elif probes[middle].outcome == probes[high].outcome:
            high = middle
    return Flip(
        before=versions[low],
        after=versions[high],
        change="fixed" if probes[high].outcome == "passed" else "broken",
        skipped=list(versions[low + 1 : high]),
        probes=list(probes.values()),
    )
