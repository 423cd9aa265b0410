"""TOML: reading a file as any editor saves it, and writing the tables of a case."""

import codecs
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcase.errors import BadInput

if sys.version_info >= (3, 11):
    from tomllib import TOMLDecodeError, loads
else:
    from tomli import TOMLDecodeError, loads

__all__ = ["TOMLDecodeError", "inline", "loads", "read_toml", "table"]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return loads(raw.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    except TOMLDecodeError as error:
        raise BadInput(f"{path}: is not valid TOML: {error}.") from None


def table(header: str, keys: Mapping[str, object]) -> str:
    """Without the keys that are empty or false, which every table takes as its defaults."""
    lines = [header, *(f"{key} = {inline(value)}" for key, value in keys.items() if value)]
    return "\n".join(lines).lstrip() + "\n"


def inline(value: object) -> str:
    """Inline tables and literal strings keep a case short, and its patterns readable."""
    if isinstance(value, Mapping):
        pairs = (
            f"{key if re.fullmatch('[A-Za-z0-9_-]+', key) else inline(key)} = {inline(item)}"
            for key, item in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
