"""A user's script: its text, and the environment that its PEP 723 block declares."""

import re
import tokenize
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from shardcase._support import toml
from shardcase.environments.overrides import all_pinned, pinned, with_requirements
from shardcase.environments.spec import PYTHON, TORCH, Spec, exact_version, merged, name_of
from shardcase.errors import BadInput

BLOCK = re.compile(r"^# /// script\n((?:#(?: .*)?\n)*?)# ///$\n?", re.MULTILINE)
_PYTHONS = (PYTHON, "3.12", "3.13", "3.10", "3.14")
TIMEOUT = 600


def read_script(path: Path) -> str:
    """Its text, decoded as Python would."""
    if path.is_dir():
        raise BadInput(f"There is no script {path}. It is a folder.")
    if not path.is_file():
        raise BadInput(f"There is no script {path}.")
    try:
        with tokenize.open(path) as file:
            return file.read()
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise BadInput(f"{path}: is not a Python script in UTF-8.") from None


def moment(day: str | None) -> str | None:
    """The end of that day, in UTC."""
    if day is None:
        return None
    try:
        parsed = datetime.strptime(day, "%Y-%m-%d").date()
    except ValueError:
        raise BadInput(f"--as-of: {day!r} is not a date such as 2024-11-26.") from None
    today = datetime.now(timezone.utc).date()
    if (parsed - today).days > 1:
        raise BadInput(f"--as-of: {day} is in the future.")
    return f"{parsed.isoformat()}T23:59:59Z"


def script_spec(
    path: Path, given: Sequence[str], as_of: str | None, *, is_a_file: bool = True
) -> Spec:
    """A console script, or an installed module, is no file here and so declares nothing."""
    python, declared = _declared(path) if is_a_file else (PYTHON, [])
    spec = Spec(path.name, python, as_of=moment(as_of))
    replaced = {name_of(line) for line in all_pinned(given, spec)}
    kept = [line for line in declared if name_of(line) not in replaced and not _allows_ours(line)]
    for line in kept:
        # Beside --with a pin becomes a preference, and one for no release would pass unnoticed.
        if exact_version(line) and not Requirement(line).marker:
            pinned(line, python)
    return with_requirements(replace(spec, requirements=merged(spec.requirements, kept)), given)


def _allows_ours(line: str) -> bool:
    """A plain `torch` would otherwise fetch gigabytes for a newer one."""
    requirement = Requirement(line)
    ours = requirement.specifier.contains(exact_version(TORCH) or "")
    return name_of(line) == "torch" and not requirement.url and ours


def _declared(path: Path) -> tuple[str, list[str]]:
    blocks = BLOCK.findall(read_script(path))
    if len(blocks) > 1:
        raise BadInput(f"{path}: has more than one `# /// script` block. Keep one.")
    try:
        table = toml.loads(re.sub(r"(?m)^# ?", "", "".join(blocks)))
        lines, pythons = table.get("dependencies", []), table.get("requires-python", "")
        if not (isinstance(lines, list) and all(isinstance(t, str) for t in [*lines, pythons])):
            raise ValueError("dependencies is a list of strings, and requires-python a string")
        allowed = SpecifierSet(pythons)
        declared = [str(Requirement(line)) for line in lines]
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: its `# /// script` block cannot be read: {error}") from None
    for python in _PYTHONS:
        if any(allowed.contains(f"{python}.{patch}") for patch in range(40)):
            return python, declared
    raise BadInput(f"{path}: requires-python is {allowed}, and ranks need 3.10 or newer.")
