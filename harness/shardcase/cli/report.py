from pathlib import Path
from typing import Annotated

import typer

from shardcase.errors import BadInput
from shardcase.files import write_atomically
from shardcase.reporting.page import render
from shardcase.reporting.saved import load


def command(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN_DIR...", help="With several, the newest is reported on."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Default: that run's folder.")
    ] = None,
) -> None:
    """Write report.html and report.md for a run, with changes and trends if given several."""
    if out and out.exists() and not out.is_dir():
        raise BadInput(f"--out: {out} is a file. Name a folder.")
    runs = sorted(map(load, dict.fromkeys(folders)), key=lambda saved: saved.started)
    for form in ("html", "md"):
        path = (out or runs[-1].folder) / f"report.{form}"
        write_atomically(path, render(runs, form))
        print(path)
