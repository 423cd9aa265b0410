"""`compare` and `report`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from shardcase.cli import _shared as shared
from shardcase.errors import Exit
from shardcase.reporting.comparison import REGRESSIONS, Change, described
from shardcase.reporting.comparison import compare as compare_runs
from shardcase.reporting.report import write_reports
from shardcase.reporting.terminal import facts
from shardcase.results.folder import load

_HEADINGS = {
    "broken": "Newly broken",
    "flaky": "Newly flaky",
    "vanished": "Vanished",
    "slower": "Markedly slower",
    "fixed": "Newly fixed",
}


def compare(
    before: Annotated[Path, typer.Argument(help="The earlier run folder.")],
    after: Annotated[Path, typer.Argument(help="The later one.")],
    as_json: shared.JsonFlag = False,
) -> None:
    """Say what changed between two runs. Exit 1 if anything broke, became flaky or vanished."""
    runs = load(before), load(after)
    for saved in runs:
        if saved.interrupted:
            shared.say(f"warning: {saved.folder} is from a run that did not finish")
    comparison = compare_runs(*runs)
    if as_json:
        shared.print_json(comparison.model_dump(mode="json"))
    else:
        console = shared.console()
        for kind, changes in groupby(comparison.changes, key=lambda change: change.kind):
            console.print(_HEADINGS[kind], style="bold red" if kind in REGRESSIONS else "bold")
            console.print(facts([(change.name, _told(change)) for change in changes]), "")
        if comparison.packages:
            console.print("Versions that changed", style="bold")
            console.print(facts([(n, described(v)) for n, v in comparison.packages.items()]), "")
        count = sum(change.regression for change in comparison.changes)
        console.print(f"Regressions: {count or 'none'}.")
    raise typer.Exit(Exit.UNEXPECTED if comparison.regression else Exit.AS_EXPECTED)


def _told(change: Change) -> str:
    states = f"{change.before or 'absent'} → {change.after or 'absent'}"
    return "\n".join(filter(None, [states, change.reason, described(change.packages)]))


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN_DIR...", help="With several, the newest is reported on."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Default: that run's folder.")
    ] = None,
) -> None:
    """Write report.html and report.md for a run, with changes and trends if given several."""
    print(*write_reports(folders, out), sep="\n")
