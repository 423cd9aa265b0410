"""`list` and `show`."""

from typing import Annotated, Any

import typer

from shardcase.cli import _shared as shared
from shardcase.corpus.catalogue import load_catalogue
from shardcase.corpus.loading import Case
from shardcase.corpus.schema import TriggerSignature
from shardcase.errors import Exit
from shardcase.launch.options import DEVICES
from shardcase.reporting.terminal import facts, table
from shardcase.results import history

_BRIEF = {"title", "library", "kind", "symptom", "tags", "source", "fixed_in", "deprecated"}


def list_(
    folders: shared.CaseDirs = None,
    libraries: shared.Libraries = None,
    symptoms: shared.Symptoms = None,
    tags: shared.Tags = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """List the cases."""
    cases, broken = shared.chosen_cases(
        None, folders, libraries=libraries, symptoms=symptoms, tags=tags
    )
    if as_json:
        shared.print_json(
            {"cases": [{"id": c.id, **c.file.model_dump(include=_BRIEF)} for c in cases]}
        )
    else:
        listing = table("case", "kind", "symptom", "what happens")
        listing.columns[0].no_wrap = True
        for case in cases:
            listing.add_row(case.id, case.file.kind, case.file.symptom, case.file.title)
        shared.console().print(listing)
    raise typer.Exit(Exit.BAD_INPUT if broken else Exit.AS_EXPECTED)


def show(
    case_id: Annotated[str, typer.Argument(metavar="CASE")],
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Show one case: its cause, remedy, variants, environments and shims."""
    case = load_catalogue(folders).get(case_id)
    if as_json:
        shared.print_json({"cases": [_whole(case)]})
        return
    file, console = case.file, shared.console()
    sections: dict[str, list[tuple[str, str | None]]] = {
        f"{case.id}: {file.title}": [
            ("deprecated", file.deprecated),
            ("kind", f"{file.kind} ({file.symptom}), {file.library}"),
            ("cause", file.cause),
            ("affects", file.affects),
            ("remedy", file.remedy or "None is known."),
            ("fixed in", file.fixed_in),
            ("report", file.source or "None; found with shardcase."),
            ("reported on", ", ".join(f"{name} {v}" for name, v in file.reported.items())),
            *((f"on {device}", history.summary(case, device)) for device in DEVICES),
            ("property", file.property),
            ("tags", ", ".join(file.tags)),
            ("folder", str(case.folder)),
        ],
        "Variants": [(name, _variant(case, name)) for name in file.variants],
        "Environments": [
            (name, f"Python {spec.python_range or spec.python}, {', '.join(spec.requirements)}")
            for name, spec in case.environments.items()
        ],
        "Shims": [(name, f"{', '.join(s.devices)}: {s.why}") for name, s in file.shims.items()],
    }
    for heading, rows in sections.items():
        if rows:
            console.print(heading, style="bold")
            console.print(facts(rows), "")


def _variant(case: Case, name: str) -> str:
    variant = case.file.variants[name]
    lines = [f"{variant.role}, in {case.environment_of(name)}: {variant.about}"]
    for signature in variant.signatures:
        devices = []
        for device in signature.devices:
            if history.has_run(case, name, device, signature):
                devices.append(f"{device}")
            else:
                devices.append(f"{device} (never run)")
        where = ", ".join(devices)
        if len(signature.backends) == 1:
            where += f" with {signature.backends[0]}"
        lines.append(f"{signature.fidelity} on {where}: {_failure(signature)}")
    return "\n".join(lines)


def _failure(signature: TriggerSignature) -> str:
    if signature.type:
        return f"{signature.type} under {signature.frame}"
    if signature.difference:
        return f"{signature.difference!r} differs from the reference"
    return " or ".join(signature.signal) or f"a hang in {' and '.join(signature.hang)}"


def _whole(case: Case) -> dict[str, Any]:
    document = {"id": case.id, **case.file.model_dump(mode="json"), "run_on": history.devices(case)}
    for name, spec in case.environments.items():  # with what they draw from libraries/
        keys = ("preload", "variables", "cpu_variables")
        document["environments"][name] |= {key: getattr(spec, key) for key in keys}
    return document | {"devices": {device: history.summary(case, device) for device in DEVICES}}
