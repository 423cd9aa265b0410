"""`verify`: a training script against its own reference."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from shardcase.cli import _shared as shared
from shardcase.cli._shared import Strings, argument, option
from shardcase.errors import BadInput, Exit, unknown
from shardcase.launch.options import Launcher
from shardcase.reporting import verification
from shardcase.reporting.report import write_reports
from shardcase.running.scripts import TIMEOUT
from shardcase.verify import command, remembered


def verify(
    context: typer.Context,
    script: Annotated[
        Path | None,
        argument("[SCRIPT]", "A file or a console script. Default: those in pyproject.toml."),
    ] = None,
    arguments: Annotated[
        Strings, argument("[-- ARGUMENT...]", "For the script, in every run.")
    ] = None,
    module: Annotated[
        bool, option("--module -m", None, "SCRIPT is a module, as with python -m.")
    ] = False,
    only: Annotated[
        Strings, option("--only", "NAME", "Only this one of pyproject.toml's. Repeatable.")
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
        option("--launcher", None, "Default: fork, unless that would change the script."),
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
    if script is None:
        if ranks or runs or module or reference != "1:":
            raise BadInput("Name the script, as in `shardcase verify train.py --ranks 2`.")
        changes = _changes(context, python, given, reference_given)
        _verify_the_project(only or [], changes, in_place, keep_files, out, as_json)
    if only:
        raise BadInput(f"--only chooses among those in {remembered.FILE}. Drop it, or {script}.")
    request = command.Request.checked(
        script,
        runs or (),
        module=module,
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
    with command.sides_for(request.script, python, *requirements, device, shared.say) as sides:
        folder = command.verify(request, sides, out)
    shared.answer(as_json, folder.json(), verification.text(folder.document))
    if folder.path:
        page, _ = write_reports([folder.path], None)
        shared.say(f"Report: {page}")
    raise typer.Exit(folder.document.exit_code())


def _changes(
    context: typer.Context, python: str | None, given: Strings, reference_given: Strings
) -> dict[str, object]:
    """The options on the command line, which replace those of every remembered verification."""
    changes: dict[str, object] = {}
    for name in ("steps", "timeout", "device", "launcher"):
        source = context.get_parameter_source(name)
        if source and source.name != "DEFAULT":
            changes[name] = context.params[name]
    if python is not None:
        changes["python"] = remembered.from_anywhere(python)
    for name, requirements in (("given", given), ("reference_given", reference_given)):
        if requirements:
            changes[name] = list(map(remembered.from_anywhere, requirements))
    return changes


def _verify_the_project(
    names: list[str],
    changes: dict[str, object],
    in_place: bool,
    keep_files: bool,
    out: Path | None,
    as_json: bool,
) -> NoReturn:
    file = remembered.nearest()
    known, out = remembered.read(file), out and out.absolute()
    for name in names:
        if name not in known:
            raise unknown("verification", name, known)
    entries = {name: known[name].model_copy(update=changes) for name in names or known}
    folders = {}
    with remembered.beside(file):
        # A mistake in the last one must not wait for all the others to run.
        requests = {}
        for name, entry in entries.items():
            try:
                requests[name] = entry.request(in_place=in_place, keep_files=keep_files)
            except BadInput as error:
                raise BadInput(f"{file}: {name}: {error}") from None
        for name, entry in entries.items():
            shared.say(f"Verifying {name}")
            folders[name] = folder = entry.verify(requests[name], shared.say, out and out / name)
            if folder.path:
                shared.say(f"Report: {write_reports([folder.path], None)[0]}")
    texts = [f"[{name}]\n{verification.text(each.document)}" for name, each in folders.items()]
    documents = {name: each.json() for name, each in folders.items()}
    shared.answer(as_json, {"verifications": documents}, "\n\n".join(texts))
    codes = {each.document.exit_code() for each in folders.values()}
    raise typer.Exit(Exit.UNEXPECTED if Exit.UNEXPECTED in codes else max(codes))
