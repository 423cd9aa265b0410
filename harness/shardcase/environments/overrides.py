"""An environment with the user's `--with` values in it, each pinned to one version of the code."""

import contextlib
import hashlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from shardcase._support import paths
from shardcase._support.files import digest, write_atomically
from shardcase._support.masking import masked
from shardcase.environments import libraries, locks, pythons
from shardcase.environments.installer import Unsatisfiable, run_uv, silent, write_lines
from shardcase.environments.spec import (
    LAST_PYTHON,
    Spec,
    exact_version,
    is_exact,
    local_path,
    merged,
    name_of,
)
from shardcase.errors import BadInput, CouldNotRun


def with_requirements(spec: Spec, given: Sequence[str]) -> Spec:
    """`spec` with each value added, or forced in place of the package that it has.

    A value is a requirement, a path or a git URL. A bare name or a range means the newest release
    that the index has now. A checkout is run in place. The spec's other pins stay, except those
    that the new packages need moved. A value that names nothing is `BadInput`.
    """
    if not given:
        return spec
    extras = {name_of(line): Requirement(line).extras for line in spec.requirements}
    new = [Requirement(line) for line in all_pinned(given, spec)]
    undeclared: list[str] = []
    for requirement in new:
        name, version = name_of(str(requirement)), exact_version(str(requirement))
        requirement.extras |= extras.get(name, set())  # an override replaces the extras too
        for facts in libraries.of({name: version} if version else {}):
            requirement.extras |= extras.keys() & facts.extras
            undeclared += facts.requires
    lines = [str(requirement) for requirement in new]
    kept, preferred = _loosened(spec)
    names = {name_of(line) for line in lines}
    local = {name_of(line): stamp(path) for line in lines if (path := local_path(line))}
    return replace(
        spec,
        label=f"{spec.label} with {', '.join(map(_short, new))}",
        requirements=merged(kept, undeclared, lines),
        overrides=merged(spec.overrides, lines),
        lock=None,
        base=spec,
        preferred=tuple(pin for pin in preferred if name_of(pin) not in names),
        local={name: value for name, value in spec.local.items() if name not in names} | local,
    )


def renewed(spec: Spec) -> Spec:
    """`spec` as a fresh install would resolve today. What it forces stays, torch included."""
    return replace(
        spec,
        requirements=merged(_loosened(spec)[0]),
        lock=None,
        base=None,
        preferred=(),
        as_of=None,
        day=date.today().isoformat(),
    )


def all_pinned(given: Sequence[str], spec: Spec) -> list[str]:
    by_name: dict[str, str] = {}
    for value in given:
        line = pinned(value, spec.python, spec.as_of)
        if by_name.setdefault(name_of(line), line) != line:
            raise BadInput(f"--with: {name_of(line)} is given twice, differently. Keep one.")
    return list(by_name.values())


def applicable(spec: Spec, given: Sequence[str]) -> list[str]:
    """Those of the values whose package the environment has, directly or through another."""
    has = {name_of(line) for line in (*spec.requirements, *locks.nearest_pins(spec))}
    names = {value: name_in(value, spec) for value in given}
    if not has.issuperset(names.values()) and not locks.is_current(spec):
        has.update(map(name_of, locks.pins(spec)))
    return [value for value, name in names.items() if name in has]


def name_in(value: str, spec: Spec) -> str:
    return name_of(pinned(value, on_python_for(spec, [value]).python, spec.as_of))


def on_python_for(spec: Spec, given: Sequence[str]) -> Spec:
    """`spec`, on a later Python if the releases that the values mean have dropped its own."""
    needed = [_first_python(value, spec.python, spec.as_of, paths.cache()) for value in given]
    python = max([spec.python, *needed], key=Version)
    if python == spec.python:
        return spec
    return replace(spec, python=python, python_range=f">={python}")


@cache
def _first_python(value: str, oldest: str, as_of: str | None, _cache_folder: Path) -> str:
    def pin(python: str) -> str | None:
        with contextlib.suppress(BadInput):  # reported when the value is used
            return pinned(value, python, as_of)
        return None

    def release(line: str | None) -> Version:
        return Version((line and exact_version(line)) or "0")

    own = pin(oldest)
    if own and (not is_exact(own) or is_exact(written(value))):  # nothing newer can be meant
        return oldest
    last = pin(LAST_PYTHON)
    if not last or (own and release(own) >= release(last)):
        return oldest
    return next(p for p in pythons.allowed(f">={oldest}") if pin(p) == last)


def _loosened(spec: Spec) -> tuple[list[str], list[str]]:
    """The requirements without their versions, and those versions as preferences."""
    locked = {name_of(pin) for pin in locks.nearest_pins(spec)}
    forced = {name_of(line) for line in spec.forced}
    kept, exact = [], []
    for line in spec.requirements:
        requirement, name = Requirement(line), name_of(line)
        if name not in forced and (is_exact(line) or name in locked):
            if is_exact(line):
                exact.append(f"{name}{requirement.specifier}")
            requirement.specifier = SpecifierSet()
        kept.append(str(requirement))
    return kept, list(merged(spec.preferred, exact))


def _short(requirement: Requirement) -> str:
    if not requirement.url:
        return f"{requirement.name}{requirement.specifier}"
    path = local_path(str(requirement))
    return f"{requirement.name} from {path or 'its URL'}"


_URL = re.compile(r"(git\+\w+|https?|file)://\S+")
_PATH = re.compile(r"[.~/].*|[^@]*/.*|.*\.(whl|zip|tar\.gz)")
_NO_SUCH_SOURCE = re.compile(
    r"404 Not Found|Distribution not found|does not appear to be a (git repository|Python project)"
    r"|[Rr]epository .*not found|failed to find branch|find remote ref|does not match given name"
)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_PACKAGING_FILES = (*_PROJECT_FILES, "[vV]ersion*", "requirements*.txt", "requirements/*.txt")


class Unresolvable(BadInput):
    """A well-formed `--with` that names nothing."""


def written(value: str) -> str:
    """The value as a line of a requirements file. It is never an option."""
    value = value.strip()
    if _URL.fullmatch(value):
        return value
    if _PATH.fullmatch(value):
        path = Path(value).expanduser().resolve()
        if not path.exists():
            raise BadInput(f"--with: there is no file or folder {value}.")
        if path.is_dir() and not any((path / name).exists() for name in _PROJECT_FILES):
            raise BadInput(f"--with: {value} has no pyproject.toml or setup.py to install it by.")
        return path.as_uri()
    try:
        return str(Requirement(value))
    except InvalidRequirement:
        raise BadInput(
            f"--with: {masked(value)!r} is not a requirement (deepspeed==0.18.4), "
            "a path (./my-checkout) or a URL (git+https://...)."
        ) from None


def pinned(value: str, python: str, as_of: str | None = None) -> str:
    """`name==version`, or `name @ url` with a git URL's commit."""
    line = written(value)
    # Only an exact version has an answer that cannot go stale, so only it works offline.
    kept = paths.cache() / "locks" / f"with-{digest(line, python)}.txt"
    exact = not _URL.fullmatch(line) and is_exact(line)
    if exact and kept.is_file() and _meets(answer := kept.read_text("utf-8", "replace"), line):
        return answer
    answer = _asked(line, python, None if exact else as_of, str(kept))
    if exact:
        write_atomically(kept, answer)
    return answer


def _meets(pin: str, line: str) -> bool:
    if not locks.is_pin(pin) or name_of(pin) != name_of(line):
        return False
    version = exact_version(pin)
    return version is not None and Requirement(line).specifier.contains(version, prereleases=True)


@cache
def _asked(line: str, python: str, as_of: str | None, _cache_folder: str) -> str:
    """Once in a command, so that all of its cases get the same answer."""
    shown = masked(line)
    with tempfile.TemporaryDirectory(prefix="shardcase-") as scratch:
        folder = Path(scratch)
        write_lines(folder / "given.in", [line])
        arguments: list[str | Path] = [
            *("pip", "compile", folder / "given.in", "-o", folder / "pinned.txt", "--refresh"),
            *("--no-deps", "--python-version", python, "--no-header", "--no-annotate"),
            "--no-strip-extras",
        ]
        if as_of:
            arguments.append(f"--exclude-newer={as_of}")
        try:
            run_uv(arguments, cwd=folder, task=f"resolve --with {shown}", progress=silent)
        except CouldNotRun as error:
            if isinstance(error, Unsatisfiable) or _NO_SUCH_SOURCE.search(str(error)):
                raise Unresolvable(str(error)) from None
            raise
        found = (folder / "pinned.txt").read_text(encoding="utf-8").strip()
    if not found:
        raise BadInput(f"--with: the marker of {shown} leaves it out on Python {python}.")
    if "+" in line:
        return found
    # As in a lock, which build of torch to take is left to the machine.
    return re.sub(r"^(torch==[\d.]+)\+.*", r"\1", found)


def stamp(path: Path) -> str:
    """A digest of what installing reads. A checkout's code is run in place, so it is left out."""
    files = [path]
    if path.is_dir():
        files = [file for name in _PACKAGING_FILES for file in path.glob(name)]
    return digest(
        *(hashlib.sha256(f.read_bytes()).hexdigest() for f in sorted(files) if f.is_file())
    )
