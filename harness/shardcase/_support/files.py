"""Files: reading text, and writing so that a reader or a crash sees all of it or none."""

import hashlib
import json
import os
import uuid
from pathlib import Path

from shardcase.errors import BadInput

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def encoding_of(start: bytes) -> str:
    import chardet

    found = chardet.detect(start, include_encodings=_UNICODE, no_match_encoding="utf-8")
    return found["encoding"] or "utf-8"


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        return raw.decode(encoding_of(raw))
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None


def write_atomically(path: Path, data: str | bytes) -> None:
    """It replaces what is there. In a user's folder, first free the name through `ownership`."""
    if isinstance(data, str):
        data = data.encode(errors="backslashreplace")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def digest(*parts: object) -> str:
    """A short name for JSON values, such as the key of a cached file."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
