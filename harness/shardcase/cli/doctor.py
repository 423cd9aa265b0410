from dataclasses import asdict
from typing import Annotated

import typer
from rich.text import Text

from shardcase.cases.catalogue import load_catalogue
from shardcase.cli import _shared as shared
from shardcase.errors import Exit
from shardcase.health import Finding, examine
from shardcase.results.terminal import table
from shardcase.stage import Settings

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def command(
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Examine this interpreter instead.")
    ] = None,
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Say whether this machine can build and run cases, and what is missing."""
    catalogue = load_catalogue(folders)
    findings = [
        *examine(catalogue.select(), Settings.checked(python=python).interpreter),
        *(Finding("case", "problem", str(problem)) for problem in catalogue.problems()),
    ]
    if as_json:
        shared.print_json({"checks": [asdict(finding) for finding in findings]})
    else:
        listing = table("check", "status", "detail")
        for finding in findings:
            status = Text(finding.status, _STYLES[finding.status])
            listing.add_row(finding.name, status, finding.detail)
        shared.console().print(listing)
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(Exit.COULD_NOT_RUN)
