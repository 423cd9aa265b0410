"""A standalone script, put together from a template, its settings and a framework's functions.

A framework keeps the code that runs on ranks beside its rules. That code imports all that it uses
inside its own body, so the controller never imports a library, and the source can be copied out.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pprint import pformat
from typing import Any

from shardcase.preflight.files import Table

Function = Callable[..., Any]


@dataclass(frozen=True)
class Question:
    """How a framework puts a launch to the installed libraries, at its real size."""

    functions: Sequence[Function]
    """The first is called with an `Asking`, and the others are those that it calls."""
    settings: Table
    libraries: Sequence[str]
    """Those whose every `Refusal` it would meet."""


def requirements_block(requirements: Sequence[str]) -> str:
    return f"# /// script\n# dependencies = {json.dumps(list(requirements))}\n# ///\n"


def assembled(template: Path, settings: Table, functions: Sequence[Function], call: str) -> str:
    """The template's code, then the functions, and `call` as the script's main program."""
    shown = pformat(settings, width=100, sort_dicts=False)
    parts = [
        template.read_text("utf-8"),
        *map(inspect.getsource, dict.fromkeys(functions)),
        f"inf, nan = float('inf'), float('nan')\nSETTINGS = {shown}\n",
        f'if __name__ == "__main__":\n    {call}\n',
    ]
    return "\n\n".join(parts)
