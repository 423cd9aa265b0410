"""An import found a file or folder that only has a package's name."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence
from shardcase.diagnosis.signs import Sign, claims

ORDER = 105

_RENAME = (
    "See what `python -c 'import {name}; print({name})'` finds, from the same folder. Rename a "
    "file or folder of that name, or reinstall the package."
)
_SIGNS = (
    Sign(
        r"partially initialized module '(?P<name>\w+)'",
        "{name} was imported again while it was loading, most often because a script has its name.",
        f"{_RENAME} If it is the real package, the traceback shows a circular import.",
    ),
    Sign(
        r"'(?P<name>\w[\w.]*)' is not a package",
        "{name} was found as a single file, where a package was expected.",
        f"{_RENAME} An older release on the path does that too.",
    ),
    Sign(
        r"cannot import name '\w+' from '(?P<name>\w+)' \(unknown location\)",
        "{name} was found as a folder without code, such as a checkout's root.",
        _RENAME,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
