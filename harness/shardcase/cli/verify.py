"""`verify`: a training script against its own reference."""

from pathlib import Path
from typing import Annotated

import typer

from shardcase.cli import _shared as shared
from shardcase.cli._shared import Strings, argument, option
from shardcase.errors import BadInput
from shardcase.launch.options import Launcher
from shardcase.reporting import verification
from shardcase.reporting.report import write_reports
from shardcase.running.scripts import TIMEOUT
from shardcase.verify import command


def verify(
    script: Annotated[Path, argument("SCRIPT", "A training script, as torchrun would start it.")],
    arguments: Annotated[
        Strings, argument("[-- ARGUMENT...]", "For the script, in every run.")
    ] = None,
    ranks: Annotated[str | None, option("--ranks", "N,N", "A run on each number of ranks.")] = None,
    runs: Annotated[
        Strings, option("--run", "RUN", "'RANKS: ARGUMENTS'. Join legs with ';'. Repeatable.")
    ] = None,
    reference: Annotated[str, option("--reference", "RUN", "What the runs must equal.")] = "1:",
    steps: Annotated[
        int | None, option("--steps", "N", "Stop the script after N optimizer steps.", min=1)
    ] = None,
    python: Annotated[
        str | None, option("--python", "PATH", "The interpreter. Default: the active one.")
    ] = None,
    given: shared.With = None,
    reference_given: Annotated[
        Strings, option("--reference-with", "REQ", "As --with, for the reference alone.")
    ] = None,
    device: shared.Device = "auto",
    launcher: Annotated[
        Launcher | None,
        option("--launcher", None, "Default: fork, or spawn if code iterates a set."),
    ] = None,
    timeout: Annotated[int, option("--timeout", "SECONDS", "For each launch.", min=1)] = TIMEOUT,
    in_place: shared.InPlace = False,
    keep_files: Annotated[
        bool, option("--keep-files", None, "Keep what each launch wrote, under --out.")
    ] = False,
    out: shared.Out = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Find where a training script, sharded or resumed, first differs from its run on one rank."""
    if keep_files and out is None:
        raise BadInput("--keep-files needs a folder to keep them in. Add --out DIR.")
    request = command.Request.checked(
        script,
        runs or (),
        ranks=ranks,
        reference=reference,
        arguments=arguments or (),
        steps=steps,
        timeout=timeout,
        launcher=launcher,
        in_place=in_place,
        keep_files=keep_files,
    )
    requirements = given or (), reference_given or ()
    with command.sides_for(script, python, *requirements, device, shared.say) as sides:
        folder = command.verify(request, sides, out)
    shared.answer(as_json, folder.json(), verification.text(folder.document))
    if folder.path:
        page, _ = write_reports([folder.path], None)
        shared.say(f"Report: {page}")
    raise typer.Exit(folder.document.exit_code())
