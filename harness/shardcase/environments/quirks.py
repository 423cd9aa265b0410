"""What particular releases need and do not declare. Only this file of the harness names any."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from shardcase.environments.spec import TORCH, name_of


@dataclass(frozen=True)
class Quirk:
    releases: str
    hidden_from_builds: tuple[str, ...] = ()
    """Variables that make setup.py import torch, which an isolated build does not have."""
    builds_with: tuple[str, ...] = ()
    """What setup.py imports whatever the variables."""
    requires: tuple[str, ...] = ()
    caps: tuple[str, ...] = ()
    """Limits on other packages, if the environment has them, that neither side declares."""
    extras: tuple[str, ...] = ()
    """Optional packages whose oldest usable release is stated only in the extra of their name."""
    cpu_variables: Mapping[str, str] = field(default_factory=dict)
    hint: str | None = None
    """What to tell someone whose script failed on it, if the environment has `hint_with`."""
    hint_with: str = "torch"


QUIRKS = (
    Quirk(
        "deepspeed",
        hidden_from_builds=("DS_ACCELERATOR", "DS_BUILD_OPS"),
        cpu_variables={"DS_ACCELERATOR": "cpu"},
    ),
    Quirk("deepspeed<0.4.1", builds_with=(TORCH,)),
    Quirk(
        "deepspeed<0.14.4",
        requires=("numpy<2",),
        hint="DeepSpeed before 0.14.4 imports names that newer torch has dropped. If the import "
        "is what failed, name a torch of its time with --with.",
        hint_with="torch>=2.4",
    ),
    Quirk("colossalai", hidden_from_builds=("BUILD_EXT", "CUDA_EXT")),
    Quirk("transformers>=4.21", extras=("accelerate",)),
    Quirk("numpy<2", caps=("pyarrow<26",)),
)

HIDDEN_FROM_BUILDS = frozenset(name for quirk in QUIRKS for name in quirk.hidden_from_builds)
CAPS = [(quirk.releases, quirk.caps) for quirk in QUIRKS if quirk.caps]


def _holds(requirement: str, versions: Mapping[str, str]) -> bool:
    wanted = Requirement(requirement)
    version = versions.get(name_of(requirement))
    return version is not None and wanted.specifier.contains(version, prereleases=True)


def of(versions: Mapping[str, str]) -> list[Quirk]:
    """The quirks of these releases, given by canonical name."""
    return [quirk for quirk in QUIRKS if _holds(quirk.releases, versions)]


def broken_caps(versions: Mapping[str, str]) -> list[str]:
    caps = (cap for quirk in of(versions) for cap in quirk.caps)
    return [cap for cap in caps if name_of(cap) in versions and not _holds(cap, versions)]


def hints(versions: Mapping[str, str]) -> list[str]:
    return [q.hint for q in of(versions) if q.hint and _holds(q.hint_with, versions)]
