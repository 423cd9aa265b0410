"""Reproduce large-model infrastructure failures: real libraries, tiny models, real ranks.

Data flows one way: case -> environment -> ranks -> outcome -> verdict -> results -> report.

    cases/          the case.toml format, and finding case folders
    environments/   locks, `--with`, building with uv, and asking an interpreter what it has
    launch/         the controller's side of a launch: placement, supervision, blame
    worker/         what runs inside an environment; standard library and torch only
    stage.py        an environment with its device and server, ready to play scenarios
    verdicts.py     an outcome judged against a signature
    runner.py       one variant from environment to result, for the CLI and for pytest
    schedule.py     many variants, side by side; cluster/ does the same through Slurm
    results/        the results format, run folders, JUnit, the terminal
    reporting/      `compare` and `report`, from saved run folders

Built on that:

    ranks.py, strategies.py                     for a user's own tests
    explore/, checking/                         `explore` and `check`
    scripts/, bisection/, drafting/, exporting/ `try`, `bisect`, `new` and `export`
    diagnosis/, checkpoints/                    `diagnose` and `inspect`, which start no rank
    cli/                                        one module for each command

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
