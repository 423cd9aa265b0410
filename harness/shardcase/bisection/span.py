"""The releases between two ends."""

from collections.abc import Sequence

from packaging.version import InvalidVersion, Version

from shardcase.environments.releases import Release
from shardcase.errors import BadInput


def ends(between: tuple[str, str]) -> tuple[Version, Version]:
    try:
        old, new = map(Version, between)
    except InvalidVersion as error:
        raise BadInput(f"--between: {error}.") from None
    if old == new:
        raise BadInput(f"--between: both ends are {old}. Name two releases.")
    if old > new:
        raise BadInput(f"--between: {old} is newer than {new}. Put the older first: {new} {old}")
    return old, new


def span(
    package: str, known: Sequence[Release], old: Version, new: Version, *, everything: bool
) -> tuple[list[str], list[str]]:
    """The releases to search, and those that are left out. An end is never left out."""
    versions = [release.version for release in known]
    for end in (old, new):
        if end not in versions:
            near = [v for v in versions if v < end][-2:] + [v for v in versions if v > end][:2]
            raise BadInput(
                f"--between: the index has no {package} {end}. "
                f"The nearest are {', '.join(map(str, near))}."
            )
    searched: list[str] = []
    left_out: list[str] = []
    for release in known:
        if old <= release.version <= new:
            unusual = release.yanked or release.version.is_prerelease
            wanted = everything or not unusual or release.version in (old, new)
            (searched if wanted else left_out).append(str(release.version))
    return searched, left_out
