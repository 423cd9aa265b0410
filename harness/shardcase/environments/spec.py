"""What an environment must contain, and how ranks start in it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shardcase._support.files import digest
from shardcase.environments import pythons
from shardcase.launch.options import Device

PYTHON = "3.11"
# No local version label: an index or find-links folder that offers a CPU build gets to supply it.
TORCH = "torch==2.13.0"
LAST_PYTHON = "3.14"
"""The latest that this torch is built for."""


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def exact_version(requirement: str) -> str | None:
    clauses = Requirement(requirement).specifier
    exact = (c.version for c in clauses if c.operator in ("==", "===") and "*" not in c.version)
    return next(exact, None)


def is_exact(requirement: str) -> bool:
    return exact_version(requirement) is not None


def local_path(requirement: str) -> Path | None:
    """The file or folder of a `name @ file://...` requirement."""
    url = urlsplit(Requirement(requirement).url or "")
    return Path(unquote(url.path)) if url.scheme == "file" else None


def merged(*layers: Iterable[str]) -> tuple[str, ...]:
    """Requirements in a fixed order; a layer replaces earlier ones' of the same name."""
    by_name: dict[str, set[str]] = {}
    for layer in layers:
        added: dict[str, set[str]] = {}
        for requirement in layer:
            added.setdefault(name_of(requirement), set()).add(str(Requirement(requirement)))
        by_name |= added
    return tuple(line for name in sorted(by_name) for line in sorted(by_name[name]))


@dataclass(frozen=True)
class Spec:
    label: str
    """What to call it in messages."""
    python: str = PYTHON
    """The oldest that it takes, from which on its lock holds."""
    requirements: tuple[str, ...] = (TORCH,)
    overrides: tuple[str, ...] = ()
    lock: Path | None = None
    """Where its lock is kept. Without that file, it is resolved on first use."""
    base: "Spec | None" = None
    """The environment whose pins this one stays close to."""
    preload: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    cpu_variables: Mapping[str, str] = field(default_factory=dict)
    preferred: tuple[str, ...] = ()
    """Pins that are kept unless another package needs them moved."""
    local: Mapping[str, str] = field(default_factory=dict)
    """The packages that come from this machine, each with a digest of what its install reads."""
    as_of: str | None = None
    """The moment after which releases are ignored, in RFC 3339."""
    day: str | None = None
    """The day on which its resolution holds, for a spec that is meant to follow the index."""
    python_range: str | None = None
    """Such as ">=3.12". Without one, it takes `python` alone."""

    @property
    def pythons(self) -> tuple[str, ...]:
        """Every version that it takes, the best first: the default shares its torch with most."""
        allowed = pythons.allowed(self.python_range or self.python)
        return tuple(sorted(allowed, key=lambda version: version != PYTHON))

    @property
    def forced(self) -> tuple[str, ...]:
        """The overrides, torch included: old libraries cap it far below the pin."""
        return merged((r for r in self.requirements if name_of(r) == "torch"), self.overrides)

    @property
    def inputs(self) -> str:
        """A digest of everything that a lock is resolved from."""
        rare = [self.preferred, sorted(self.local.items()), self.as_of]
        parts = [*(rare if any(rare) else ()), *filter(None, [self.day])]
        return digest(self.python, self.requirements, self.forced, *parts)

    @property
    def libraries_preloaded(self) -> list[str]:
        return [module for module in self.preload if not module.startswith("torch.")]

    @property
    def identity(self) -> str:
        """Equal for specs that can share one server, which imports more of torch at any time."""
        text = self.lock.read_bytes() if self.lock and self.lock.is_file() else b""
        locked = re.sub(rb" It has \d+ pins\.", b"", text).hex()  # an older lock does not say
        variables = [sorted(self.variables_on(device).items()) for device in ("cpu", "cuda")]
        pins = locked or (self.base and self.base.identity)
        return digest(self.inputs, pins, self.libraries_preloaded, variables, self.python_range)

    def can_serve(self, other: "Spec") -> bool:
        """Whether this one's server becomes the other's by importing more.

        It then holds no module that the other's own would not, so no verdict depends on the order.
        """
        if self.requirements != other.requirements:  # which is quicker to see
            return False
        is_alike = replace(other, preload=self.preload).identity == self.identity
        return is_alike and set(self.libraries_preloaded) <= set(other.preload)

    def variables_on(self, device: Device) -> dict[str, str]:
        return {**self.variables, **(self.cpu_variables if device == "cpu" else {})}

    def changed(self, label: str, requirements: Iterable[str]) -> "Spec":
        """This environment with some requirements added or replaced, and no lock of its own."""
        new = merged(requirements)
        overridden = {name_of(override) for override in self.overrides}
        return replace(
            self,
            label=label,
            requirements=merged(self.requirements, new),
            overrides=merged(self.overrides, (r for r in new if name_of(r) in overridden)),
            lock=None,
            base=self,
        )
