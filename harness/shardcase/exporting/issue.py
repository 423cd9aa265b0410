"""What goes with a reproducer: its requirements, and the text of an upstream issue."""

import textwrap

from packaging.requirements import Requirement

from shardcase.cases.loading import Case
from shardcase.environments.spec import name_of
from shardcase.exporting.reproducer import SCRIPT, commands
from shardcase.redaction import redacted
from shardcase.results.schema import EnvironmentRecord, Result
from shardcase.results.terminal import details

REQUIREMENTS = "requirements.txt"
# Every package is listed, and the pins may pass a cap that an old library declares.
_INSTALL = f"pip install --no-deps -r {REQUIREMENTS}"


def _pins(case: Case, result: Result, environment: EnvironmentRecord) -> dict[str, str]:
    spec = case.environments[case.environment_of(result.variant)]
    pins = {n: f"{n}=={version.partition('+')[0]}" for n, version in environment.packages.items()}
    return pins | {name_of(line): line for line in spec.requirements if Requirement(line).url}


def requirements(case: Case, result: Result, environment: EnvironmentRecord) -> str:
    pins = _pins(case, result, environment)
    lines = [
        "# Install torch first, so that it brings what its build needs:",
        f"#     pip install {pins['torch']} && {_INSTALL}",
        *pins.values(),
    ]
    return redacted("".join(f"{line}\n" for line in lines))


def shell_script(case: Case, result: Result) -> str:
    return "\n".join(
        ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *commands(case, result.variant), ""]
    )


def markdown(case: Case, result: Result, environment: EnvironmentRecord) -> str:
    file, variant = case.file, case.file.variants[result.variant]
    python = ".".join(environment.python.split(".")[:2])
    steps = [
        f"python{python} -m venv .venv && . .venv/bin/activate",
        f"pip install {_pins(case, result, environment)['torch']}",
        _INSTALL,
        *commands(case, result.variant),
    ]
    seen = dict(details(case, result))
    # A silent fault is noticed by the script's own comparison, whose place tells nobody anything.
    place = f"\n\nAt: {seen['at']}." if seen.get("at") and file.symptom != "silent" else ""
    controls = [each.about for each in file.variants.values() if each.role == "control"]
    spec = case.environments[case.environment_of(result.variant)]
    named = sorted(environment.packages.keys() & map(name_of, spec.requirements))
    versions = [
        ("Python", environment.python),
        *((name, environment.packages[name]) for name in named),
        ("device", f"{result.device}, {result.backend}"),
    ]
    shims = "".join(f"\n- {file.shims[name].why}" for name in result.shims)
    sections = {
        "To reproduce": f"{variant.about}\n\nWith `{SCRIPT}` and `{REQUIREMENTS}` in one folder:"
        f"\n\n{_fenced(chr(10).join(steps), 'sh')}"
        + (f"\n\nThe script stands in for what this machine lacks:\n{shims}" if shims else ""),
        "Expected": "The script exits with status 0: its result equals the reference that it "
        "computes." + (f" The nearest healthy set-up does: {controls[0]}" if controls else ""),
        "Seen": _fenced(seen.get("error") or "", "text") + place,
        "Cause": file.cause,
        "Remedy": file.remedy,
        "Versions": "\n".join(["| | |", "|---|---|", *(f"| {n} | {v} |" for n, v in versions)]),
        "Report": file.source,
    }
    parts = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return redacted("\n\n".join([f"# {file.title}", *parts]) + "\n")


def _fenced(text: str, language: str) -> str:
    return textwrap.indent(text, "    ") if "```" in text else f"```{language}\n{text}\n```"
