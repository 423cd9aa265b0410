import typer

from shardcase.cases.summary import brief
from shardcase.cli import _shared as shared
from shardcase.errors import Exit
from shardcase.results.terminal import table


def command(
    folders: shared.CaseDirs = None,
    libraries: shared.Libraries = None,
    symptoms: shared.Symptoms = None,
    tags: shared.Tags = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """List the cases."""
    cases, broken = shared.chosen_cases(None, folders, libraries, symptoms, tags)
    if as_json:
        shared.print_json({"cases": [brief(case) for case in cases]})
    else:
        listing = table("case", "kind", "symptom", "what happens")
        listing.columns[0].no_wrap = True
        for case in cases:
            listing.add_row(case.id, case.file.kind, case.file.symptom, case.file.title)
        shared.console().print(listing)
    raise typer.Exit(Exit.BAD_INPUT if broken else Exit.AS_EXPECTED)
