"""Making a text fit for a public report: no secret in it, and no folder of this machine."""

import re
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from shardcase._support import paths
from shardcase._support.masking import masked_document


def redacted(text: str) -> str:
    """The text with secrets masked, and with this machine's folders replaced by their roles."""
    return str(public(text))


def public(document: Any) -> Any:
    """A JSON value with every string in it redacted."""
    pattern, names = _folders(paths.cache(), Path.home())
    return masked_document(document, lambda text: pattern.sub(lambda m: names[m[0]], text))


@cache
def _folders(cache_folder: Path, home: Path) -> tuple[re.Pattern[str], dict[str, str]]:
    roles = [
        (Path(tempfile.gettempdir()), "<tmp>"),
        (Path(sys.prefix), "<python>"),
        (home, "~"),
        (paths.data("cases").parent, "<shardcase>"),
        (cache_folder, "<cache>"),
    ]
    names = {
        str(spelling): role
        for folder, role in roles
        for spelling in (folder, folder.resolve())
        if spelling != spelling.parent
    }
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(rf"(?<![\w.-])(?:{longest_first})(?![\w-]|\.\w)"), names
