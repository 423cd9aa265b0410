"""A case folder, filled in from whatever there is: a script, a log, requirements or nothing."""

import ast
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from shardcase.cases.loading import Case, load_case
from shardcase.drafting import files, log, signature
from shardcase.drafting.scenario import scenario_of
from shardcase.environments import locks, quirks
from shardcase.environments.given import Unresolvable, pinned
from shardcase.environments.installer import Progress, Unsatisfiable, write_lines
from shardcase.environments.overrides import with_requirements
from shardcase.environments.spec import TORCH, Spec, exact_version, name_of
from shardcase.errors import BadInput
from shardcase.exporting.source import imports_of
from shardcase.launch.outcome import Failure
from shardcase.scripts.environment import moment, read_script, script_spec
from shardcase.stage import Settings, Stage
from shardcase.verdicts import headline


@dataclass(frozen=True)
class Material:
    script: Path | None
    log: Path | None
    given: Sequence[str]
    as_of: str | None
    ranks: int | None


def write_case(folder: Path, material: Material, say: Progress) -> None:
    scenario, function, tree = _scenario(material)
    text = log.read_text(material.log) if material.log else ""
    failure = log.failure_in(text)
    if material.log and not failure:
        raise BadInput(f"--from-log: {material.log} holds no Python traceback to draft from.")
    modules = {each.target.partition(".")[0] for n in ast.walk(tree) for each in imports_of(n)}
    paths = [signature.upstream_file(f, modules) for f in (failure.frames if failure else ())]
    modules.update(path.partition("/")[0] for path in paths if path)
    reported = log.versions_in(text, set(map(canonicalize_name, modules - sys.stdlib_module_names)))

    spec = _spec(material, reported, say)
    pins = {} if spec.requirements == (TORCH,) else _pins(spec, say)
    named = [pins[n] for n in map(name_of, spec.requirements) if pins.get(n, TORCH) != TORCH]
    versions = {name: exact_version(pin) or "0" for name, pin in pins.items()}
    chosen = [*map(name_of, spec.overrides), *map(name_of, named), "torch"]
    imported = [name for name in chosen if name.replace("-", "_") in modules - {"torch", "numpy"}]
    sketch = files.Sketch(
        title=(ast.get_docstring(tree) or "").partition("\n")[0].rstrip(".") or folder.name,
        library=(imported or chosen)[0],
        python=spec.python,
        requirements=named,
        signature=files.EXAMPLE_SIGNATURE,
        function=function,
        world_size=material.ranks or 1,
        is_example=not material.script,
        cpu_variables={n: v for q in quirks.of(versions) for n, v in q.cpu_variables.items()},
        reported=reported,
    )
    (folder / "scenario.py").write_text(scenario, encoding="utf-8")
    (folder / "README.md").write_text(files.readme(folder.name), encoding="utf-8")
    if pins:
        sketch = _locked(folder, sketch, spec, say)
    if material.script and not failure:
        say(f"Running {material.script.name} once, to draft its signature")
        failure = _failure(_written(folder, sketch), say)
    if material.script or failure:
        draft = _draft(failure, {*modules, *pins}, say)
        library = draft.package if draft.package in {*pins, *reported, "torch"} else None
        sketch = replace(sketch, signature=draft, library=library or sketch.library)
    _written(folder, sketch)


def _scenario(material: Material) -> tuple[str, str, ast.Module]:
    if not material.script:
        return files.EXAMPLE_SCENARIO, "run", ast.parse("")
    text = read_script(material.script)
    try:
        tree = ast.parse(text)
        scenario, function = scenario_of(text, on_ranks=bool(material.ranks))
        compile(scenario, "scenario.py", "exec")
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"--from: {material.script} cannot become a scenario: {error}") from None
    return scenario, function, tree


def _spec(material: Material, reported: dict[str, str], say: Progress) -> Spec:
    """The log's versions come last, after --with and the script's own block."""
    if material.script:
        spec = script_spec(material.script, material.given, material.as_of)
    else:
        spec = with_requirements(Spec("new", as_of=moment(material.as_of)), material.given)
    settled = set(map(name_of, (*spec.forced, *spec.preferred)))
    settled.update(name_of(line) for line in spec.requirements if exact_version(line))
    found = []
    for name in sorted(reported.keys() - settled):
        try:
            found.append(pinned(f"{name}=={reported[name]}", spec.python))
        except Unresolvable:
            say(f"warning: the log names {name} {reported[name]}, which the index does not have")
    return with_requirements(spec, found)


def _pins(spec: Spec, say: Progress) -> dict[str, str]:
    """By name. A requirement whose release depends on the platform is left as it is."""
    pins = {name_of(pin): pin for pin in locks.pins(spec, say) if ";" not in pin}
    for line in spec.requirements:
        requirement, version = Requirement(line), exact_version(pins.get(name_of(line), line))
        if version and not requirement.url:
            requirement.specifier = SpecifierSet(f"=={version}")
        pins[name_of(line)] = str(requirement)
    return pins


def _written(folder: Path, sketch: files.Sketch) -> Case:
    (folder / "case.toml").write_text(files.case_toml(sketch), encoding="utf-8")
    return load_case(folder)


def _locked(folder: Path, sketch: files.Sketch, tried: Spec, say: Progress) -> files.Sketch:
    """Lock the case to the very versions with which the script was tried."""
    (folder / "locks").mkdir()
    write_lines(folder / "locks" / "affected.txt", locks.pins(tried, say))
    try:
        locks.write_lock(_written(folder, sketch).environments["affected"])
    except Unsatisfiable:
        sketch = replace(sketch, overrides=tried.overrides)
        locks.write_lock(_written(folder, sketch).environments["affected"])
    return sketch


def _failure(case: Case, say: Progress) -> Failure | None:
    with Stage(case.environments["affected"], Settings(), say) as stage:
        played = stage.play(case.scenario, case.file.phases, timeout=case.file.timeout)
    return played[-1].outcome.failure


def _draft(failure: Failure | None, packages: set[str], say: Progress) -> signature.Draft:
    if failure and (draft := signature.drafted(failure, packages)):
        return draft
    if failure and failure.type == "AssertionError":
        return signature.own_check(failure.type, failure.message)
    seen = f"it fails in its own code, with {headline(failure)}" if failure else "it passes"
    say(f"warning: no signature could be drafted, so write one in case.toml: {seen}")
    return signature.own_check("AssertionError", "")
