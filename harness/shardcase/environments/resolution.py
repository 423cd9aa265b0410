"""Choosing a version of every package: as asked, and otherwise as near as can be to known pins."""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from shardcase.environments import quirks
from shardcase.environments.installer import (
    Progress,
    Unsatisfiable,
    input_arguments,
    run_uv,
    write_lines,
)
from shardcase.environments.spec import Spec, exact_version, name_of
from shardcase.errors import CouldNotRun

METHOD = 1
"""Raise this when the same inputs would resolve otherwise, so that no cached answer is used."""


def pins_in(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"]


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
        caps = quirks.broken_caps(_versions(pins))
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
