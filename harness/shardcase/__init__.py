"""Reproduce large-model infrastructure failures: real libraries, tiny models, real ranks.

Every command has one flow: subject -> environment -> ranks -> outcome -> verdict -> results ->
report. Each layer imports only from those below it.

    pytest_plugin.py, cli/        options in, one call, output out
    preflight/                    a planned launch, checked from its files; a file per framework
    verify/                       a script against its own reference: checks, and their judge
    explore/, triage/             properties; `try`, `bisect`, `new` and `export`
    diagnosis/                    `diagnose` and `inspect`, which start no rank
    ranks.py, strategies.py       for a user's own tests
    running/                      one runner and one scheduler, the judge of a launch; `check`
    reporting/                    all rendering: terminal text, JUnit, reports, generated docs
    results/                      the stored formats as data, and one way to save them
    corpus/                       cases and properties as data; cases/ keeps an older import path
    environments/                 locks, `--with`, building with uv, and probing
    launch/                       the controller's side of a launch: placement, supervision, blame
    emulation/                    the emulated GPU
    worker/                       the server and the ranks, and a script's private view of the files
    tracing/                      records a script from inside its ranks; a file per compared thing
    models/                       what the keys of a config.json mean
    _support/, errors.py          files, what we may remove, masking of secrets; exit codes

emulation/, worker/ and tracing/ run in the user's environment, so they import only the standard
library and torch.

Only the names in `__all__` are public. They load on first use, because the worker imports this
package in environments that have none of the controller's dependencies.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardcase.ranks import RankFailure, RankHang, Ranks
    from shardcase_fixtures.reference import assert_matches

__all__ = ["RankFailure", "RankHang", "Ranks", "assert_matches"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "shardcase_fixtures.reference" if name == "assert_matches" else "shardcase.ranks"
    return getattr(import_module(home), name)
