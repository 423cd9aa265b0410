"""`export`: a reproducer with its requirements, and the text of an upstream issue."""

import ast
import re
import shlex
import shutil
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from shardcase._support.files import read_text
from shardcase._support.ownership import new_folder
from shardcase._support.redaction import redacted
from shardcase.corpus.catalogue import load_catalogue, select_properties
from shardcase.corpus.drafting import words
from shardcase.corpus.loading import Case
from shardcase.corpus.schema import Known, Phase, Reproducer, signature_for
from shardcase.corpus.signature import listed
from shardcase.environments.installer import Progress
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import BadInput, CouldNotRun, Unexpected, unknown
from shardcase.launch.options import Device
from shardcase.reporting.terminal import details
from shardcase.results.schema import EnvironmentRecord, Result
from shardcase.running.check import tasks_on
from shardcase.running.judge import Subject, conclude
from shardcase.running.runner import Runner, Settings, Trial
from shardcase.triage.reproducer import SCRIPT, commands, script

REQUIREMENTS = "requirements.txt"
# Every package is listed, and the pins may pass a cap that an old library declares.
_INSTALL = f"pip install --no-deps -r {REQUIREMENTS}"
_IMPORT_SECONDS = 180
# An environment that borrows the host's torch has no torchrun of its own.
_STARTER = """import subprocess, sys
shell = 'python=$1; torchrun() { "$python" -m torch.distributed.run "$@"; }; . ./run.sh'
sys.exit(subprocess.call(["sh", "-c", shell, "run.sh", sys.executable]))
"""
_TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node"
_NOT_DATA = ("*.py", "case.toml", "README.md", "locks", "__pycache__", ".*")


def export_case(
    case: Case, variant: str, out: Path, settings: Settings, say: Progress
) -> list[str]:
    """Returns the names of the files that it wrote."""
    with new_folder(out) as folder, Runner(settings, say) as runner:
        say(f"Running {case.id}/{variant}, to record what is seen")
        own = {case.environment_of(variant): case.spec_of(variant)}
        trigger, *controls = tasks_on(case, [variant], own)
        finished = trigger.run(runner)
        result, environment = finished.result, finished.environment
        if not environment or not result.ran:
            raise CouldNotRun(f"{result.name} cannot be run here: {result.reason}")
        if not result.as_expected:
            why = redacted(result.reason or "")
            raise Unexpected(f"{result.name} does not reproduce, so nothing was written: {why}")
        status, why = conclude([result, *(task.run(runner).result for task in controls)])
        if status != "affected":
            raise CouldNotRun(f"{result.name} proves nothing, so nothing was written: {why}")
        # The case may lie above the draft, which the pattern for hidden names keeps out.
        ignored = shutil.ignore_patterns(*_NOT_DATA)
        shutil.copytree(case.folder, folder, ignore=ignored, dirs_exist_ok=True)
        texts = {
            SCRIPT: script(case, result),
            REQUIREMENTS: _requirements(case.spec_of(variant), environment),
            "README.md": _markdown(case, result, environment),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        _write_shell(folder, commands(case, variant))
        say("Running what was written, under torchrun")
        _prove(folder, trigger.subject, result, runner)
    return sorted(file.name for file in out.iterdir())


def export_finding(target: str, out: Path, settings: Settings, say: Progress) -> list[str]:
    """`target` is PROPERTY/NAME. Returns the names of the files that it wrote."""
    home, _, name = target.rpartition("/")
    (prop,) = select_properties([home])
    if not (known := prop.file.known.get(name)):
        raise unknown(f"known finding of {prop.id} named", name, prop.file.known)
    if not (reproducer := known.reproducer):
        if not known.case:
            raise BadInput(
                f"{target} has neither a reproducer nor a case. Make a case of it: shardcase "
                f"explore {home} --replay {shlex.quote(prop.minimal(name).brief)} --to-case DIR"
            )
        case = load_catalogue().get(known.case)
        return export_case(case, case.trigger(None), out, settings, say)
    device = _device_for(reproducer, settings)
    code = read_text(prop.folder / reproducer.script)
    spec = prop.spec_of(prop.minimal(name))
    variables = spec.variables_on(device)
    if device == "cpu":
        variables = {"CUDA_VISIBLE_DEVICES": "", **variables}
    setting = [f"export {key}={shlex.quote(text)}" for key, text in variables.items()]
    launches = [f"{_TORCHRUN} {ranks} {SCRIPT}" for ranks in reproducer.ranks]
    with new_folder(out) as folder, Runner(replace(settings, device=device), say) as runner:
        (folder / SCRIPT).write_text(code, encoding="utf-8")
        seconds = (prop.file.timeout + _IMPORT_SECONDS) * len(launches)

        def run(lines: list[str]) -> Trial:
            _write_shell(folder, [*setting, *lines])
            return _run_shell(folder, spec, seconds, target, runner)

        say(f"Running the control of {target}, under torchrun")
        if (control := run([f"{line} --control" for line in launches])).failure:
            why = _first_error(control)
            raise CouldNotRun(f"The control of {target} fails, so nothing was written: {why}")
        say("Running the reproducer")
        trial = run([f'{line} "$@"' for line in launches])
        if not (trial.environment and (seen := _shown(known, trial))):
            why = _first_error(trial) if trial.failure else "it passes"
            raise Unexpected(f"{target} does not reproduce, so nothing was written: {why}")
        title = (ast.get_docstring(ast.parse(code)) or name).splitlines()[0].rstrip(".")
        issue = _issue(spec, known, title, [*setting, *launches], seen, trial.environment, device)
        (folder / "README.md").write_text(issue, encoding="utf-8")
        requirements = _requirements(spec, trial.environment)
        (folder / REQUIREMENTS).write_text(requirements, encoding="utf-8")
    return sorted(file.name for file in out.iterdir())


def _device_for(reproducer: Reproducer, settings: Settings) -> Device:
    if reproducer.device == "cpu":
        if settings.device in ("cuda", "emulated"):
            raise BadInput("--device: this finding's reproducer is written for a CPU.")
        return "cpu"
    if settings.device == "cpu":
        raise BadInput("--device: this finding's reproducer is written for a GPU.")
    return "cuda" if settings.device == "cuda" else "emulated"


def _shown(known: Known, trial: Trial) -> str | None:
    """The error in which a reproducer has shown the finding, if it has."""
    output = re.sub(r"(?m)^\[rank\d+\]: ?", "", trial.outcomes[-1].logs[0])
    if not trial.failure:
        return None
    if known.is_silent:
        compared = re.search(r"(?ms), in assert_close$.*?^(AssertionError: .*?)$", output)
        extent = re.search(r"(?m)^(Greatest absolute|Expected \S+ but got) .*", output)
        return compared and "\n".join([compared[1], *([extent[0]] if extent else [])])
    if known.signal:
        return next((name for name in known.signal if name in output), None)
    if known.hang:
        waits = "Timeout (" in output and all(p.partition(":")[2] in output for p in known.hang)
        return f"The ranks hang in {', '.join(known.hang)}." if waits else None
    if known.frame and known.frame.partition(":")[0] not in output:
        return None
    # An error that wraps others, such as DCP's, has the telling words in its later lines.
    types = "|".join(map(re.escape, listed(known.type or [])))
    raised = re.search(rf"(?m)^[\w.]*\b({types})\b.*", output)
    found = [raised, *(re.search(p.removeprefix("^"), output, re.M) for p in known.message)]
    if not all(found):
        return None
    lines = output.split("\n")
    telling = (lines[output.count("\n", 0, each.start())].strip() for each in found if each)
    return "\n".join(dict.fromkeys(telling))


def _issue(
    spec: Spec,
    known: Known,
    title: str,
    launches: list[str],
    seen: str,
    environment: EnvironmentRecord,
    device: Device,
) -> str:
    backend = "gloo" if device == "cpu" else "nccl"
    sections = {
        "To reproduce": _steps(spec, environment, launches),
        "Expected": f"{known.evidence or ''}\n\nThe script exits with status 0, as it does with "
        "`--control`, which runs the nearest healthy set-up.".lstrip(),
        "Seen": _fenced(seen, "text"),
        "Cause": " ".join(filter(None, [known.cause, known.detail])),
        "Remedy": known.remedy,
        "Versions": _versions(spec, environment, f"{device}, {backend}"),
        "Report": known.source,
    }
    return _document(title, sections)


def _write_shell(folder: Path, lines: list[str]) -> None:
    shell = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *lines, ""]
    (folder / "run.sh").write_text("\n".join(shell), encoding="utf-8")
    (folder / "run.sh").chmod(0o755)


def _run_shell(folder: Path, spec: Spec, seconds: float, name: str, runner: Runner) -> Trial:
    """Runs run.sh in a copy of the folder."""
    with tempfile.TemporaryDirectory(prefix="shardcase-") as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch, "reproducer")))
        (starter := Path(scratch, "start.py")).write_text(_STARTER, encoding="utf-8")
        alone = Subject(spec, starter, [Phase()], seconds, "lone script", proofs=())
        trial = runner.run(replace(alone, apart=copy))
    if not trial.outcomes:
        raise CouldNotRun(f"What was written for {name} cannot be run: {trial.reason}")
    return trial


def _first_error(trial: Trial) -> str:
    seen = re.findall(r"\w*(?:Error|Exception|Mismatch): .*", trial.outcomes[-1].logs[0])
    return redacted(seen[0] if seen else trial.reason or "")


def _prove(folder: Path, subject: Subject, result: Result, runner: Runner) -> None:
    """Raises unless run.sh fails as the trigger did."""
    assert result.error
    seconds = (subject.timeout + _IMPORT_SECONDS) * len(subject.phases)
    trial = _run_shell(folder, subject.spec, seconds, result.name, runner)
    output, error = trial.outcomes[-1].logs[0], result.error
    if error.type == "Hang":
        signed = signature_for(subject.signatures, result.device or "cpu", result.backend)
        assert signed
        shown = "Timeout (" in output and all(p.partition(":")[2] in output for p in signed.hang)
    elif error.type.startswith("SIG"):
        shown = error.type in output
    else:
        messages = re.findall(rf"\b{error.type}: (.*)", output)
        shown = words(error.message) in map(words, messages)
    if not (trial.failure and shown):
        got = f"it fails with {_first_error(trial)}" if trial.failure else "it passes"
        raise CouldNotRun(
            f"{result.name} reproduces here, but not as a script under torchrun, so nothing was "
            f"written: {got}"
        )


def _pins(spec: Spec, environment: EnvironmentRecord) -> dict[str, str]:
    pins = {n: f"{n}=={version.partition('+')[0]}" for n, version in environment.packages.items()}
    return pins | {name_of(line): line for line in spec.requirements if Requirement(line).url}


def _requirements(spec: Spec, environment: EnvironmentRecord) -> str:
    pins = _pins(spec, environment)
    lines = [
        "# Install torch first, so that it brings what its build needs:",
        f"#     pip install {pins['torch']} && {_INSTALL}",
        *pins.values(),
    ]
    return redacted("".join(f"{line}\n" for line in lines))


def _markdown(case: Case, result: Result, environment: EnvironmentRecord) -> str:
    file, variant = case.file, case.file.variants[result.variant]
    seen = dict(details(case, result))
    # A silent fault is noticed by the script's own comparison, whose place tells nobody anything.
    place = f"\n\nAt: {seen['at']}." if seen.get("at") and file.symptom != "silent" else ""
    controls = [each.about for each in file.variants.values() if each.role == "control"]
    spec = case.spec_of(result.variant)
    shims = "".join(f"\n- {file.shims[name].why}" for name in result.shims)
    sections = {
        "To reproduce": f"{variant.about}\n\n"
        + _steps(spec, environment, commands(case, result.variant))
        + (f"\n\nThe script stands in for what this machine lacks:\n{shims}" if shims else ""),
        "Expected": "The script exits with status 0: its result equals the reference that it "
        "computes." + (f" The nearest healthy set-up does: {controls[0]}" if controls else ""),
        "Seen": _fenced(seen.get("error") or "", "text") + place,
        "Cause": file.cause,
        "Remedy": file.remedy,
        "Versions": _versions(spec, environment, f"{result.device}, {result.backend}"),
        "Report": file.source,
    }
    return _document(file.title, sections)


def _steps(spec: Spec, environment: EnvironmentRecord, launches: list[str]) -> str:
    python = ".".join(environment.python.split(".")[:2])
    steps = [
        f"python{python} -m venv .venv && . .venv/bin/activate",
        f"pip install {_pins(spec, environment)['torch']}",
        _INSTALL,
        *launches,
    ]
    shell = _fenced("\n".join(steps), "sh")
    return f"With `{SCRIPT}` and `{REQUIREMENTS}` in one folder:\n\n{shell}"


def _versions(spec: Spec, environment: EnvironmentRecord, device: str) -> str:
    named = sorted(environment.packages.keys() & map(name_of, spec.requirements))
    versions = [
        ("Python", environment.python),
        *((name, environment.packages[name]) for name in named),
        ("device", device),
    ]
    return "\n".join(["| | |", "|---|---|", *(f"| {n} | {v} |" for n, v in versions)])


def _document(title: str, sections: dict[str, str | None]) -> str:
    parts = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return redacted("\n\n".join([f"# {title}", *parts]) + "\n")


def _fenced(text: str, language: str) -> str:
    return textwrap.indent(text, "    ") if "```" in text else f"```{language}\n{text}\n```"
