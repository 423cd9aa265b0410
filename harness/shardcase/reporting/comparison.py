"""What changed between two run folders."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Literal, get_args

from pydantic import Field

from shardcase.errors import BadInput
from shardcase.results.folder import Saved
from shardcase.results.schema import Explored, Record, Result

Kind = Literal["broken", "flaky", "vanished", "slower", "fixed"]
# Time is left out: on a shared machine it would raise alarms that nobody can act on.
REGRESSIONS: tuple[Kind, ...] = ("broken", "flaky", "vanished")
_JUDGED = ("affected", "not-affected")
_SLOWER_FACTOR = 2
_SLOWER_SECONDS = 3

Versions = dict[str, tuple[str | None, str | None]]


class Change(Record):
    kind: Kind
    name: str
    """`case/variant`, `check:case`, `explore:property`, `verify:run` or `preflight`."""
    before: str | None
    after: str | None
    reason: str | None = None
    packages: Versions = Field(default_factory=dict)
    """Those whose version changed, before and after."""

    @property
    def regression(self) -> bool:
        return self.kind in REGRESSIONS


class Comparison(Record):
    regression: bool
    changes: list[Change]
    packages: dict[str, Versions]
    """The versions that changed in each environment, whether or not a verdict did."""


def require_one_kind_of_gpu(runs: Sequence[Saved]) -> None:
    """A run on the emulated GPU must neither vouch for a real one nor be blamed on it."""
    for real, emulated in permutations(runs, 2):
        if "cuda" in real.devices and "emulated" in emulated.devices - real.devices:
            raise BadInput(
                f"{real.folder} ran on a real GPU and {emulated.folder} on the emulated one, so "
                "they are not compared. Name runs on the same kind of GPU."
            )


def compare(before: Saved, after: Saved) -> Comparison:
    require_one_kind_of_gpu([before, after])
    parts = _results, _checks, _properties, _verified, _preflight
    changes = [change for part in parts for change in part(before, after)]
    if any(part.incomplete for part in after.documents) and not any(c.regression for c in changes):
        changes.append(Change(kind="vanished", name="the run", before=None, after="incomplete"))
    changes.sort(key=lambda change: get_args(Kind).index(change.kind))
    earlier = {result.name: result for result in before.results}
    packages = {
        result.environment: changed
        for result in after.results
        if result.environment and result.name in earlier
        if (changed := _changed(before.packages(earlier[result.name]), after.packages(result)))
    }
    regression = any(change.regression for change in changes)
    return Comparison(regression=regression, changes=changes, packages=packages)


def described(versions: Versions) -> str:
    return ", ".join(
        f"{n} {old or 'absent'} → {new or 'absent'}" for n, (old, new) in versions.items()
    )


def _changed(old: dict[str, str], new: dict[str, str]) -> Versions:
    """A side that recorded no packages says nothing about any of them."""
    if not (old and new):
        return {}
    names = sorted(old.keys() | new.keys())
    return {
        name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)
    }


def _kind(old: Result | None, new: Result | None) -> Kind | None:
    """How a variant has changed, if it has."""
    if old and old.verdict == "skipped":
        old = None
    if new is None or new.verdict == "skipped":
        return "vanished" if old else None
    if new.verdict == "flaky":
        already = old and old.verdict == "flaky"
        return None if already else "flaky"
    if old is None:
        return None if new.as_expected else "broken"
    if new.as_expected and not old.as_expected:
        return "fixed"
    if old.as_expected and not new.as_expected:
        return "broken"
    if not new.as_expected:
        if old.ran and not new.ran:
            return "vanished"
        if new.verdict != old.verdict:
            return "broken"
        return None
    if _no_longer_checked(old, new):
        return "vanished"
    if _is_slower(old, new):
        return "slower"
    return None


def _is_slower(old: Result, new: Result) -> bool:
    """Times are compared only on the same device and launchers."""
    launchers = [[phase.launcher for phase in result.phases] for result in (old, new)]
    if old.device != new.device or launchers[0] != launchers[1]:
        return False
    return new.seconds > max(old.seconds * _SLOWER_FACTOR, old.seconds + _SLOWER_SECONDS)


def _no_longer_checked(old: Result, new: Result) -> str | None:
    if old.device == "cuda" and new.device != "cuda":
        return "it no longer runs on a GPU"
    if old.device == "emulated" and new.device == "cpu":
        return "it no longer runs on the emulated GPU"
    was, now = ({check.name for check in each.checks if check.could_fail} for each in (old, new))
    if was - now:
        return f"it no longer compares {', '.join(sorted(was - now))}"
    return None


def _state(result: Result | None, kind: Kind) -> str | None:
    if result is None:
        return None
    if kind == "slower":
        return f"{result.seconds:.1f} s"
    return result.verdict


def _results(before: Saved, after: Saved) -> Iterator[Change]:
    olds, news = ({result.name: result for result in each.results} for each in (before, after))
    for name in olds | news:
        old, new = olds.get(name), news.get(name)
        if not (kind := _kind(old, new)):
            continue
        change = Change(kind=kind, name=name, before=_state(old, kind), after=_state(new, kind))
        if old and new:
            change.reason = new.reason or _no_longer_checked(old, new)
            change.packages = _changed(before.packages(old), after.packages(new))
        elif new:
            change.reason = new.reason
        elif after.interrupted:
            change.reason = "the run was interrupted"
        yield change


def _checks(before: Saved, after: Saved) -> Iterator[Change]:
    """A release that has always had a known fault is no news. One that gains or loses it is."""
    if not before.check:
        return
    olds, news = ({entry.case: entry for entry in each.entries} for each in (before, after))
    for name in olds | news:
        old, new = olds.get(name), news.get(name)
        was, status = (each.status if each else None for each in (old, new))
        kind: Kind
        if status == was:
            continue
        if was in _JUDGED and status not in _JUDGED:
            kind = "vanished"
        elif status in ("affected", "inconclusive"):
            kind = "broken"
        elif was == "affected":
            kind = "fixed"
        else:
            continue
        change = Change(kind=kind, name=f"check:{name}", before=was, after=status)
        if new:
            change.reason = new.reason
        if old and new:
            change.packages = _changed(old.packages, new.packages)
            if not change.packages and old.version != new.version:
                change.packages = {old.library: (old.version, new.version)}
        yield change


def _no_longer_explored(old: Explored | None, new: Explored | None) -> str | None:
    if not old or old.problem:
        return None
    if not new or new.problem or not new.examples:
        return (new and new.problem) or "it was not explored"
    if old.device == "cuda" and new.device != "cuda":
        return "it no longer runs on a GPU"
    if old.device == "emulated" and new.device == "cpu":
        return "it no longer runs on the emulated GPU"
    was, now = ([tried.need for tried in each.tried if tried.need] for each in (old, new))
    if now and not was:
        return f"{len(now)} examples are now skipped: {now[0]}"
    return None


def _properties(before: Saved, after: Saved) -> Iterator[Change]:
    """A finding that a random search did not meet again is not thereby fixed, so none is."""
    olds, news = ({prop.id: prop for prop in each.properties} for each in (before, after))
    for name in olds | news:
        old, new = olds.get(name), news.get(name)
        label = f"explore:{name}"
        if lost := _no_longer_explored(old, new):
            yield Change(kind="vanished", name=label, before="explored", after=None, reason=lost)
        elif new and new.problem and not old:
            yield Change(kind="broken", name=label, before=None, after=None, reason=new.problem)
        if new:
            yield from _new_findings(label, old, new)


def _new_findings(label: str, old: Explored | None, new: Explored) -> Iterator[Change]:
    seen: set[str] = set()
    moved: Versions = {}
    if old:
        seen = {finding.id for finding in old.findings}
        if old.version != new.version:
            moved = {new.library: (old.version, new.version)}
    for finding in new.new_findings:
        if finding.id not in seen:
            yield Change(
                kind="broken",
                name=label,
                before=None,
                after=finding.outcome,
                reason=finding.cause,
                packages=moved,
            )


def _verified(before: Saved, after: Saved) -> Iterator[Change]:
    olds, news = ({run.run: run.verdict for run in each.verified} for each in (before, after))
    for name in olds | news:
        was, now = olds.get(name), news.get(name)
        if was == now or (was is None and now == "equal"):
            continue
        kind: Kind = "broken"
        if was and now in (None, "could-not-tell"):
            kind = "vanished"
        elif now == "equal":
            kind = "fixed"
        yield Change(kind=kind, name=f"verify:{name}", before=was, after=now)


def _preflight(before: Saved, after: Saved) -> Iterator[Change]:
    """A launch that has always had a problem is no news. One that gains another is."""
    old, new = before.preflight, after.preflight
    was, now = (each.verdict if each else None for each in (old, new))
    # Releases, line numbers and measured errors move, while the problem stays the same.
    numbers = re.compile(r"\S*\d\S*")
    seen = {numbers.sub("", each.explanation) for each in (old.problems if old else ())}
    problems = [each.explanation for each in (new.problems if new else ())]
    gained = [text for text in problems if numbers.sub("", text) not in seen]
    kind: Kind
    if gained:
        kind = "broken"
    elif was == now or not was:
        return
    elif now == "passed":
        kind = "fixed"
    else:
        kind = "vanished"
    change = Change(kind=kind, name="preflight", before=was, after=now)
    change.reason = " ".join(gained) or None
    if old and new:
        change.packages = _changed(old.packages, new.packages)
    yield change
