"""The docs that are generated: the cases, findings, tables, the README's counts and the schemas."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import get_args
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel

from shardcase._support import paths
from shardcase._support.files import write_atomically
from shardcase.corpus.catalogue import load_catalogue, select_properties
from shardcase.corpus.loading import Case, Property
from shardcase.corpus.schema import CaseFile, Symptom
from shardcase.environments.spec import name_of
from shardcase.launch.options import DEVICES
from shardcase.reporting import findings, table
from shardcase.results import history
from shardcase.results.preflight import Preflight
from shardcase.results.schema import Checked, Exploration, Run
from shardcase.results.table import Table
from shardcase.results.verification import Verification

COMMAND = "nox -s docs"
PAGE = paths.data("cases").parent / "docs" / "cases.md"
README = PAGE.parents[1] / "README.md"
_COUNTS_START = f"<!-- Counted by `{COMMAND}`. -->\n"
_COUNTS_END = "<!-- End of the counts. -->\n"

_KEY = """\
`shardcase show ID` gives a case's cause and remedy, and `shardcase run ID` reproduces it. A silent
fault raises nothing, and gives results that differ from a live reference. **Affected** is the
release on which the case runs; others may have the fault too. `shardcase check` tries yours.
**CPU**, **GPU** and **Emulated GPU** give the triggers' fidelity there, and how many variants have
run as expected in the [committed results](gpu.md#what-has-run)."""
_COLUMNS = [
    "Case",
    "What happens",
    "Symptom",
    "Affected",
    "Fixed in",
    "Report",
    "CPU",
    "GPU",
    "Emulated GPU",
]
# Silent faults come first: nobody arrives with an error message to look for.
_SYMPTOMS = sorted(get_args(Symptom), key=lambda symptom: symptom != "silent")


def page(cases: Iterable[Case]) -> str:
    """One table for each library."""
    ordered = sorted(cases, key=lambda case: (_SYMPTOMS.index(case.file.symptom), case.id))
    libraries: dict[str, list[Case]] = {}
    for case in ordered:
        libraries.setdefault(canonicalize_name(case.file.library), []).append(case)
    blocks = [
        f"<!-- Generated from the cases by `{COMMAND}`. Do not edit. -->",
        "# Cases",
        _totals(ordered),
        _KEY,
    ]
    for _, group in sorted(libraries.items()):
        rows = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, group)]
        blocks += [f"## {group[0].file.library}", "\n".join(map(_row, rows))]
    return "\n\n".join(blocks) + "\n"


def _totals(cases: Sequence[Case]) -> str:
    symptoms = [case.file.symptom for case in cases]
    counts = [
        f"{symptom} {symptoms.count(symptom)}" for symptom in _SYMPTOMS if symptom in symptoms
    ]
    return f"Cases: {len(cases)}. By symptom: {', '.join(counts)}."


def _cells(case: Case) -> list[str]:
    file = case.file
    return [
        f"[{case.id}](../cases/{case.id}/README.md)",
        f"{file.title}. **Deprecated:** {file.deprecated}" if file.deprecated else file.title,
        file.symptom,
        _affected(case),
        file.fixed_in or ("misuse" if file.kind == "misuse" else "none confirmed"),
        _report(file.source),
        *(history.summary(case, device) for device in DEVICES),
    ]


def _affected(case: Case) -> str:
    """The library's releases in the environments that triggers run in."""
    library = canonicalize_name(case.file.library)
    releases = [
        str(Requirement(requirement).specifier).removeprefix("==")
        for name in case.with_role("trigger")
        for requirement in case.spec_of(name).requirements
        if name_of(requirement) == library
    ]
    return ", ".join(dict.fromkeys(filter(None, releases))) or "not pinned"


def _report(source: str | None) -> str:
    if source is None:
        return "found with shardcase"
    address = urlsplit(source)
    last = address.path.rstrip("/").rpartition("/")[2]
    return f"[{f'#{last}' if last.isdigit() else address.hostname or source}]({source})"


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def counts(cases: Sequence[Case], properties: Sequence[Property]) -> str:
    """The README's two lines about the size of the corpus."""
    libraries = {canonicalize_name(case.file.library) for case in cases}
    silent = sum(case.file.symptom == "silent" for case in cases)
    defects = findings.defects(properties)
    fixed = sum(bool(known.fixed_in) for known in defects)
    return (
        f"- [{len(cases)} cases](docs/cases.md) reproduce known faults in {len(libraries)} "
        f"libraries. {silent} of them are silent: nothing fails,\n  and the numbers are wrong.\n"
        f"- {len(properties)} [properties](docs/properties.md) search sharding configurations. "
        f"They have found\n  [{len(defects)} defects](docs/findings.md), of which {fixed} have "
        "since been fixed.\n"
    )


def with_counts(readme: str, lines: str) -> str:
    before, start, rest = readme.partition(_COUNTS_START)
    _, end, after = rest.partition(_COUNTS_END)
    return before + start + lines + end + after


def schemas() -> dict[str, dict[str, object]]:
    models: list[type[BaseModel]] = [CaseFile, Run, Checked, Exploration, Verification, Preflight]
    models.append(Table)
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    kinds = ("case", "results", "check", "explore", "verify", "preflight", "table")
    names = (f"{kind}-1.json" for kind in kinds)
    return {
        name: dialect | model.model_json_schema() for name, model in zip(names, models, strict=True)
    }


def main() -> None:
    if not PAGE.parent.is_dir():
        sys.exit(f"{PAGE.parent} does not exist. Run this in an editable install of a checkout.")
    catalogue = load_catalogue()
    if problems := catalogue.problems():
        sys.exit("\n".join(map(str, problems)))
    write_atomically(PAGE, page(catalogue.cases.values()))
    properties = select_properties(None)
    write_atomically(PAGE.with_name("findings.md"), findings.page(properties, COMMAND))
    for prop in properties:
        if stored := table.stored(prop):
            write_atomically(PAGE.with_name(f"{prop.id}.html"), table.page(prop, stored))
    lines = counts(list(catalogue.cases.values()), properties)
    write_atomically(README, with_counts(README.read_text(encoding="utf-8"), lines))
    for name, schema in schemas().items():
        write_atomically(PAGE.parent / "schemas" / name, json.dumps(schema, indent=1) + "\n")


if __name__ == "__main__":
    main()
