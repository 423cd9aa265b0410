"""What a scenario's ranks imported of torch and the standard library, kept from run to run.

An optimizer's first step imports `torch._dynamo`, which takes longer than most scenarios. Without
this list each rank of the first launch imports it, and then the server does for the later ones.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from shardcase._support.files import write_atomically
from shardcase.environments import store
from shardcase.environments.interpreter import Interpreter
from shardcase.launch.session import Session


@contextlib.contextmanager
def remembered(session: Session, interpreter: Interpreter, scenario: Path) -> Iterator[None]:
    """The server first imports what this scenario needed before. What else it needs is added."""
    folder = store.extensions_of(interpreter.path) / interpreter.fingerprint / "imports"
    file, names = folder / f"{scenario.parent.name}.txt", []
    with contextlib.suppress(OSError):  # the list only saves time
        names = file.read_text(encoding="utf-8", errors="replace").split()
    session.learn(names)
    known = len(session.learned)
    yield
    if new := list(session.learned)[known:]:
        with contextlib.suppress(OSError):
            write_atomically(file, "\n".join([*names, *new]))
