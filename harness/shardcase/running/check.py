"""`check`: which variants of each case to run on a stack, and what they say of it."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from shardcase.corpus.loading import Case
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.overrides import (
    all_pinned,
    applicable,
    name_in,
    on_python_for,
    renewed,
    with_requirements,
)
from shardcase.environments.spec import Spec, exact_version, name_of
from shardcase.errors import ShardcaseError
from shardcase.results.folder import RunFolder, new_run_folder
from shardcase.results.schema import Architecture, Change, Checked, Entry, Moved, Status
from shardcase.running.judge import conclude
from shardcase.running.runner import Settings
from shardcase.running.schedule import Observer, Scheduler
from shardcase.running.variants import Finished, VariantTask

_NA: Status = "not-applicable"
_CHANGES: dict[tuple[Status, Status], Change] = {
    ("affected", "not-affected"): "cures",
    ("not-affected", "affected"): "brings",
    (_NA, "affected"): "brings",
    ("affected", "affected"): "stays",
}


@dataclass(frozen=True)
class Plan:
    case: Case
    tasks: Sequence[VariantTask] = ()
    settled: tuple[Status, str] | None = None
    """Its status and the reason, if there is nothing to run."""
    version: str | None = None
    """The library's, where that is known without running anything."""


def active_python() -> str:
    """The activated environment; without one, shardcase's own if it has torch, or else PATH's."""
    if activated := os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        return activated
    if find_spec("torch"):
        return sys.executable
    return shutil.which("python3") or sys.executable


def plan(
    case: Case, interpreter: Interpreter | None, given: Sequence[str], *, newest: bool = False
) -> Plan:
    """For a user's interpreter, or else for the case's environments with `given` in them."""
    version = interpreter.version_of(case.file.library) if interpreter else None
    if case.file.kind == "misuse":
        return Plan(
            case, settled=(_NA, "it is a misuse, which fails on any release"), version=version
        )
    if interpreter and not version:
        return Plan(case, settled=(_NA, f"{case.file.library} is not installed"))
    library = name_of(case.file.library) if newest else None
    try:
        specs = {
            name: _bare(spec) if interpreter else _overridden(spec, given, library)
            for name, spec in case.environments.items()
            if name in map(case.environment_of, case.with_role("trigger"))
        }
    except (ShardcaseError, OSError) as error:
        return Plan(case, settled=("inconclusive", str(error)))
    if not any(specs.values()):
        return Plan(case, settled=(_NA, "its environment has no package that --with names"))
    tasks = tasks_on(case, case.with_role("trigger"), specs)
    return Plan(case, tasks, version=version or _asked_for(case, specs.values()))


def tasks_on(
    case: Case, triggers: Sequence[str], specs: Mapping[str, Spec | None]
) -> list[VariantTask]:
    """The triggers and their controls, with `specs` in place of the environments that they name.

    A control from another environment is left out: its release may be all that makes it healthy.
    """
    tasks: dict[str, VariantTask] = {}
    for name in [*triggers, *case.with_role("control")]:
        if spec := specs.get(case.environment_of(name)):
            tasks.setdefault(_what_runs(case, name, spec), VariantTask(case, name, spec))
    return list(tasks.values())


def _asked_for(case: Case, specs: Iterable[Spec | None]) -> str | None:
    lines = (line for spec in specs if spec for line in spec.overrides)
    return next((exact_version(n) for n in lines if name_of(n) == name_of(case.file.library)), None)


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
    if newest:
        settled = {"torch", *(name_in(value, spec) for value in chosen)}
        spec = renewed(spec)
        if newest not in settled:
            chosen = [*chosen, newest]
    elif not chosen:
        return None
    return with_requirements(on_python_for(spec, chosen), chosen)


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


def entry(planned: Plan, finished: Sequence[Finished]) -> Entry:
    file = planned.case.file
    status, reason = planned.settled or conclude([each.result for each in finished])
    # Triggers in several environments can differ in release, and the one that failed matters.
    telling = sorted(finished, key=lambda each: each.result.verdict != "reproduced")
    packages = next((each.environment.packages for each in telling if each.environment), {})
    return Entry(
        case=planned.case.id,
        status=status,
        reason=reason,
        library=file.library,
        version=packages.get(name_of(file.library), planned.version),
        symptom=file.symptom,
        packages=packages,
        device=next((each.result.device for each in telling if each.result.device), None),
    )


def check(
    cases: Sequence[Case],
    given: Sequence[str],
    newest: bool,
    scheduler: Scheduler,
    out: Path | None,
    observer: Observer,
    broken: Sequence[str] = (),
    *,
    accepted: Mapping[str, str] | None = None,
    known: Collection[str] | None = None,
    first: Collection[str] = (),
    architecture: Architecture | None = None,
) -> RunFolder[Checked]:
    """With both `scheduler.python` and `given`, it is checked before and after that upgrade.

    `accepted` has reasons by case id, and `known` every id that there is, chosen or not. The cases
    in `first` run first, and lead the results unless they are found harmless.
    """
    cases, accepted = sorted(cases, key=lambda case: case.id not in first), accepted or {}
    checked = Checked.begun(missing=broken, architecture=architecture)
    for name in accepted:
        if known is not None and name not in known:
            checked.needless_accepts[name] = "there is no such case"
    own = _interpreter(scheduler, (), observer)
    upgraded = None
    if own and given:
        upgraded = _interpreter(scheduler, given, observer)
    elif own:
        observer.say(f"Checking {own.path}")
    plans = _plans(cases, upgraded or own, () if own else given, newest, observer)
    if scheduler.array:  # its jobs need a folder that they share
        out = out or new_run_folder()
    folder = RunFolder(out, checked)
    before: dict[str, Entry] = {}
    if own and upgraded:
        checked.upgrade = _moved(own, upgraded, given)
        earlier = check(
            cases,
            (),
            False,
            scheduler,
            folder.path and folder.path / "before",
            observer,
            first=first,
        ).document
        before = {each.case: each for each in earlier.results}
        if earlier.interrupted:
            with contextlib.suppress(KeyboardInterrupt), folder:
                raise KeyboardInterrupt
            return folder
        observer.say("Checking it with the upgrade")
        scheduler = replace(scheduler, given=given)

    def add(planned: Plan, finished: Sequence[Finished]) -> None:
        new = entry(planned, finished)
        new.accepted, new.first = accepted.get(new.case), new.case in first
        if old := before.get(new.case):
            new.before, new.version_before = old.status, old.version
            new.change = _CHANGES.get((old.status, new.status))
        if new.accepted and (new.status == "not-affected" or (own and new.status == _NA)):
            checked.needless_accepts[new.case] = new.reason
        checked.results.append(new)
        checked.results.sort(key=lambda each: each.urgency)

    finished: dict[str, list[Finished]] = {case.id: [] for case in cases}

    def keep(done: Finished) -> None:
        case = done.result.case
        done.result.as_expected |= done.result.verdict == "passed"  # here that is good news
        finished[case].append(done)
        if len(finished[case]) == len(plans[case].tasks):
            add(plans[case], finished[case])

    for each in plans.values():
        if each.settled:
            add(each, [])
    scheduler.run([task for each in plans.values() for task in each.tasks], folder, keep, observer)
    return folder


def _interpreter(
    scheduler: Scheduler, given: Sequence[str], observer: Observer
) -> Interpreter | None:
    if not (scheduler.array or given):
        return scheduler.settings.interpreter
    return Settings.checked(python=scheduler.python, given=given, progress=observer.say).interpreter


def _plans(
    cases: Sequence[Case],
    interpreter: Interpreter | None,
    given: Sequence[str],
    newest: bool,
    observer: Observer,
) -> dict[str, Plan]:
    named = {name_of(line) for line in all_pinned(given, on_python_for(Spec("--with"), given))}
    plans = {case.id: plan(case, interpreter, given, newest=newest) for case in cases}
    specs = [task.spec for each in plans.values() for task in each.tasks]
    for name in named - {name_of(line) for spec in specs for line in spec.overrides}:
        observer.say(f"warning: --with {name}: no chosen defect's environment has that package")
    return plans


def _moved(own: Interpreter, upgraded: Interpreter, given: Sequence[str]) -> dict[str, Moved]:
    """A checkout counts even if its version is that of the release which it replaces."""
    lines = all_pinned(given, Spec("--with", own.python.rpartition(".")[0]))
    sources = {name_of(line) for line in lines if not exact_version(line)}
    return {
        name: Moved(before=own.version_of(name), after=version)
        for name, version in sorted(upgraded.packages.items())
        if version != own.version_of(name) or name in sources
    }
