"""`new`: a case folder, filled in from a script, a log, requirements or nothing."""

import ast
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from shardcase._support import paths
from shardcase._support.masking import masked
from shardcase._support.ownership import new_folder
from shardcase.corpus import drafting
from shardcase.corpus.drafting import Draft
from shardcase.corpus.loading import Case
from shardcase.corpus.schema import NAME
from shardcase.environments import libraries, locks
from shardcase.environments.installer import Progress, Unsatisfiable, write_lines
from shardcase.environments.overrides import Unresolvable, pinned, with_requirements
from shardcase.environments.spec import TORCH, Spec, exact_version, name_of
from shardcase.errors import BadInput, CouldNotRun
from shardcase.launch.outcome import Failure
from shardcase.running.runner import Runner, Settings
from shardcase.running.scripts import moment, read_script, script_spec
from shardcase.running.variants import VariantTask
from shardcase.triage import log
from shardcase.triage.rewriting import scenario_of
from shardcase.triage.source import imports_of

_LONGEST_ID = 100
_README = "# {}\n\nReport: none yet.\n\n**Cause.** Not known yet.\n\n**Remedy.** None yet.\n"
_EXAMPLE = '''\
"""Replace this with the report's own steps, on a tiny model."""

import torch

from shardcase_fixtures.reference import assert_matches


def run(ctx, width):
    saved, loaded = torch.nn.Linear(width, 2), torch.nn.Linear(2, 2)
    loaded.to(ctx.device).load_state_dict(saved.state_dict())
    # End with a comparison against a live reference, so that it passes once the fault is gone.
    assert_matches(loaded.state_dict(), saved.state_dict(), name="weights")
'''
_EXAMPLE_SIGNATURE = {
    "type": "RuntimeError",
    "message": "size mismatch for weight",
    "frame": "torch/nn/modules/module.py:load_state_dict",
}
_TRIGGER = {"role": "trigger", "about": "As reported."}
_EXAMPLE_VARIANTS = {
    "reported": {**_TRIGGER, "params": {"width": 3}},
    "healthy": {"role": "control", "about": "The nearest that works.", "params": {"width": 2}},
}


def new_case(
    root: Path,
    case_id: str,
    script: Path | None,
    log_file: Path | None,
    given: Sequence[str],
    as_of: str | None,
    ranks: int | None,
    say: Progress,
) -> None:
    """Writes a case from a script, a log or both. With neither, it writes a small example."""
    if not re.fullmatch(NAME, case_id) or len(case_id) > _LONGEST_ID:
        raise BadInput(
            f"{case_id!r} cannot be an id. An id has up to {_LONGEST_ID} lower-case letters, "
            "digits, '.', '_' and '-', and starts with a letter or a digit."
        )
    if (paths.data("cases") / case_id).exists():
        raise BadInput(f"The id {case_id} already exists, as a built-in case. Choose another.")
    for requirement in given:
        if masked(requirement) != requirement:
            raise BadInput(
                f"--with: {masked(requirement)} holds a secret, which would be written into the "
                "case. Leave it out, and give it through ~/.netrc or git's credential helper."
            )
    with new_folder(root / case_id) as folder:
        scenario, function, tree = _scenario(script, ranks)
        failure, reported, modules = _reported(log_file, tree)
        if script:
            spec = script_spec(script, given, as_of)
        else:
            spec = with_requirements(Spec("new", as_of=moment(as_of)), given)
        spec = _with_reported(spec, reported, say)
        pins = {}
        if spec.requirements != (TORCH,):
            pins = _pins(spec, say)
        named = [pins[n] for n in map(name_of, spec.requirements) if pins.get(n, TORCH) != TORCH]
        chosen = [*map(name_of, spec.overrides), *map(name_of, named), "torch"]
        imported = [n for n in chosen if n.replace("-", "_") in modules - {"torch", "numpy"}]
        head: dict[str, Any] = {
            "title": (ast.get_docstring(tree) or "").partition("\n")[0].rstrip(".") or case_id,
            "library": (imported or chosen)[0],
            # The example is a misuse, so that `check` does not blame a stack for it.
            "kind": "defect" if script else "misuse",
            "cause": "Not known yet.",
            "reported": reported,
            "phases": [{"function": function, "world_size": ranks or 1}],
        }
        facts = libraries.of({name: exact_version(pin) for name, pin in pins.items()})
        on_cpu = {name: value for each in facts for name, value in each.cpu_variables.items()}
        own = Spec("affected", spec.python, tuple(named), cpu_variables=on_cpu)
        draft = Draft("error", _EXAMPLE_SIGNATURE)

        def written() -> Case:
            variants = {"reported": _TRIGGER} if script else _EXAMPLE_VARIANTS
            return drafting.write_case(folder, head, draft, {"affected": own}, variants)

        (folder / "scenario.py").write_text(scenario, encoding="utf-8")
        (folder / "README.md").write_text(_README.format(case_id), encoding="utf-8")
        if pins:  # locked to the very versions with which the script was tried
            (folder / "locks").mkdir()
            write_lines(folder / "locks" / "affected.txt", locks.pins(spec, say))
            try:
                locks.write_lock(written().environments["affected"])
            except Unsatisfiable:
                own = replace(own, overrides=spec.overrides)
                locks.write_lock(written().environments["affected"])
        if script and not failure:
            say(f"Running {script.name} once, to draft its signature")
            failure = _failure(written(), say)
        if script or failure:
            draft = _draft(failure, {*modules, *pins}, say)
            if draft.package in {*pins, *reported, "torch"}:
                head["library"] = draft.package
        written()


def _scenario(script: Path | None, ranks: int | None) -> tuple[str, str, ast.Module]:
    if not script:
        return _EXAMPLE, "run", ast.parse("")
    text = read_script(script)
    try:
        scenario, function = scenario_of(text, on_ranks=bool(ranks))
        compile(scenario, "scenario.py", "exec")
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"--from: {script} cannot become a scenario: {error}") from None
    return scenario, function, ast.parse(text)


def _reported(file: Path | None, tree: ast.AST) -> tuple[Failure | None, dict[str, str], set[str]]:
    """The log's failure and versions, and the modules that it or the script names."""
    text = log.read_text(file) if file else ""
    if not (failure := log.failure_in(text)) and file:
        raise BadInput(f"--from-log: {file} holds no Python traceback to draft from.")
    modules = {each.target.partition(".")[0] for n in ast.walk(tree) for each in imports_of(n)}
    if failure:
        files = [drafting.upstream_file(frame, modules) for frame in failure.frames]
        modules.update(path.partition("/")[0] for path in files if path)
    wanted = set(map(canonicalize_name, modules - sys.stdlib_module_names))
    return failure, log.versions_in(text, wanted), modules


def _with_reported(spec: Spec, reported: dict[str, str], say: Progress) -> Spec:
    """The log's versions come last, after --with and the script's own block."""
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


def _failure(case: Case, say: Progress) -> Failure | None:
    with Runner(Settings(), say) as runner:
        trial = runner.run(VariantTask(case, "reported").subject)
    if not trial.outcomes:
        raise CouldNotRun(trial.reason)
    return trial.failure


def _draft(failure: Failure | None, packages: set[str], say: Progress) -> Draft:
    if failure and (draft := drafting.drafted(failure, packages)):
        return draft
    if failure and failure.type == "AssertionError":
        return drafting.own_check(failure.type, failure.message)
    seen = "it passes"
    if failure:
        seen = f"it fails in its own code, with {failure.headline}"
    say(f"warning: no signature could be drafted, so write one in case.toml: {seen}")
    return drafting.own_check("AssertionError", "")
