"""Every case and property at hand: the built-in ones and a team's own."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from packaging.utils import canonicalize_name

from shardcase._support import paths
from shardcase.corpus.loading import Case, Property, load_case, load_property
from shardcase.corpus.schema import Symptom
from shardcase.errors import BadInput, unknown


@dataclass
class Catalogue:
    cases: dict[str, Case] = field(default_factory=dict)
    broken: dict[str, BadInput] = field(default_factory=dict)
    """Folders that could not be loaded, by id. They never stop the others."""

    def get(self, case_id: str) -> Case:
        if case_id in self.cases:
            return self.cases[case_id]
        raise self.broken.get(case_id) or unknown("case", case_id, [*self.cases, *self.broken])

    def select(
        self,
        ids: Sequence[str] | None = None,
        *,
        libraries: Sequence[str] | None = None,
        symptoms: Sequence[str] | None = None,
        tags: Sequence[str] | None = None,
    ) -> list[Case]:
        """The named cases, or all current ones, that pass each filter by any of its values."""
        if ids:
            loadable = [i for i in dict.fromkeys(ids) if i in self.cases or i not in self.broken]
            chosen = [self.get(case_id) for case_id in loadable or ids]
        else:
            chosen = [case for case in self.cases.values() if not case.file.deprecated]
        filters: list[tuple[str, Sequence[str], Callable[[Case], Sequence[str]]]] = [
            (
                "library",
                [canonicalize_name(name) for name in libraries or ()],
                lambda case: [canonicalize_name(case.file.library)],
            ),
            ("symptom", symptoms or (), lambda case: [case.file.symptom]),
            ("tag", tags or (), lambda case: case.file.tags),
        ]
        for kind, wanted, values_of in filters:
            known = {value for case in self.cases.values() for value in values_of(case)}
            known.update(get_args(Symptom) if kind == "symptom" else ())
            for value in wanted:
                if value not in known:
                    raise unknown(kind, value, known)
            chosen = [c for c in chosen if not wanted or set(wanted) & set(values_of(c))]
        if not chosen:
            raise BadInput("No case passes all of these filters. See: shardcase list")
        return chosen

    def problems(self, ids: Sequence[str] | None = None) -> list[BadInput]:
        """What is wrong with the named cases, or with any if none is named."""
        return [error for case_id, error in self.broken.items() if not ids or case_id in ids]


def load_catalogue(extra: Iterable[Path] | None = None) -> Catalogue:
    catalogue = Catalogue()
    roots = [paths.data("cases"), *(extra or ())]
    for folder in dict.fromkeys(folder for root in roots for folder in paths.case_folders(root)):
        if taken := catalogue.cases.get(folder.name):
            catalogue.broken[folder.name] = BadInput(
                f"{folder}: this id is taken by {taken.folder}. Rename the folder."
            )
            continue
        try:
            catalogue.cases[folder.name] = load_case(folder)
        except BadInput as error:
            catalogue.broken[folder.name] = error
    return catalogue


def shard(cases: Sequence[Case], which: str) -> list[Case]:
    """Part `I/N` of the cases. The parts depend on the ids alone, so every machine agrees."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", which)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"--shard: {which!r} is not I/N with I from 1 to N, such as 2/4.")
    if int(match[2]) > len(cases):
        raise BadInput(f"--shard: {match[2]} parts of {len(cases)} cases would leave one empty.")
    return sorted(cases, key=lambda case: case.id)[int(match[1]) - 1 :: int(match[2])]


def built_in_properties() -> dict[str, Path]:
    files = sorted(paths.data("properties").glob("*/property.toml"))
    return {file.parent.name: file.parent for file in files}


def select_properties(names: Sequence[str] | None) -> list[Property]:
    """Each name is a built-in id, or the path of a property folder. No name means all built-in."""
    folders = built_in_properties()
    for name in names or ():
        if name not in folders and not Path(name, "property.toml").is_file():
            raise unknown("property", name, folders)
    return [load_property(folders.get(n, Path(n))) for n in dict.fromkeys(names or folders)]


def called(prop: Property) -> str:
    """How a command names it: by its id if it is built in, and otherwise by its folder."""
    if prop.folder in built_in_properties().values():
        return prop.id
    return str(prop.folder)
