"""`bisect`: the release at which an outcome flips, found round those that cannot be judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from shardcase.corpus.loading import Case
from shardcase.environments import locks, store
from shardcase.environments.installer import Uninstallable
from shardcase.environments.overrides import (
    Unresolvable,
    all_pinned,
    on_python_for,
    with_requirements,
)
from shardcase.environments.releases import Release, releases
from shardcase.environments.spec import Spec, local_path, name_of
from shardcase.errors import BadInput, CouldNotRun
from shardcase.launch.views import Views
from shardcase.results.schema import Record
from shardcase.running.check import tasks_on
from shardcase.running.judge import conclude
from shardcase.running.runner import Runner
from shardcase.triage.journal import Journal, Probe, files_under, small_entries
from shardcase.triage.scripts import Script, Tried
from shardcase.worker.plan import Protection


class Flip(Record):
    before: str
    after: str
    change: Literal["broken", "fixed"]
    skipped: list[str]
    """The releases between the two, none of which could be judged."""
    probes: list[Probe]
    """In the order of the search."""
    protection: Protection | None = None
    """What kept a script's writes away from the user's files."""


def search(versions: Sequence[str], ask: Callable[[str], Probe]) -> Flip:
    """Halves the range. A release that cannot be judged narrows it on neither side."""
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
    failing = next(probe for probe in probes.values() if probe.outcome == "failed")
    while untried := [index for index in range(low + 1, high) if index not in probes]:
        middle = untried[len(untried) // 2]
        probes[middle] = found = ask(versions[middle])
        if found.outcome == "failed" and found.failure != failing.failure:
            reason = f"it fails, but not as {failing.version} does: {found.reason}"
            probes[middle] = Probe(version=found.version, outcome="could-not-tell", reason=reason)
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


@dataclass(frozen=True)
class Span:
    package: str
    old: Version
    new: Version
    everything: bool = False
    """Whether yanked releases and pre-releases are searched too. An end always is."""

    @classmethod
    def checked(cls, package: str, between: tuple[str, str], everything: bool) -> "Span":
        try:
            old, new = map(Version, between)
            name = canonicalize_name(package, validate=True)
        except InvalidVersion as error:
            raise BadInput(f"--between: {error}.") from None
        except InvalidName:
            raise BadInput(f"--package: {package!r} is not a package's name.") from None
        if old == new:
            raise BadInput(f"--between: both ends are {old}. Name two releases.")
        if old > new:
            raise BadInput(
                f"--between: {old} is newer than {new}. Put the older first: {new} {old}"
            )
        return cls(name, old, new, everything)

    def of(self, known: Sequence[Release]) -> tuple[list[str], list[str]]:
        """The releases to search, and those that are left out."""
        versions, ends = [release.version for release in known], (self.old, self.new)
        for end in ends:
            if end not in versions:
                near = [v for v in versions if v < end][-2:] + [v for v in versions if v > end][:2]
                raise BadInput(
                    f"--between: the index has no {self.package} {end}. "
                    f"The nearest are {', '.join(map(str, near))}."
                )
        searched: list[str] = []
        left_out: list[str] = []
        for release in (each for each in known if self.old <= each.version <= self.new):
            unusual = release.yanked or release.version.is_prerelease
            if self.everything or not unusual or release.version in ends:
                searched.append(str(release.version))
            else:
                left_out.append(str(release.version))
        return searched, left_out


@dataclass(frozen=True)
class Test:
    """What judges a release: a case's trigger, or a script."""

    name: str
    spec: Spec
    attempt: Callable[[Runner, Spec, int], Tried]
    """Takes the environment and a seed."""
    files: Sequence[Path]
    """Those that may decide a probe's outcome, as far as that is known beforehand."""
    options: str = ""


def of_script(script: Script, views: Views | None) -> Test:
    here, path = Path.cwd(), script.path.resolve()

    def attempt(runner: Runner, changed: Spec, seed: int) -> Tried:
        tried = replace(script, note_reads=True).run(runner, changed, views, seed)
        return replace(tried, read=list(filter(Path.is_file, tried.read)))

    # An empty file is likely to be where this command's own output goes.
    near = [f for entry in small_entries(here) for f in files_under(entry) if f.stat().st_size]
    return Test(script.path.name, script.spec(), attempt, [path, *near], str(script))


def of_case(case: Case, variant: str, given: Sequence[str], package: str) -> Test:
    spec = with_requirements(case.spec_of(variant), given)
    if package not in map(name_of, locks.pins(spec)):
        raise BadInput(
            f"--package: the environment of {case.id} has no {package}. "
            f"Its library is {case.file.library}."
        )

    def attempt(runner: Runner, changed: Spec, seed: int) -> Tried:
        tasks = tasks_on(case, [variant], {case.environment_of(variant): changed})
        finished = [replace(task, seeds=[seed]).run(runner) for task in tasks]
        status, reason = conclude([each.result for each in finished])
        packages = finished[0].environment.packages if finished[0].environment else {}
        if status == "not-affected":
            return Tried("passed", packages=packages)
        if status == "affected":
            return Tried("failed", reason, packages)
        return Tried("could-not-tell", reason, packages)

    return Test(f"{case.id}/{variant}", spec, attempt, list(files_under(case.folder)))


def bisect(
    test: Test, span: Span, given: Sequence[str], repeat: int, runner: Runner
) -> tuple[Flip, str]:
    """The answer, and Markdown that tells it. After an interruption, the same call resumes."""
    test = replace(test, spec=on_python_for(test.spec, [f"{span.package}=={span.new}"]))
    package, spec, say = span.package, test.spec, runner.progress
    if package in map(name_of, all_pinned(given, spec)):
        raise BadInput(f"--with names {package}, whose release is what bisect varies.")
    versions, left_out = span.of(releases(package, spec.python))
    checkouts = filter(None, map(local_path, spec.overrides))
    edits = [max((f.stat().st_mtime for f in c.rglob("*.py")), default=0) for c in checkouts]
    inputs = test.name, spec.identity, test.options, edits, package, repeat, runner.settings.device
    journal = Journal(inputs, test.files)
    say(f"Searching {len(versions)} releases of {package}")

    def ask(version: str) -> Probe:
        earlier = journal.probes.get(version)
        read: list[Path] = []
        if earlier:
            found = earlier
        else:
            found, read = _probe(test, package, version, repeat, runner)
        # Whatever kept a release from being judged may have been mended by the next attempt.
        if found.outcome != "could-not-tell":
            journal.keep(found, read)
        line = f"{package} {version} {found.outcome.replace('-', ' ')}"
        if earlier:
            line += " (before the interruption)"
        if found.reason:
            line += f": {found.reason.splitlines()[0]}"
        say(line)
        return found

    resumable = False
    try:
        flip = search(versions, ask)
    except (KeyboardInterrupt, CouldNotRun):
        if resumable := bool(journal.probes):
            say("Finished probes are kept, and the same command resumes from them.")
        raise
    finally:
        if not resumable:
            journal.discard()
    return flip, _summary(flip, test, package, left_out)


def _probe(
    test: Test, package: str, version: str, repeat: int, runner: Runner
) -> tuple[Probe, list[Path]]:
    """One failure in `repeat` runs is a failure. Trouble with the disk or the network is raised."""
    telling = Tried("passed")
    read: list[Path] = []
    try:
        spec = with_requirements(test.spec, [f"{package}=={version}"])
        store.ensure(spec, runner.progress)
        for seed in range(repeat):
            tried = test.attempt(runner, spec, seed)
            if (ran := tried.packages.get(package, version)).partition("+")[0] != version:
                tried = Tried("could-not-tell", f"a copy of {package} {ran} was imported instead")
            if tried.outcome != "passed":
                telling = tried
            read += tried.read
            if tried.outcome == "failed":
                break
    except (Uninstallable, Unresolvable) as error:
        telling = Tried("could-not-tell", str(error))
    outcome, reason = telling.outcome, telling.reason
    return Probe(version=version, outcome=outcome, reason=reason, failure=telling.failure), read


def _summary(flip: Flip, test: Test, package: str, left_out: Sequence[str]) -> str:
    before, after = Version(flip.before), Version(flip.after)
    was, became = {"fixed": ("fails", "passes"), "broken": ("passes", "fails")}[flip.change]
    where = f"in {package}"
    if flip.skipped:
        where = f"between {package} {before} and"
    notes = [
        f"**{flip.change.capitalize()} {where} {after}.** "
        f"`{test.name}` {was} on {before} and {became} on {after}."
    ]
    if flip.skipped:
        notes.append(
            f"The answer is wider than one release: {', '.join(flip.skipped)} could not be judged."
        )
    if ignored := [version for version in left_out if before < Version(version) < after]:
        notes.append(f"Yanked or pre-releases in between, not tried: {', '.join(ignored)}.")
    ordered = sorted(flip.probes, key=lambda probe: Version(probe.version))
    rows = [f"| {package} | outcome | detail |", "|---|---|---|", *map(_row, ordered)]
    others = (r for r in test.spec.requirements + test.spec.preferred if name_of(r) != package)
    setting = ", ".join([f"Python {test.spec.python}", *(r for r in others if "==" in r)])
    ending = f"{setting}, unless a release needed a pin moved. Found in {len(ordered)} probes by:"
    return "\n\n".join([*notes, "\n".join(rows), ending])


def _row(probe: Probe) -> str:
    detail = (probe.reason or "").partition("\n")[0][:200].replace("|", "\\|").replace("`", "'")
    return f"| {probe.version} | {probe.outcome.replace('-', ' ')} | {detail and f'`{detail}`'} |"
