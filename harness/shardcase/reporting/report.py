"""A run folder arranged for reading, as one self-contained HTML page and as Markdown."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from shardcase._support import ownership
from shardcase._support.files import write_atomically
from shardcase.errors import BadInput
from shardcase.launch.devices import EMULATED_NOTE
from shardcase.reporting import preflight, verification
from shardcase.reporting.comparison import Comparison, compare, described, require_one_kind_of_gpu
from shardcase.results.folder import Saved, load
from shardcase.results.schema import Explored, Result, Tried
from shardcase.worker.text import clipped, printable

Tone = Literal["bad", "known", "good", "none"]
"""Red for a surprise, amber for a known fault, green for a pass, grey for no verdict."""


@dataclass(frozen=True)
class Cell:
    tone: Tone
    text: str


@dataclass(frozen=True)
class Concern:
    name: str
    what: str
    detail: str | None = None
    replay: str | None = None
    packages: str | None = None


@dataclass(frozen=True)
class Matrix:
    library: str
    releases: list[str]
    rows: dict[str, dict[str, Cell]]


def tone_of(result: Result) -> Tone:
    if result.as_expected:
        return "good"
    if result.verdict == "skipped":
        return "none"
    return "bad"


def replay(saved: Saved, result: Result) -> str:
    words = ["shardcase", "run", result.case, "--variant", result.variant]
    if result.device:
        words += ["--device", result.device]
    if launchers := {phase.launcher for phase in result.phases} - {"fork"}:
        words += ["--launcher", min(launchers)]
    if result.seed:
        words += ["--seed", str(result.seed)]
    if result.verdict == "flaky":
        words += ["--repeat", str(len(result.attempts))]
    if (case := saved.cases.get(result.case)) and case.private:
        words += ["--cases", "DIR"]
    return shlex.join(words)


def concerns(saved: Saved, comparison: Comparison | None) -> Iterator[Concern]:
    """Everything that needs a person. With none of these, the report is green."""
    if saved.interrupted:
        yield Concern("The run", "did not finish", "What had finished by then is shown here.")
    if missing := [name for part in saved.documents for name in part.missing]:
        yield Concern("The run", f"has no result for {len(missing)}", ", ".join(missing))
    judged = [entry for entry in saved.entries if entry.status.endswith("affected")]
    if not (saved.verified or saved.preflight) and not (
        any(r.ran for r in saved.results) or judged or any(p.examples for p in saved.properties)
    ):
        yield Concern("The run", "ran nothing")
    for run in saved.verified:
        if run.verdict != "equal":
            yield Concern(f"verify:{run.run}", run.verdict, verification.lines(run)[0])
    changes = {c.name: c for c in comparison.changes if c.regression} if comparison else {}
    if launch := saved.preflight:
        change = changes.pop("preflight", None)
        packages = described(change.packages) if change else None
        for problem in launch.problems:
            detail = f"{problem.explanation} Remedy: {problem.remedy}"
            yield Concern("preflight", "problem", detail, packages=packages)
        if launch.verdict == "could-not-tell":
            yield Concern(
                "preflight", "no verdict", preflight.conclusion(launch), packages=packages
            )
    for result in saved.results:
        if tone_of(result) == "bad":
            what: str = result.verdict
            packages = None
            if change := changes.pop(result.name, None):
                what += ", new"
                packages = described(change.packages)
            elif comparison:
                what += ", as before"
            yield Concern(result.name, what, result.reason, replay(saved, result), packages)
    # Beside a run of the corpus, a check shows which known faults upstream still has.
    unwelcome = ["inconclusive"]
    if not saved.run:
        unwelcome.append("affected")
    for entry in saved.entries:
        if entry.status in unwelcome and f"check:{entry.case}" not in changes:
            yield Concern(f"check:{entry.case}", entry.status, entry.reason)
    for prop in saved.properties:
        name = f"explore:{prop.id}"
        if prop.problem or prop.new_findings:
            changes.pop(name, None)
        if prop.problem:
            yield Concern(name, "could not run", prop.problem)
        for finding in prop.new_findings:
            yield Concern(name, "new finding", finding.cause, finding.replay)
    for change in changes.values():
        what = f"{change.kind}: {change.before or 'absent'} → {change.after or 'absent'}"
        yield Concern(change.name, what, change.reason, packages=described(change.packages))


def _release_order(release: str) -> tuple[Version, str]:
    try:
        return Version(release), release
    except InvalidVersion:
        return Version("0"), release


def matrices(saved: Saved) -> list[Matrix]:
    """For each library, its cases against the releases that `run` and `check` tried."""
    found: dict[str, dict[str, dict[str, Cell]]] = defaultdict(lambda: defaultdict(dict))
    for entry in saved.entries:
        if entry.version and entry.status != "not-applicable":
            cells = {"affected": Cell("known", "fault"), "not-affected": Cell("good", "passes")}
            cell = cells.get(entry.status, Cell("none", "inconclusive"))
            found[entry.library][entry.case][entry.version] = cell
    grouped: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for result in saved.results:
        case = saved.cases.get(result.case)
        if case and (release := saved.packages(result).get(canonicalize_name(case.library))):
            grouped[case.library, result.case, release].append(result)
    for (library, name, release), results in grouped.items():
        cell = Cell("good", "passes")
        if any(result.verdict == "reproduced" for result in results):
            cell = Cell("known", "fault")
        if any(tone_of(result) == "bad" for result in results):
            cell = Cell("bad", "unexpected")
        found[library][name][release] = cell
    return [
        Matrix(
            library,
            sorted({release for row in rows.values() for release in row}, key=_release_order),
            dict(sorted(rows.items())),
        )
        for library, rows in sorted(found.items(), key=lambda item: item[0].lower())
    ]


def coverage(prop: Explored) -> dict[str, dict[str, Counter[Tone]]]:
    """For each axis and label, how the configurations with that label ended."""
    known = {finding.id for finding in prop.findings if finding.known}

    def tone(tried: Tried) -> Tone:
        if tried.finding in known:
            return "known"
        if tried.finding:
            return "bad"
        if tried.outcome == "passed":
            return "good"
        return "none"

    ran = [tried for tried in prop.tried if tried.outcome != "skipped"]
    return {
        axis: {
            label: Counter(tone(tried) for tried in ran if tried.labels.get(axis) == label)
            for label in labels
        }
        for axis, labels in prop.coverage.items()
    }


def trends(runs: Sequence[Saved]) -> dict[str, list[Cell]]:
    """Each case's state and time in each run, oldest first."""
    names = sorted({result.case for saved in runs for result in saved.results})

    def cell(results: list[Result]) -> Cell:
        tones = {tone_of(result) for result in results}
        if "bad" in tones:
            return Cell("bad", next(r.verdict for r in results if tone_of(r) == "bad"))
        if "good" in tones:
            return Cell("good", f"{sum(result.seconds for result in results):.1f} s")
        return Cell("none", "not run")

    return {
        name: [cell([r for r in saved.results if r.case == name]) for saved in runs]
        for name in names
    }


def _inline(value: object) -> str:
    """Any value as inert Markdown on one line."""
    if isinstance(value, Markup):
        return value
    text = " ".join(printable(str(value)).split())
    return re.sub(r"[\\`*\[\]<>|&~$@#]|(?<!\w)_|_(?!\w)|:(?=//)", r"\\\g<0>", text)


def _fenced(text: str) -> Markup:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return Markup(f"{fence}\n{printable(text).strip()}\n{fence}")


def _plain(value: object) -> object:
    return printable(value) if type(value) is str else value


def render(runs: Sequence[Saved], form: Literal["html", "md"]) -> str:
    """The report on the last of `runs`. The ones before it give the changes and the trends."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=form == "html",
        finalize=_plain if form == "html" else _inline,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(clipped=clipped, described=described, fenced=_fenced)
    require_one_kind_of_gpu(runs)
    saved = runs[-1]
    comparison = cuda = None
    if len(runs) > 1:
        comparison = compare(runs[-2], saved)
    if saved.run:
        cuda = next((each.cuda for each in saved.run.environments.values() if each.cuda), None)
    return environment.get_template(f"report.{form}.jinja").render(
        saved=saved,
        preflight_text=preflight.text,
        verification=verification,
        runs=runs,
        **{each.__name__: each for each in (matrices, coverage, trends, tone_of, replay)},
        only_verified=saved.documents == [saved.verification],
        comparison=comparison,
        emulated_note=EMULATED_NOTE,
        concerns=list(concerns(saved, comparison)),
        devices=sorted({part.device for part in saved.results if part.device}),
        cuda=cuda,
    )


def write_reports(folders: Sequence[Path], out: Path | None) -> list[Path]:
    """Returns the HTML page and the Markdown. Earlier reports that differ are moved aside."""
    if out and out.exists() and not out.is_dir():
        raise BadInput(f"--out: {out} is a file. Name a folder.")
    runs = sorted(map(load, dict.fromkeys(folders)), key=lambda saved: saved.started)
    folder = out or runs[-1].folder
    pages = {"report.html": render(runs, "html"), "report.md": render(runs, "md")}
    changed = [name for name, text in pages.items() if not _holds(folder / name, text)]
    ownership.make_room(folder, changed)
    for name in changed:
        write_atomically(folder / name, pages[name])
    return [folder / name for name in pages]


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode(errors="backslashreplace")
