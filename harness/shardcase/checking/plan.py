"""Which variants of a case to run on a stack, and in which environment."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from shardcase.cases.loading import Case
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.overrides import all_pinned, applicable, renewed, with_requirements
from shardcase.environments.spec import Spec, exact_version, name_of
from shardcase.errors import ShardcaseError
from shardcase.schedule import Task


@dataclass(frozen=True)
class Plan:
    case: Case
    tasks: Sequence[Task] = ()
    why_not: str | None = None
    """Why the case does not apply."""
    trouble: str | None = None
    """Why it applies, and cannot be run."""
    version: str | None = None
    """The library's, where that is known without running anything."""


def active_python() -> str:
    """The activated environment; without one, shardcase's own if it has torch, or else PATH's."""
    activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    other = None if find_spec("torch") else shutil.which("python3")
    return activated or other or sys.executable


def plan(
    case: Case, interpreter: Interpreter | None, given: Sequence[str], *, newest: bool = False
) -> Plan:
    """For a user's interpreter, or else for the case's environments with `given` in them."""
    version = interpreter.version_of(case.file.library) if interpreter else None
    if case.file.kind == "misuse":
        return Plan(case, why_not="it is a misuse, which fails on any release", version=version)
    if interpreter and not version:
        return Plan(case, why_not=f"{case.file.library} is not installed")
    library = name_of(case.file.library) if newest else None
    try:
        specs = {
            name: _bare(spec) if interpreter else _overridden(spec, given, library)
            for name, spec in _trigger_environments(case).items()
        }
    except (ShardcaseError, OSError) as error:
        return Plan(case, trouble=str(error))
    if not any(specs.values()):
        return Plan(case, why_not="its environment has no package that --with names")
    tasks: dict[str, Task] = {}
    # A control from another environment is left out: its release may be all that makes it healthy.
    for role in ("trigger", "control"):
        for name, variant in case.file.variants.items():
            spec = specs.get(case.environment_of(name))
            if spec and variant.role == role:
                tasks.setdefault(_what_runs(case, name, spec), Task(case, name, spec))
    return Plan(case, list(tasks.values()), version=version or _asked_for(case, specs.values()))


def _asked_for(case: Case, specs: Iterable[Spec | None]) -> str | None:
    lines = (line for spec in specs if spec for line in spec.overrides)
    return next((exact_version(n) for n in lines if name_of(n) == name_of(case.file.library)), None)


def _trigger_environments(case: Case) -> dict[str, Spec]:
    triggers = [name for name, variant in case.file.variants.items() if variant.role == "trigger"]
    return {name: case.environments[name] for name in map(case.environment_of, triggers)}


def _bare(spec: Spec) -> Spec:
    """Without its pins, which mean nothing here, so that more cases can share a server."""
    return Spec(
        "this stack",
        spec.python,
        preload=spec.preload,
        variables=spec.variables,
        cpu_variables=spec.cpu_variables,
    )


def _overridden(spec: Spec, given: Sequence[str], newest: str | None) -> Spec | None:
    """`newest` names a library to take at its newest release, with what that allows around it."""
    chosen = applicable(spec, given)
    if not newest:
        return with_requirements(spec, chosen) if chosen else None
    settled = {"torch", *map(name_of, all_pinned(chosen, spec))}
    return with_requirements(renewed(spec), chosen if newest in settled else [*chosen, newest])


def _what_runs(case: Case, name: str, spec: Spec) -> str:
    variant = case.file.variants[name]
    return json.dumps(
        [
            [spec.inputs, spec.preload, spec.variables, spec.cpu_variables],
            [phase.model_dump() for phase in case.phases_of(name)],
            [signature.model_dump() for signature in variant.signatures],
            [case.shims_of(name, device) for device in variant.devices],
        ]
    )
