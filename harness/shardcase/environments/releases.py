"""A package's releases. uv cannot list them, so pip is asked."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from shardcase.errors import BadInput, CouldNotRun
from shardcase.redaction import without_credentials
from shardcase.worker.text import clipped

_PIP_VARIABLES = {
    "UV_INDEX_URL": "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
}
_LISTED = re.compile(r"^Available versions: (.*)", re.MULTILINE)
_YANKED = re.compile(r"Skipping link: yanked for reason: .*?/([^/\s#?]+\.(?:whl|tar\.gz|zip))")
# An index that lacks the package answers 404, and a folder that lacks it has no such file.
_UNREAD = re.compile(r"Could not fetch URL (?!\S+ (?:404|410) |file:).*")


@dataclass(frozen=True, order=True)
class Release:
    version: Version
    yanked: bool = False


def releases(package: str, python: str) -> list[Release]:
    """Oldest first: all that have an sdist, or a wheel for this platform and that Python."""
    output = _ask_pip(package, python)
    # A partial list would make two releases look adjacent that are not.
    if unread := _UNREAD.search(output):
        raise CouldNotRun(
            f"Could not list the releases of {package}: the package index cannot be reached. "
            f"Check the network and pip's index settings.\n{clipped(unread[0], 600)}"
        )
    listed = _LISTED.search(output)
    if not listed and "No matching distribution" not in output:
        raise CouldNotRun(f"Could not list the releases of {package}:\n{output[-1500:]}")
    current = {_public(text) for text in listed[1].split(", ")} if listed else set()
    yanked = {_of_file(package, unquote(file)) for file in _YANKED.findall(output)}
    found = [Release(version, version not in current) for version in current | yanked if version]
    if not found:
        raise BadInput(f"--package: the index has no package {package!r}.")
    return sorted(found)


def _ask_pip(package: str, python: str) -> str:
    # As in an install, uv's own settings win.
    named = {pip: os.environ[uv] for uv, pip in _PIP_VARIABLES.items() if os.environ.get(uv)}
    done = subprocess.run(
        [
            *(sys.executable, "-m", "pip", "index", "versions"),
            *("-vv", "--pre", "--no-input", "--no-color"),
            *("--ignore-requires-python", f"--python-version={python}", "--", package),
        ],
        env={**os.environ, **named, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_QUIET": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return without_credentials(done.stdout)


def _public(text: str) -> Version | None:
    """Builds of one release, such as `+cpu`, are that release."""
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        return None


def _of_file(package: str, file: str) -> Version | None:
    try:
        parse = parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename
        name, version = parse(file)[:2]
    except ValueError:
        return None
    return _public(str(version)) if name == canonicalize_name(package) else None
