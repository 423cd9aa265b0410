"""The limits on what is read, and typed access to values that anyone may have written."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from shardcase.errors import BadInput

MAX_BYTES = 32 * 2**20
MAX_OPERATIONS = 2_000_000
MAX_DEPTH = 64
MAX_RANKS = 65_536
_PARSED_BYTES = 2**20

T = TypeVar("T")


class Damaged(Exception):
    """A file cannot be read. That is a problem of the checkpoint, not bad input."""


def past_limit(path: Path, limit: str) -> BadInput:
    return BadInput(f"{path}: its metadata is past the limit of {limit}, so it is not read.")


def too_large(path: Path) -> BadInput:
    return past_limit(path, f"{MAX_BYTES // 2**20} MiB")


def too_deep(path: Path) -> BadInput:
    return past_limit(path, f"{MAX_DEPTH} levels of nesting")


def head(path: Path, size: int) -> bytes:
    """The start of a file that is expected to hold weights or settings."""
    # Opening a pipe would wait for ever.
    try:
        if not path.is_file():
            if path.exists():
                raise Damaged("is not a regular file")
            if path.is_symlink():
                raise Damaged("is a broken link")
            raise Damaged("is missing")
        with path.open("rb") as file:
            start = file.read(size)
    except OSError as error:
        raise Damaged(f"cannot be read ({error.strerror})") from None
    if not start:
        raise Damaged("is empty")
    if start.startswith(b"version https://git-lfs"):
        raise Damaged("is a Git LFS pointer, not the file itself (run: git lfs pull)")
    if start.startswith(bytes(64)):
        raise Damaged("starts with zeros: its space was reserved, but never written")
    return start


def tail(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read()


def require_size(path: Path, needed: int) -> None:
    size = path.stat().st_size
    if size < needed:
        raise Damaged(f"is truncated ({size:,} bytes, not {needed:,})")
    if size > needed:
        raise Damaged(f"is longer than its metadata says ({size:,} bytes, not {needed:,})")


def parse_json(raw: bytes, path: Path) -> dict[str, Any]:
    """A JSON object, within the limits on size and depth."""
    if len(raw) > MAX_BYTES:
        raise too_large(path)
    if sum(map(raw.count, b"[{,")) > MAX_OPERATIONS:
        raise past_limit(path, f"{MAX_OPERATIONS:,} values")
    try:
        document = json.loads(raw)
    except RecursionError:
        raise too_deep(path) from None
    except json.JSONDecodeError as error:
        raise Damaged(f"holds malformed JSON (line {error.lineno}: {error.msg})") from None
    except ValueError:
        raise Damaged("holds malformed JSON") from None
    if not isinstance(document, dict):
        raise Damaged("holds JSON that is not an object")
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        values = (value for node in level for value in table(node).values() or sequence(node))
        level = [value for value in values if isinstance(value, dict | list)]
    if level:
        raise too_deep(path)
    return document


def read_settings(path: Path, problems: list[str]) -> dict[str, Any]:
    """An optional JSON file: empty if it is absent, and also a problem if it is damaged."""
    if not path.exists() and not path.is_symlink():
        return {}
    return attempt(read_json, path, problems) or {}


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(head(path, MAX_BYTES + 1), path)


def check_json(path: Path) -> None:
    """For a file whose content is not needed. A large one is judged by how it ends."""
    start = head(path, _PARSED_BYTES)
    if len(start) < _PARSED_BYTES:
        parse_json(start, path)
        return
    # In an indented file, only the last brace starts a line.
    end = b"\n}" if b"\n" in start[:8] else b"}"
    if not tail(path, 16).rstrip().endswith(end):
        raise Damaged("is truncated")


def attempt(read: Callable[[Path], T], path: Path, problems: list[str], name: str = "") -> T | None:
    """What `read` gives, or None and a problem that names the file."""
    try:
        return read(path)
    except Damaged as damage:
        problems.append(f"{name or path.name} {damage}.")
        return None


def matching(pattern: re.Pattern[str], folder: Path) -> list[re.Match[str]]:
    """A match for each name in a folder that fits, in order."""
    return [match for name in sorted(os.listdir(folder)) if (match := pattern.fullmatch(name))]


def table(value: object) -> dict[Any, Any]:
    """The value if it is a dict, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    """The items of a list or a tuple. Anything else has none."""
    return list(value) if isinstance(value, list | tuple) else []


def count(value: object, most: int = 2**63) -> int | None:
    """The value if it is a whole number from 0 to `most`."""
    return value if type(value) is int and 0 <= value <= most else None


def degree(value: object) -> int | None:
    """The value if it can be a number of ranks."""
    return count(value, MAX_RANKS) or None


def label(value: object) -> str | None:
    """The start of the value, if it is text."""
    return value[:80] if isinstance(value, str) and value else None
