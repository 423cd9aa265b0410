"""One folder, of a case or of a property, read and validated."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast

from packaging.version import Version
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shardcase._support import masking
from shardcase._support.toml import read_toml
from shardcase.corpus.schema import (
    NAME,
    CaseFile,
    Configuration,
    Environment,
    FolderFile,
    Labels,
    Phase,
    PropertyFile,
)
from shardcase.environments import libraries, pythons
from shardcase.environments.spec import Spec, exact_version, merged, name_of
from shardcase.errors import BadInput, unknown
from shardcase.launch.devices import covers
from shardcase.launch.options import Device

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

F = TypeVar("F", bound=FolderFile)


@dataclass(frozen=True)
class Folder(Generic[F]):
    folder: Path
    file: F
    environments: dict[str, Spec]

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def scenario(self) -> Path:
        return self.folder / "scenario.py"


class Case(Folder[CaseFile]):
    def environment_of(self, variant: str) -> str:
        return self.file.variants[variant].environment or next(iter(self.environments))

    def spec_of(self, variant: str) -> Spec:
        return self.environments[self.environment_of(variant)]

    def with_role(self, role: str) -> list[str]:
        return [name for name, variant in self.file.variants.items() if variant.role == role]

    def trigger(self, name: str | None) -> str:
        """The trigger of that name, or else the first."""
        if name is not None and name not in self.with_role("trigger"):
            raise unknown("trigger", name, self.with_role("trigger"))
        return name or self.with_role("trigger")[0]

    def phases_of(self, variant: str) -> list[Phase]:
        chosen = self.file.variants[variant]
        return _with_params(chosen.phases or self.file.phases, chosen.params)

    def shims_of(self, variant: str, device: Device) -> list[str]:
        return [
            name
            for name, shim in self.file.shims.items()
            if covers(shim.devices, device) and (shim.variants is None or variant in shim.variants)
        ]


class Space(Protocol):
    """What a space.py defines. It runs in the controller, so it imports no torch."""

    Config: type[Configuration]

    def configurations(self) -> "SearchStrategy[Configuration]": ...

    def labels(self, config: Configuration) -> Labels: ...

    def invalid(self, config: Configuration) -> str | None:
        """Why the library may refuse it, in words that are the same for all its kind."""

    def phases(self, config: Configuration) -> list[Phase]: ...

    def environment(self, config: Configuration) -> str:
        """The name of the one that it runs in. Goes with a second environment."""

    def predicts(self, config: Configuration, release: Version) -> bool:
        """Whether the `[reported]` failure appears on this release. Goes with that table."""


class Property(Folder[PropertyFile]):
    @property
    def spec(self) -> Spec:
        return next(iter(self.environments.values()))

    def spec_of(self, config: Configuration) -> Spec:
        if len(self.environments) == 1:
            return self.spec
        return self.environments[self.space.environment(config)]

    @cached_property
    def space(self) -> Space:
        path = self.folder / "space.py"
        module = ModuleType(f"shardcase_space_{self.id}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module  # pydantic resolves annotations through it
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except Exception as error:
            raise BadInput(f"{path}: {type(error).__name__}: {error}") from None
        needed = ["Config", "configurations", "labels", "invalid", "phases"]
        needed += ["predicts"] if self.file.reported else []
        if len(self.environments) > 1:
            needed.append("environment")
        if missing := [name for name in needed if not hasattr(module, name)]:
            raise BadInput(f"{path}: does not define {', '.join(missing)}.")
        return cast(Space, module)

    def __reduce__(self) -> tuple[Any, ...]:
        return Property, (self.folder, self.file, self.environments)  # without the module

    def phases_of(self, config: Configuration) -> list[Phase]:
        return _with_params(self.space.phases(config), config.model_dump(mode="json"))

    def labels(self, config: Configuration) -> Labels:
        labels, axes = self.space.labels(config), self.file.coverage
        for axis in {*labels, *axes}:
            if labels.get(axis) not in axes.get(axis, ()):
                raise BadInput(
                    f"{self.folder}/property.toml: [coverage] lacks {axis} = {labels.get(axis)!r}, "
                    f"which space.py gives for {config.brief}."
                )
        return labels

    def parse(self, given: str | bytes | Mapping[str, Any], source: str) -> Configuration:
        """A configuration from its JSON, or a table. `source` says where that came from."""
        model = self.space.Config
        try:
            text = json.dumps(given) if isinstance(given, Mapping) else given
            return model.model_validate_json(text)
        except ValidationError as error:
            raise BadInput(
                f"{source}: {explain(error.errors()[0])} {self.id} takes a JSON object with any "
                f"of: {', '.join(model.model_fields)}."
            ) from None

    def cell(self, row: str, column: str) -> Configuration:
        """The configuration at one place of the property's table."""
        assert self.file.table
        return self.parse({self.file.table.rows: row, self.file.table.columns: column}, "a cell")

    def minimal(self, known: str) -> Configuration:
        source = f"{self.folder}/property.toml: known.{known}.minimal"
        return self.parse(self.file.known[known].minimal, source)


def _with_params(phases: Sequence[Phase], params: Mapping[str, Any]) -> list[Phase]:
    return [phase.model_copy(update={"params": {**params, **phase.params}}) for phase in phases]


def load_case(folder: Path) -> Case:
    folder = folder.resolve()
    if not re.fullmatch(NAME, folder.name):
        raise BadInput(
            f"{folder / 'case.toml'}: the folder's name is the case id, so it takes only "
            "lower-case letters, digits, '.', '_' and '-'."
        )
    return Case(*_load(folder / "case.toml", CaseFile))


def load_property(folder: Path) -> Property:
    path = folder.resolve() / "property.toml"
    prop = Property(*_load(path, PropertyFile, "space.py"))
    # A stale name would turn the library's clear refusals into findings.
    scenario = prop.scenario.read_bytes()
    if stale := [name for name in prop.file.set_up if f"def {name}(".encode() not in scenario]:
        raise BadInput(f"{path}: set_up names {', '.join(stale)}, which scenario.py lacks.")
    for name, known in prop.file.known.items():
        if known.reproducer and not (prop.folder / known.reproducer.script).is_file():
            raise BadInput(
                f"{path}: known.{name}.reproducer: there is no {known.reproducer.script}."
            )
    return prop


def _load(path: Path, model: type[F], *beside: str) -> tuple[Path, F, dict[str, Spec]]:
    data = read_toml(path)
    version = data.get("schema_version")
    if isinstance(version, int) and version > 1:
        raise BadInput(
            f"{path}: schema_version: {version} is newer than this shardcase reads (1). "
            "Upgrade shardcase."
        )
    try:
        file = model.model_validate(data)
    except ValidationError as error:
        raise BadInput("\n".join(f"{path}: {explain(e, model)}" for e in error.errors())) from None
    for name in (*beside, "scenario.py"):
        if not path.with_name(name).is_file():
            raise BadInput(f"{path}: there is no {name} beside it.")
    return path.parent, file, _specs(path.parent, file.environments)


def _specs(folder: Path, tables: Mapping[str, Environment]) -> dict[str, Spec]:
    own: dict[str, Spec] = {}
    specs: dict[str, Spec] = {}
    drawn_on: dict[str, list[str]] = {"": []}
    for name, table in tables.items():
        parent = table.extends or ""
        spec = own.get(parent, Spec("")).changed(f"{folder.name}/{name}", table.requirements)
        python = table.python or spec.python_range or spec.python
        own[name] = spec = replace(
            spec,
            python=(oldest := pythons.allowed(python)[0]),
            python_range=None if python == oldest else python,
            overrides=merged(spec.overrides, table.overrides),
            lock=folder / "locks" / f"{name}.txt",
            base=own.get(parent),
            preload=spec.preload if table.preload is None else tuple(table.preload),
            variables={**spec.variables, **table.variables},
            cpu_variables={**spec.cpu_variables, **table.cpu_variables},
        )
        masking.remember({**table.variables, **table.cpu_variables})
        drawn_on[name] = [*drawn_on[parent], *map(name_of, table.libraries)]
        pins = {name_of(line): exact_version(line) for line in spec.requirements}
        facts = [f for each in drawn_on[name] for f in libraries.of({each: pins.get(each)})]
        specs[name] = replace(
            spec,
            preload=(*(module for each in facts for module in each.preload), *spec.preload),
            variables={n: v for each in [*facts, spec] for n, v in vars(each)["variables"].items()},
            cpu_variables={
                n: v for each in [*facts, spec] for n, v in vars(each)["cpu_variables"].items()
            },
        )
    return specs


def explain(error: ErrorDetails, model: type[BaseModel] | None = None) -> str:
    """With `model`, it says which keys or values are allowed."""
    location = [part for part in error["loc"] if part != "[key]"]
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")
    if error["type"] == "extra_forbidden":
        if model and (allowed := ", ".join(_table_at(model, location[:-1])["properties"])):
            return f"{key}: is not a known key. Allowed here: {allowed}."
        return f"{key}: is not a known key."
    if error["type"] == "missing":
        values = _table_at(model, location).get("enum") if model else None
        return f"{key}: is required" + (f", one of: {', '.join(values)}." if values else ".")
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    got = "" if isinstance(error["input"], dict) else f" (got {error['input']!r})"
    return f"{key}: {message}{got}." if key else f"{message}."


def _table_at(model: type[BaseModel], location: list[int | str]) -> dict[str, Any]:
    """The part of the JSON Schema that describes a place in the file."""
    root = node = model.model_json_schema()
    for part in location:
        if isinstance(part, int):
            node = node["items"]
        elif "properties" in node:
            node = node["properties"][part]
        else:
            (node,) = node["patternProperties"].values()
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = root["$defs"][node["$ref"].rpartition("/")[2]]
    return node
