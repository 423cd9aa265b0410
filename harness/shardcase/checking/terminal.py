"""What `check` found, for a person at a terminal."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from rich.console import Console
from rich.text import Text

from shardcase.cases.loading import Case
from shardcase.checking.status import Checked, Entry, Status
from shardcase.errors import Exit
from shardcase.redaction import redacted
from shardcase.results.terminal import facts, table

_STYLES = {"affected": "bold red", "not-affected": "green", "inconclusive": "yellow"}


def by_urgency(entry: Entry) -> tuple[bool, bool, int, str]:
    """Silent faults lead: nothing else would tell their victim."""
    affected = entry.status == "affected"
    order = ["affected", "inconclusive", "not-affected", "not-applicable"].index(entry.status)
    return not affected, not (affected and entry.symptom == "silent"), order, entry.case


def print_check(console: Console, checked: Checked, cases: Sequence[Case]) -> None:
    files = {case.id: case.file for case in cases}
    for entry in checked.results:
        file, reason = files[entry.case], redacted(entry.reason)
        release = f"{entry.library} {entry.version or ''}".strip()
        if entry.status == "affected":
            label = "affected, silently" if entry.symptom == "silent" else "affected"
            rows = [
                ("what", f"{file.title.rstrip('.')}. {file.cause}"),
                ("seen", reason),
                ("who", file.affects),
                ("fixed in", file.fixed_in),
                ("remedy", file.remedy or (None if file.fixed_in else "None is known.")),
                ("report", file.source or "None: it was found with shardcase."),
            ]
        elif entry.status == "inconclusive":
            label, rows = entry.status, [("why", reason)]
        else:
            continue
        heading = (entry.case, "bold"), f" ({release}): ", (label, _STYLES[entry.status])
        console.print(Text.assemble(*heading), facts(rows), "", sep="")
    overview = table("case", "status", "library", "")
    for entry in checked.results:
        overview.add_row(
            entry.case,
            Text(entry.status, _STYLES.get(entry.status, "dim")),
            f"{entry.library} {entry.version or ''}",
            entry.reason if entry.status == "not-applicable" else "",
        )
    console.print(overview)
    counts = Counter(entry.status for entry in checked.results)
    console.print(f"\n{', '.join(f'{counts[status]} {status}' for status in get_args(Status))}.")
    if checked.exit_code() == Exit.COULD_NOT_RUN:
        console.print("No case could be judged, so this says nothing about the stack.")
