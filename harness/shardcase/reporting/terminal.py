"""What `run`, `check` and `explore` found, for a person at a terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import get_args

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shardcase._support.masking import masked
from shardcase._support.redaction import redacted
from shardcase.corpus.loading import Case
from shardcase.launch.devices import EMULATED_NOTE
from shardcase.reporting.preflight import architecture_items
from shardcase.results.schema import (
    Change,
    Checked,
    Entry,
    Exploration,
    Explored,
    Finding,
    Pairs,
    Result,
    Run,
    Status,
)
from shardcase.worker.text import printable

_SHOWN_PAIRS = 3
_MOST_LABELS = 40


def facts(rows: Sequence[tuple[str, str | None]]) -> Padding:
    """An indented list of labels and texts, without the empty ones."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        if text:
            grid.add_row(Text(label), Text(masked(printable(text))))  # before it is wrapped
    return Padding(grid, (0, 0, 0, 2), expand=False)


def table(*headers: str) -> Table:
    made = Table(box=None, header_style="dim", pad_edge=False)
    for header in headers:
        made.add_column(header, overflow="fold")
    return made


def verdict_text(result: Result) -> Text:
    if result.as_expected:
        return Text(result.verdict, "green")
    if result.verdict == "skipped":
        return Text(result.verdict, "yellow")
    if result.ran:
        return Text(f"{result.verdict} (unexpected)", "bold red")
    return Text(result.verdict, "bold red")


def details(case: Case, result: Result) -> list[tuple[str, str | None]]:
    rows: list[tuple[str, str | None]] = [("why", result.reason)]
    if error := result.error:
        signature = case.file.variants[result.variant].signature_on(
            result.device or "cpu", result.backend
        )
        place = signature.frame if signature else None
        named = [f for f in error.frames if place in (f.file, f"{f.file}:{f.function}")]
        rows += [
            ("error", error.excerpt(signature.message if signature else ())),
            ("at", error.model_copy(update={"frames": named or error.frames}).place()),
        ]
    return [(label, text and redacted(text)) for label, text in rows]


def print_run(console: Console, run: Run, cases: Sequence[Case]) -> None:
    for case in cases:
        if results := [result for result in run.results if result.case == case.id]:
            _print_case(console, case, results)
    console.print(_overview(run))
    for label, environment in run.environments.items():
        changed = [
            f"{n} {d.found or 'absent'} (pinned {d.pinned})"
            for n, d in environment.differences.items()
        ]
        if environment.host_torch:
            console.print(f"\n{label} ran on the host's torch {environment.packages.get('torch')}.")
        if changed:
            shown = ", ".join(changed[:8])
            if len(changed) > 8:
                shown += f" and {len(changed) - 8} more"
            console.print(f"\n{label} differs from its pins: {shown}")
    for why in {phase.why_not_fork for r in run.results for phase in r.phases} - {None}:
        console.print(f"\nUsed spawn in place of fork: {why}.")
    for why in {phase.why_not_nccl for r in run.results for phase in r.phases} - {None}:
        console.print(f"\nUsed gloo in place of NCCL: {why}.")
    counts = ", ".join(f"{n} {v}" for v, n in Counter(r.verdict for r in run.results).items())
    expected = sum(result.as_expected for result in run.results)
    console.print(f"\n{expected} of {len(run.results)} as expected ({counts or 'nothing ran'}).")


def _print_case(console: Console, case: Case, results: Sequence[Result]) -> None:
    console.print(Text.assemble((case.id, "bold"), f": {case.file.title}"))
    said: set[str | None] = set()
    for result in results:
        if result.as_expected and result.role != "trigger":
            continue
        about = case.file.variants[result.variant].about
        console.print(Text.assemble(f"\n  {result.variant}: ", verdict_text(result), f". {about}"))
        if result.ran or result.reason not in said:
            console.print(Padding(facts(details(case, result)), (0, 0, 0, 2), expand=False))
        said.add(result.reason)
    console.print()
    if any(result.verdict == "reproduced" for result in results):
        remedy = case.file.remedy or "None is known."
        console.print(
            facts([("cause", case.file.cause), ("remedy", remedy), ("report", case.file.source)])
        )
        console.print()


def _overview(run: Run) -> Table:
    overview = table("case", "variant", "role", "verdict", "fidelity", "ranks", "device", "time")
    previous = None
    for result in run.results:
        device = seconds = ""
        if result.device:
            device = f"{result.device}/{result.backend}"
        if any(phase.shares_gpus for phase in result.phases):
            device += " shared"
        if result.phases:
            seconds = f"{result.seconds:.1f} s"
        overview.add_row(
            "" if result.case == previous else result.case,
            result.variant,
            result.role,
            verdict_text(result),
            result.fidelity or "",
            ">".join(str(phase.world_size) for phase in result.phases),
            device,
            seconds,
        )
        previous = result.case
    return overview


_STYLES = {"affected": "bold red", "not-affected": "green", "inconclusive": "yellow"}


def print_check(console: Console, checked: Checked, cases: Sequence[Case]) -> None:
    files = {case.id: case.file for case in cases}
    for entry in checked.results:
        file, reason = files[entry.case], redacted(entry.reason)
        release = f"{entry.library} {entry.version or ''}".strip()
        if entry.status == "affected":
            label, remedy = _affected(entry), file.remedy
            if not (file.remedy or file.fixed_in):
                remedy = "None is known."
            rows = [
                ("accepted", entry.accepted),
                ("what", f"{file.title.rstrip('.')}. {file.cause}"),
                ("seen", reason),
                ("who", file.affects),
                ("fixed in", file.fixed_in),
                ("remedy", remedy),
                ("report", file.source or "None: it was found with shardcase."),
            ]
        elif entry.status == "inconclusive":
            label, rows = entry.status, [("why", reason)]
        else:
            continue
        heading = (entry.case, "bold"), f" ({release}): ", (label, _STYLES[entry.status])
        console.print(Text.assemble(*heading), facts(rows), "", sep="")
    if any(entry.device == "emulated" for entry in checked.results):
        console.print(EMULATED_NOTE)
    upgrade = checked.upgrade is not None
    console.print(_statuses(checked.results, upgrade))
    counts = Counter(entry.status for entry in checked.results)
    totals = [f"{counts[status]} {status}" for status in get_args(Status)]
    if accepted := sum(e.status == "affected" and bool(e.accepted) for e in checked.results):
        totals[0] += f" ({accepted} accepted)"
    console.print(f"\n{', '.join(totals)}.")
    if not counts["affected"] + counts["not-affected"]:
        console.print("No case could be judged, so this says nothing about the stack.")
    if upgrade:
        _print_upgrade(console, checked, {case.id: case.file.title for case in cases})
    if items := architecture_items(checked.architecture):
        console.print("\n".join(["\nIn the table of architectures", *items]), soft_wrap=True)
    for case, why in checked.needless_accepts.items():
        console.print(f"{case} is accepted, and no longer applies: {redacted(why)}.")


def _affected(entry: Entry) -> str:
    words = ["affected"]
    if entry.symptom == "silent":
        words.append("silently")
    if entry.change == "brings":
        words.append("brought by the upgrade")
    if entry.accepted:
        words.append("accepted")
    return ", ".join(words)


def _statuses(entries: Sequence[Entry], upgrade: bool) -> Table:
    overview = table("case", "status", "library", "")
    if upgrade:
        overview = table("case", "before", "after", "library", "")
    for entry in entries:
        statuses: list[str] = [entry.status]
        if upgrade:
            statuses.insert(0, entry.before or "")
        notes = []
        if entry.first:
            notes.append("this launch can meet it")
        if entry.accepted:
            notes.append("accepted")
        if entry.status == "not-applicable":
            notes = [entry.reason]
        overview.add_row(
            entry.case,
            *(Text(status, _STYLES.get(status, "dim")) for status in statuses),
            f"{entry.library} {entry.version or ''}",
            ", ".join(notes),
        )
    return overview


def _print_upgrade(console: Console, checked: Checked, titles: Mapping[str, str]) -> None:
    moves = []
    for name, moved in (checked.upgrade or {}).items():
        if moved.before:
            moves.append(f"{name} {moved.before} -> {moved.after}")
        else:
            moves.append(f"{name} {moved.after} (new)")
    console.print(f"\nThe upgrade: {', '.join(moves) or 'it changes no package'}.")
    groups: dict[str, list[str]] = {change: [] for change in get_args(Change)}
    for entry in checked.results:
        if entry.change:
            groups[entry.change].append(f"{entry.case}: {titles[entry.case]}")
        elif {entry.before, entry.status} & {"affected", "inconclusive"}:
            both = f"{entry.case}: {entry.before} before, {entry.status} after"
            groups.setdefault("cannot tell", []).append(both)
    console.print(facts([(label, "\n".join(rows) or "nothing") for label, rows in groups.items()]))


def summary(record: Explored) -> str:
    outcomes = Counter(each.outcome for each in record.tried)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    text = f"{record.examples} ({counts or 'nothing ran'})"
    if record.seconds:
        text += f", {60 * record.examples / record.seconds:.0f} a minute"
    return text


def finding_details(finding: Finding) -> list[tuple[str, str | None]]:
    error = finding.error
    return [("cause", finding.cause), ("error", redacted(error.excerpt())), ("at", error.place())]


def print_exploration(console: Console, exploration: Exploration) -> None:
    for record in exploration.properties:
        _print_explored(console, record)


def _print_explored(console: Console, record: Explored) -> None:
    console.print(Text.assemble((record.id, "bold"), f": {record.title}"))
    for finding in sorted(record.findings, key=lambda each: not each.known):
        state = Text("known", "yellow") if finding.known else Text("NEW", "bold red")
        size = "minimal" if finding.shrunk else "not shrunk"
        about = f" ({finding.outcome} in {finding.examples} of {record.examples}; {size})"
        console.print(Text.assemble("\n  ", state, f" {finding.id}{about}"))
        console.print(facts(finding_details(finding)))
        console.print(f"  {masked(finding.replay)}", soft_wrap=True)
    rows = [
        ("ran on", _ran_on(record)),
        ("examples", summary(record)),
        ("skipped", "\n".join(sorted({each.need for each in record.tried if each.need}))),
        ("prediction", _prediction(record)),
        ("known, but absent", ", ".join(record.absent)),
    ]
    if record.examples > 1:
        rows += [(axis, _coverage(counts)) for axis, counts in record.coverage.items()]
        if record.pairs:
            rows.append(("pairs", _pairs(record.pairs)))
    console.print()
    console.print(facts([*rows, ("stopped", record.problem and redacted(record.problem))]))
    console.print()


def _ran_on(record: Explored) -> str | None:
    if not record.launcher:
        return None
    device = f"{record.device}/{'+'.join(record.backends)}"
    if record.shares_gpus:
        device += " shared"
    words = [f"{record.library} {record.version}", device, record.launcher]
    if record.examples > 1:
        words.append(f"seed {record.seed}")
    return ", ".join(words)


def _prediction(record: Explored) -> str | None:
    predictions = [each for each in record.tried if each.predicted is not None]
    if not predictions:
        return None
    right = sum(each.outcome != "mispredicted" for each in predictions)
    foretold = sum(bool(each.predicted) for each in predictions)
    return f"right in {right} of {len(predictions)}; the reported failure was due in {foretold}"


def _pairs(pairs: Pairs) -> str:
    """The first few that are left for each reason. explore.json and the report have them all."""
    lines = [f"{pairs.covered} of {pairs.drawn} covered"]
    if pairs.never_drawn:
        lines[0] += f"; {len(pairs.never_drawn)} more were never drawn"
    for reason, left in pairs.left_by_reason().items():
        shown = "; ".join(map(str, left[:_SHOWN_PAIRS]))
        if len(left) > _SHOWN_PAIRS:
            shown += f"; and {len(left) - _SHOWN_PAIRS} more"
        lines.append(f"{reason}: {shown}")
    return "\n".join(lines)


def _coverage(counts: dict[str, int]) -> str:
    if len(counts) > _MOST_LABELS:
        return f"{sum(map(bool, counts.values()))} of {len(counts)} covered; --json lists them"
    covered = ", ".join(f"{label} ({count})" for label, count in counts.items() if count)
    missed = ", ".join(label for label, count in counts.items() if not count)
    if missed:
        return f"{covered}; not covered: {missed}"
    return covered
