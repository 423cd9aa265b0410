"""Options and output that several commands have in common."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
CaseIds = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CASE]...", help="Case ids. Default: all.", show_default=False),
]
CaseDirs = Annotated[
    list[Path] | None,
    typer.Option("--cases", metavar="DIR", help="Add a folder of your own cases. Repeatable."),
]
Libraries = Annotated[
    list[str] | None, typer.Option("--library", metavar="NAME", help="Only this library's cases.")
]
Symptoms = Annotated[
    list[str] | None,
    typer.Option("--symptom", metavar="NAME", help="Only error, crash, hang or silent cases."),
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="NAME", help="Only cases with this tag.")
]


def console(*, stderr: bool = False) -> "Console":
    """A console that shows strings as they are: logs and errors are full of [brackets]."""
    from rich.console import Console

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if terminal else 120
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def warn(message: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
