"""Options and output that several commands have in common."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardcase._support.masking import MaskedStream, masked_document
from shardcase.errors import BadInput
from shardcase.launch.options import DeviceChoice, Launcher

if TYPE_CHECKING:
    from rich.console import Console

    from shardcase.corpus.loading import Case


def option(flag: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(*flag.split(), metavar=metavar, help=text, **more)


def argument(metavar: str, text: str | None = None) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


Strings = list[str] | None
JsonFlag = Annotated[bool, option("--json", None, "Print one JSON document on stdout.")]
CaseIds = Annotated[Strings, argument("[CASE]...", "Case ids. Default: all.")]
CaseDirs = Annotated[
    list[Path] | None, option("--cases", "DIR", "Add a folder of your own cases. Repeatable.")
]
Libraries = Annotated[Strings, option("--library", "NAME", "Only this library's cases.")]
Symptoms = Annotated[Strings, option("--symptom", "NAME", "Only error, crash, hang or silent.")]
Tags = Annotated[Strings, option("--tag", "NAME", "Only cases with this tag.")]
Shard = Annotated[str | None, option("--shard", "I/N", "Only part I of N of the cases.")]
Device = Annotated[
    DeviceChoice,
    option("--device", None, "auto is CUDA where there is a GPU. emulated needs none."),
]
LauncherOption = Annotated[Launcher, option("--launcher", None, "How ranks are started.")]
Python = Annotated[str | None, option("--python", "PATH", "Use this interpreter; build nothing.")]
Download = Annotated[
    bool, option("--download", None, "Fetch another torch where one is needed, as naming does.")
]
Jobs = Annotated[int, option("--jobs -j", "N", "Environments at once, if they fit.", min=1)]
Slurm = Annotated[bool, option("--slurm", None, "Submit the work as a Slurm job array.")]
SlurmOptions = Annotated[
    Strings, option("--slurm-option", "KEY=VALUE", "For sbatch, such as gres=gpu:2. Repeatable.")
]
Out = Annotated[Path | None, option("--out", "DIR", "The run folder to save in.")]
InPlace = Annotated[
    bool, option("--in-place", None, "Let the script change your real files, with no private view.")
]
With = Annotated[
    Strings,
    option("--with", "REQ", "A requirement, checkout or git URL. A bare name is the newest."),
]
DeepSpeedFile = Annotated[Path | None, option("--deepspeed", "FILE", "DeepSpeed's configuration.")]
AccelerateFile = Annotated[
    Path | None, option("--accelerate", "FILE", "accelerate's configuration.")
]
_RANKS = {"min": 1, "max": 10**7}
WorldSize = Annotated[int | None, option("--world-size", "N", "The real launch's ranks.", **_RANKS)]
Tp = Annotated[int | None, option("--tp", "N", "The tensor-parallel degree.", **_RANKS)]
Pp = Annotated[int | None, option("--pp", "N", "The pipeline's stages.", **_RANKS)]
Ep = Annotated[int | None, option("--ep", "N", "The expert-parallel degree.", **_RANKS)]


def console(*, stderr: bool = False) -> "Console":
    """A console that shows strings as they are: logs and errors are full of [brackets]."""
    from rich.console import Console

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if terminal else 120
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_json(document: object) -> None:
    """It is masked value by value, since a mask in the finished text could break its quoting."""
    stream = sys.stdout
    if isinstance(stream, MaskedStream):
        stream = stream.stream
    print(json.dumps(masked_document(document), indent=2), file=stream)


def answer(as_json: bool, document: object, text: str) -> None:
    if as_json:
        print_json(document)
    else:
        print(text)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def chosen_cases(
    ids: Strings, folders: list[Path] | None, part: str | None = None, **filters: Strings
) -> "tuple[list[Case], list[str]]":
    """The selected cases, and the ids of broken ones that were asked for. Reports broken ones."""
    from shardcase.corpus.catalogue import load_catalogue, shard

    catalogue = load_catalogue(folders)
    try:
        cases = catalogue.select(ids, **filters)
    except BadInput as error:
        for problem in catalogue.problems():
            if problem is not error:
                say(f"warning: {problem}")
        raise
    fatal = catalogue.problems(ids)
    for problem in catalogue.problems():
        say(f"{'error' if problem in fatal else 'warning'}: {problem}")
    broken = [case_id for case_id, problem in catalogue.broken.items() if problem in fatal]
    return shard(cases, part) if part else cases, broken
