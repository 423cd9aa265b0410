"""Locks: every package pinned, for any platform, with no index address and no build of torch.

Versions are chosen as asked, and otherwise as near as can be to known pins.
"""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from shardcase._support import ownership, paths
from shardcase._support.files import digest, read_text, write_atomically
from shardcase.environments import libraries
from shardcase.environments.installer import (
    Progress,
    Unsatisfiable,
    input_arguments,
    run_uv,
    silent,
    write_lines,
)
from shardcase.environments.spec import Spec, exact_version, is_exact, name_of
from shardcase.errors import BadInput, CouldNotRun

_HEADER = "# Written by `shardcase env lock` from inputs {}. Do not edit."
_COUNT = "It has {} pins."


def _read(path: Path | None) -> str | None:
    """None if there is no such file, and an empty text if it cannot be read."""
    if not (path and path.is_file()):
        return None
    try:
        return read_text(path)
    except BadInput:
        return ""


def is_pin(line: str) -> bool:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return False
    return bool(requirement.url or re.fullmatch(r"==[^=*,]+", str(requirement.specifier)))


@cache
def _damage(text: str, needed: frozenset[str]) -> str | None:
    """What is wrong with a lock that must pin those packages."""
    if not text.strip():
        return "it is empty, or cannot be read as text"
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
            return f"line {number} is part of a merge conflict"
        if not all(map(is_pin, pins_in(line))):
            return f"line {number} is not a pin"
    found = pins_in(text)
    if count := re.search(_COUNT.format(r"(\d+)"), text):
        is_whole = len(found) >= int(count[1])
    else:  # an older lock does not give its count
        is_whole = text.endswith("\n")
    if not is_whole:
        return "it is cut short"
    everywhere = [name_of(pin) for pin in found if ";" not in pin]
    if twice := [name for name in everywhere if everywhere.count(name) > 1]:
        return f"it pins {twice[0]} twice"
    if absent := needed.difference(map(name_of, found)):
        return f"it has no pin for {min(absent)}"
    return None


def _needed(spec: Spec) -> frozenset[str]:
    conditional = {name_of(line) for line in (*spec.requirements, *spec.overrides) if ";" in line}
    return frozenset(map(name_of, spec.requirements)) - conditional


def _damage_of(spec: Spec) -> str | None:
    if (text := _read(spec.lock)) is None:
        return None
    if spec.inputs not in text:  # a stale lock need not pin what is asked for now
        return _damage(text, frozenset())
    return _damage(text, _needed(spec))


def _nearest_locked(spec: Spec | None) -> Spec | None:
    while spec and not (spec.lock and spec.lock.is_file()):
        spec = spec.base
    return spec


def _refuse_damage(spec: Spec | None) -> None:
    if (locked := _nearest_locked(spec)) and (damage := _damage_of(locked)):
        raise CouldNotRun(
            f"{locked.lock} is damaged: {damage}. Restore it, or run `shardcase env lock` on it."
        )


def _nearest_pins(spec: Spec | None) -> list[str]:
    """Of a damaged lock, those that are left."""
    if not (locked := _nearest_locked(spec)):
        return []
    return list(filter(is_pin, pins_in(_read(locked.lock) or "")))


def _text(header: str, lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in [f"{header} {_COUNT.format(len(lines))}", *lines])


def nearest_pins(spec: Spec) -> list[str]:
    """What a resolution of the spec starts from: the nearest lock, and the pins it prefers."""
    own = {name_of(pin) for pin in spec.preferred}
    return [*spec.preferred, *(pin for pin in _nearest_pins(spec) if name_of(pin) not in own)]


def resolution_key(spec: Spec) -> str:
    caps = [(each.library + each.releases, each.caps) for each in libraries.known() if each.caps]
    return digest(spec.inputs, _nearest_pins(spec), caps, METHOD)


def keep_resolution(key: str, lines: Sequence[str]) -> None:
    write_atomically(_resolved_on_use(key), _text("#", lines))


def _resolved_on_use(key: str) -> Path:
    return paths.cache() / "locks" / f"{key}.txt"


def is_current(spec: Spec) -> bool:
    """Whether the spec has a sound lock of its own, made from what it asks for now."""
    return _HEADER.format(spec.inputs) in (_read(spec.lock) or "") and not _damage_of(spec)


def is_stale(spec: Spec) -> bool:
    return bool(spec.lock and spec.lock.exists() and not is_current(spec))


def known_pins(spec: Spec) -> list[str] | None:
    """The spec's pins, if they are known without asking an index."""
    if is_current(spec):
        text = _read(spec.lock)
    else:
        text = _read(_resolved_on_use(resolution_key(spec)))
    if text is None or _damage(text, _needed(spec)):
        return None
    return pins_in(text)


def pins(spec: Spec, progress: Progress = silent) -> list[str]:
    _refuse_damage(spec)
    if is_stale(spec):
        raise CouldNotRun(
            f"{spec.lock} was made from other requirements than {spec.label} has now. "
            "Run `shardcase env lock` on it."
        )
    if (known := known_pins(spec)) is not None:
        return known
    progress(f"Resolving {spec.label}, which has no lock")
    resolved = _resolve(spec, nearest_pins(spec), progress)
    keep_resolution(resolution_key(spec), resolved)
    return resolved


def write_lock(spec: Spec, *, upgrade: bool = False, progress: Progress = silent) -> bool:
    """Lock a spec, keeping its base's pins, or its own, where they fit. True if it changed."""
    assert spec.lock is not None
    _refuse_damage(spec.base)
    preferred = _nearest_pins(spec.base)
    if not upgrade:
        inherited = {name_of(pin) for pin in preferred}
        preferred += [pin for pin in _nearest_pins(spec) if name_of(pin) not in inherited]
    resolved = _resolve(spec, preferred, progress)
    if is_current(spec) and resolved == known_pins(spec):
        return False
    if spec.lock.exists() and not _is_ours(spec.lock):
        copy = ownership.keep_a_copy(spec.lock)
        progress(f"{spec.lock} was not written by shardcase. A copy is kept as {copy}")
    write_atomically(spec.lock, _text(_HEADER.format(spec.inputs), resolved))
    return True


def _is_ours(lock: Path) -> bool:
    return _HEADER.partition("{")[0] in (_read(lock) or "") or ownership.is_ours(lock)


def _resolve(spec: Spec, preferred: Sequence[str], progress: Progress) -> list[str]:
    return Resolution(spec, preferred, _dated(spec, progress), progress).pins()


def _dated(spec: Spec, progress: Progress) -> list[str]:
    """The arguments for `as_of`. What is named exactly is exempt, and so is what torch needs."""
    if not spec.as_of:
        return []
    torch = tuple(line for line in spec.forced if name_of(line) == "torch")
    named = (*spec.requirements, *spec.forced, *spec.preferred)
    exempt = {name_of(line) for line in named if is_exact(line)}
    if torch:
        exempt.update(map(name_of, pins(Spec("torch", spec.python, torch), progress)))
    return [
        f"--exclude-newer={spec.as_of}",
        *(f"--exclude-newer-package={name}=false" for name in sorted({*exempt, "setuptools"})),
    ]


METHOD = 1
"""Raise this when the same inputs would resolve otherwise, so that no cached answer is used."""


def pins_in(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()[:1] not in ("", "#")]


def _versions(pins: Iterable[str]) -> dict[str, str]:
    return {name_of(pin): version for pin in pins if (version := exact_version(pin))}


@dataclass(frozen=True)
class Resolution:
    spec: Spec
    preferred: Sequence[str]
    arguments: Sequence[str]
    """Further ones for uv."""
    progress: Progress
    public_torch: bool = True
    caps: Sequence[str] = ()

    def pins(self) -> list[str]:
        best = self
        try:
            pins = best._compile()
        except CouldNotRun as error:
            if "torch===" not in str(error):
                raise
            best = replace(self, public_torch=False)
            pins = best._compile()
        for improve in (Resolution._moved_least, Resolution._capped):
            if better := improve(best, pins):
                with contextlib.suppress(Unsatisfiable):  # what was asked for comes first
                    pins, best = better._compile(), better
        return [re.sub(r"^(torch==[\d.]+)\+[\w.]+", r"\1", pin) for pin in pins]

    def _moved_least(self, pins: list[str]) -> "Resolution | None":
        """uv takes a pin that must rise to the newest release, which may be years too new."""
        before, after = _versions(self.preferred), _versions(pins)
        named = _versions((*self.spec.requirements, *self.spec.forced))
        risen = {
            name
            for name in before.keys() & after.keys() - named.keys()
            if Version(after[name]) > Version(before[name])
        }
        if not risen:
            return None
        floors = [f"{name}>={before[name]}" for name in sorted(risen)]
        return replace(
            self,
            spec=replace(self.spec, requirements=(*self.spec.requirements, *floors)),
            preferred=[pin for pin in pins if name_of(pin) not in risen],
            arguments=[*self.arguments, "--resolution=lowest-direct"],
        )

    def _capped(self, pins: list[str]) -> "Resolution | None":
        caps = libraries.broken_caps(_versions(pins))
        return replace(self, caps=caps) if caps else None

    def _compile(self) -> list[str]:
        spec, forced = self.spec, list(self.spec.forced)
        if self.public_torch:
            # `===` passes over this machine's own `+cpu` build, so that the CUDA build's
            # dependencies are pinned too. A lock only constrains, so a CPU build leaves them out.
            forced = [re.sub(r"^torch==([\d.]+)$", r"torch===\1", line) for line in forced]
        with tempfile.TemporaryDirectory(prefix="shardcase-") as scratch:
            folder = Path(scratch)
            output = folder / "lock.txt"
            write_lines(output, self.preferred)
            arguments = [
                *("pip", "compile", *input_arguments(spec, folder, forced), "-o", str(output)),
                *("--universal", "--python-version", spec.python, "--no-header", "--no-annotate"),
                *("--constraint", write_lines(folder / "caps.txt", self.caps), *self.arguments),
            ]
            run_uv(arguments, cwd=folder, task=f"resolve {spec.label}", progress=self.progress)
            return pins_in(output.read_text(encoding="utf-8"))
