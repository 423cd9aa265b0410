"""Locks: every package pinned, for any platform, with no index address and no build of torch."""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from shardcase import paths
from shardcase.environments import quirks
from shardcase.environments.installer import (
    Progress,
    Unsatisfiable,
    input_arguments,
    run_uv,
    silent,
    write_lines,
)
from shardcase.environments.spec import Spec, digest, exact_version, is_exact, name_of
from shardcase.errors import CouldNotRun
from shardcase.files import write_atomically

_HEADER = "# Written by `shardcase env lock` from inputs {}. Do not edit."


def _pins_in(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"]


def _read(path: Path | None) -> str | None:
    return path.read_text(encoding="utf-8-sig") if path and path.is_file() else None


def _nearest_pins(spec: Spec | None) -> list[str]:
    while spec:
        if text := _read(spec.lock):
            return _pins_in(text)
        spec = spec.base
    return []


def nearest_pins(spec: Spec) -> list[str]:
    """What a resolution of the spec starts from: the nearest lock, and the pins it prefers."""
    own = {name_of(pin) for pin in spec.preferred}
    return [*spec.preferred, *(pin for pin in _nearest_pins(spec) if name_of(pin) not in own)]


def _resolved_on_use(spec: Spec) -> Path:
    key = digest(spec.inputs, _nearest_pins(spec), quirks.CAPS)
    return paths.cache() / "locks" / f"{key}.txt"


def is_current(spec: Spec) -> bool:
    """Whether the spec has a lock of its own, made from what it asks for now."""
    return _HEADER.format(spec.inputs) in (_read(spec.lock) or "")


def known_pins(spec: Spec) -> list[str] | None:
    """The spec's pins, if they are known without asking an index."""
    text = _read(spec.lock) if is_current(spec) else _read(_resolved_on_use(spec))
    return None if text is None else _pins_in(text)


def pins(spec: Spec, progress: Progress = silent) -> list[str]:
    if spec.lock and spec.lock.exists() and not is_current(spec):
        raise CouldNotRun(
            f"{spec.lock} was made from other requirements than {spec.label} has now. "
            "Run `shardcase env lock` on it."
        )
    if (known := known_pins(spec)) is not None:
        return known
    progress(f"Resolving {spec.label}, which has no lock")
    text = _resolve(spec, nearest_pins(spec), progress)
    write_atomically(_resolved_on_use(spec), text)
    return _pins_in(text)


def write_lock(spec: Spec, *, upgrade: bool = False, progress: Progress = silent) -> bool:
    """Lock a spec, keeping its base's pins, or its own, where they fit. True if it changed."""
    assert spec.lock is not None
    preferred = _nearest_pins(spec.base) or ([] if upgrade else _nearest_pins(spec))
    if spec.base and not upgrade:
        inherited = {name_of(pin) for pin in preferred}
        preferred += [pin for pin in _nearest_pins(spec) if name_of(pin) not in inherited]
    text = _resolve(spec, preferred, progress)
    if text == _read(spec.lock):
        return False
    write_atomically(spec.lock, text)
    return True


def _resolve(spec: Spec, preferred: list[str], progress: Progress) -> str:
    # `===` passes over this machine's own `+cpu` build, so that the CUDA build's dependencies are
    # pinned as well. The lock is only a constraint: what a build does not need is left out.
    forced = [re.sub(r"^torch==([\d.]+)$", r"torch===\1", line) for line in spec.forced]
    try:
        lines = _compile(spec, forced, preferred, progress)
    except CouldNotRun as error:
        if "torch===" not in str(error):
            raise
        forced = list(spec.forced)
        lines = _compile(spec, forced, preferred, progress)
    versions = {name_of(line): version for line in lines if (version := exact_version(line))}
    if caps := quirks.broken_caps(versions):
        with contextlib.suppress(Unsatisfiable):  # what was asked for outranks what we know
            lines = _compile(spec, forced, preferred, progress, caps)
    lines = [re.sub(r"^(torch==[\d.]+)\+[\w.]+", r"\1", line) for line in lines]
    return "".join(f"{line}\n" for line in [_HEADER.format(spec.inputs), *lines])


def _compile(
    spec: Spec,
    forced: list[str],
    preferred: list[str],
    progress: Progress,
    caps: Sequence[str] = (),
) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="shardcase-") as scratch:
        folder = Path(scratch)
        output = folder / "lock.txt"
        write_lines(output, preferred)
        arguments = [
            *("pip", "compile", *input_arguments(spec, folder, forced), "-o", str(output)),
            *("--universal", "--python-version", spec.python, "--no-header", "--no-annotate"),
            *("--constraint", write_lines(folder / "caps.txt", caps)),
            *_dated(spec, progress),
        ]
        run_uv(arguments, cwd=folder, task=f"resolve {spec.label}", progress=progress)
        return _pins_in(output.read_text(encoding="utf-8"))


def _dated(spec: Spec, progress: Progress) -> list[str]:
    """The arguments for `as_of`. What is named exactly is exempt, and so is what torch needs."""
    if not spec.as_of:
        return []
    torch = tuple(line for line in spec.forced if name_of(line) == "torch")
    named = (*spec.requirements, *spec.forced, *spec.preferred)
    exempt = {name_of(line) for line in named if is_exact(line)}
    exempt.update(map(name_of, pins(Spec("torch", spec.python, torch), progress) if torch else ()))
    return [
        f"--exclude-newer={spec.as_of}",
        *(f"--exclude-newer-package={name}=false" for name in sorted({*exempt, "setuptools"})),
    ]
