"""Options and output that several commands have in common."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardcase.errors import BadInput
from shardcase.launch.options import MAX_WORLD_SIZE, DeviceChoice, Launcher

if TYPE_CHECKING:
    from rich.console import Console

    from shardcase.cases.loading import Case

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
DeviceOption = Annotated[
    DeviceChoice, typer.Option("--device", help="auto is CUDA where there is a GPU.")
]
LauncherOption = Annotated[Launcher, typer.Option("--launcher", help="How ranks are started.")]
Jobs = Annotated[
    int,
    typer.Option("--jobs", "-j", min=1, help="Environments at once, within the cores and GPUs."),
]
Shard = Annotated[
    str | None, typer.Option("--shard", metavar="I/N", help="Only part I of N of the cases.")
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The run folder. Default: results/runs/<new>."),
]
Slurm = Annotated[bool, typer.Option("--slurm", help="Submit the work as a Slurm job array.")]
SlurmOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--slurm-option",
        metavar="KEY=VALUE",
        help="An sbatch option, such as gres=gpu:2. Repeatable.",
    ),
]
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="REQ",
        help="A requirement, a checkout or a git URL. A bare name is the newest. Repeatable.",
    ),
]
AsOf = Annotated[
    str | None,
    typer.Option("--as-of", metavar="DATE", help="Other packages as they were on YYYY-MM-DD."),
]
RankCount = Annotated[
    int | None,
    typer.Option(
        "--ranks", min=1, max=MAX_WORLD_SIZE, help="Start the script as torchrun would, on N ranks."
    ),
]
Timeout = Annotated[
    int, typer.Option("--timeout", min=1, metavar="SECONDS", help="A script's deadline.")
]
TIMEOUT = 600
Trigger = Annotated[
    str | None,
    typer.Option("--variant", metavar="NAME", help="A case's trigger. Default: its first."),
]


def console(*, stderr: bool = False) -> "Console":
    """A console that shows strings as they are: logs and errors are full of [brackets]."""
    from rich.console import Console

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if terminal else 120
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def own_folder(context: typer.Context, out: Path | None, name: str) -> Path | None:
    """Where this command may write the file `name`, until it ends."""
    from shardcase.results.claims import claimed

    folder = context.with_resource(claimed(out, [name])) if out else None
    if folder != out:
        warn(f"another run is writing {name} in {out}, so this one uses {folder}")
    return folder


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def say(message: str) -> None:
    print(message, file=sys.stderr)


def warn(message: object) -> None:
    say(f"warning: {message}")


def chosen_cases(
    ids: list[str] | None,
    folders: list[Path] | None,
    libraries: list[str] | None = None,
    symptoms: list[str] | None = None,
    tags: list[str] | None = None,
) -> "tuple[list[Case], bool]":
    """The selected cases, and whether one that was asked for is broken. Reports broken ones."""
    from shardcase.cases.catalogue import load_catalogue

    catalogue = load_catalogue(folders)
    try:
        cases = catalogue.select(ids, libraries=libraries, symptoms=symptoms, tags=tags)
    except BadInput as error:
        for problem in catalogue.problems():
            if problem is not error:
                warn(problem)
        raise
    fatal = catalogue.problems(ids)
    for problem in catalogue.problems():
        say(f"{'error' if problem in fatal else 'warning'}: {problem}")
    return cases, bool(fatal)
