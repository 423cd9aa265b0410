import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from shardcase.cases.schema import NAME
from shardcase.cli import _shared as shared
from shardcase.drafting.case import Material, write_case
from shardcase.errors import BadInput
from shardcase.new_folder import new_folder
from shardcase.paths import built_in_cases

_LONGEST_ID = 100


def command(
    case_id: Annotated[str, typer.Argument(metavar="ID", show_default=False)],
    script: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="SCRIPT", help="Its scenario. It is run once, without a log."
        ),
    ] = None,
    log: Annotated[
        Path | None,
        typer.Option("--from-log", metavar="FILE", help="A log with the traceback and versions."),
    ] = None,
    given: shared.With = None,
    as_of: shared.AsOf = None,
    ranks: shared.RankCount = None,
    root: Annotated[
        Path, typer.Option("--cases", metavar="DIR", help="The folder of your own cases.")
    ] = Path("cases"),
    as_json: shared.JsonFlag = False,
) -> None:
    """Write a new case's folder, from a script, from a log or as a small example."""
    if not re.fullmatch(NAME, case_id) or len(case_id) > _LONGEST_ID:
        raise BadInput(
            f"{case_id!r} cannot be an id. An id has up to {_LONGEST_ID} lower-case letters, "
            "digits, '.', '_' and '-', and starts with a letter or a digit."
        )
    if (built_in_cases() / case_id).exists():
        raise BadInput(f"The id {case_id} already exists, as a built-in case. Choose another.")
    with new_folder(root / case_id) as draft:
        write_case(draft, Material(script, log, given or (), as_of, ranks), shared.say)
    if as_json:
        shared.print_json({"folder": str(root / case_id)})
        return
    print(f"Wrote {root / case_id}.")
    if log and not script:
        print("Its scenario.py is an example, which will not give the log's failure: replace it.")
    print(f"Run it: {shlex.join(['shardcase', 'run', case_id, '--cases', str(root)])}")
