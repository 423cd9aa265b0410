"""The page of findings, from the known findings of each property."""

import re
import shlex
from collections.abc import Sequence
from typing import get_args

from packaging.utils import canonicalize_name

from shardcase.corpus.loading import Property
from shardcase.corpus.schema import FindingKind, Known

_KEY = """\
A **defect** breaks what the library's docs or evident intent promise. An **unclear** message stops
an invalid configuration without saying why. **Documented** behaviour may surprise, but the library
states it. The classes are model-labelled, each from the evidence that it gives. All findings were
seen on a CPU, except those of torch's ring attention, which need a GPU or `--device emulated`. A
report is linked where a search of upstream's threads found one, so others may be known there too.
This project has filed none.

Each command holds the minimal configuration: keys that are left out have their simplest values.
`shardcase export PROPERTY/NAME` writes a defect's standalone reproducer and an issue's text."""
_HEADINGS = {"defect": "Defects", "unclear": "Unclear messages", "documented": "Documented"}


def defects(properties: Sequence[Property]) -> list[Known]:
    everything = [known for prop in properties for known in prop.file.known.values()]
    return [known for known in everything if known.kind == "defect"]


def page(properties: Sequence[Property], command: str) -> str:
    found = defects(properties)
    blocks = [
        f"<!-- Generated from the properties by `{command}`. Do not edit. -->",
        "# Findings",
        f"[`shardcase explore`](properties.md) has found **{len(found)} defects** in the "
        f"releases below. Of them, {sum(known.is_silent for known in found)} are silent, "
        f"{sum(bool(known.real_sizes) for known in found)} can hit a model of a real size, "
        f"{sum(bool(known.source) for known in found)} have a report upstream, and "
        f"{sum(bool(known.fixed_in) for known in found)} have since been fixed. A defect is "
        "counted for each function at fault, so two may share a cause. Their entries then say so.",
        _totals(properties),
        _KEY,
    ]
    for kind, heading in [*_HEADINGS.items(), (None, "Not yet classed")]:
        entries = [block for prop in properties for block in _entries(prop, kind)]
        blocks += [f"## {heading}", *entries] if entries else []
    return "\n\n".join(blocks) + "\n"


def _totals(properties: Sequence[Property]) -> str:
    rows = [["Property", "Release", *_HEADINGS.values()], ["---"] * (2 + len(_HEADINGS))]
    for prop in properties:
        kinds = [known.kind for known in prop.file.known.values()]
        rows.append(
            [f"`{prop.id}`", _release(prop), *(str(kinds.count(k)) for k in get_args(FindingKind))]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _release(prop: Property) -> str:
    lock = prop.spec.lock.read_text(encoding="utf-8") if prop.spec.lock else ""
    pins = dict(re.findall(r"^([\w.-]+)==([\w.]+)", lock, re.MULTILINE))
    return f"{prop.file.library} {pins.get(canonicalize_name(prop.file.library), '')}".strip()


def _entries(prop: Property, kind: str | None) -> list[str]:
    chosen = [(name, known) for name, known in prop.file.known.items() if known.kind == kind]
    chosen.sort(key=lambda each: (not each[1].real_sizes, not each[1].is_silent))
    blocks = [f"### {prop.id}"] if chosen else []
    for name, known in chosen:
        symptom = "Silent" if known.is_silent else "Hang" if known.hang else "Error"
        sizes = {True: ", at real sizes", False: ", at tiny sizes only", None: ""}[known.real_sizes]
        script = known.reproducer and known.reproducer.script
        facts = {
            "Library": known.library,
            "Evidence": known.evidence,
            "Remedy": known.remedy,
            "Fixed in": known.fixed_in,
            "Report": known.source and f"<{known.source}>",
            "Case": known.case and f"[{known.case}](../cases/{known.case}/README.md)",
            "Reproducer": script and f"[{script}](../properties/{prop.id}/{script})",
        }
        replay = ["shardcase", "explore", prop.id, "--replay", prop.minimal(name).brief]
        blocks += [
            f"#### `{name}`",
            " ".join(filter(None, [f"**{symptom}{sizes}.**", known.cause, known.detail])),
            "\n".join(f"- {label}: {text}" for label, text in facts.items() if text),
            f"```sh\n{shlex.join(replay)}\n```",
        ]
    return list(filter(None, blocks))
