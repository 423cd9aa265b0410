import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from shardcase import paths
from shardcase.cli import _shared as shared
from shardcase.environments import locks, store
from shardcase.environments.spec import Spec
from shardcase.errors import CouldNotRun, Exit
from shardcase.results.terminal import table

command = typer.Typer(help="Build, list, lock and prune environments.", no_args_is_help=True)


def _specs(ids: list[str] | None, folders: list[Path] | None) -> tuple[list[Spec], bool]:
    cases, broken = shared.chosen_cases(ids, folders)
    return [spec for case in cases for spec in case.environments.values()], broken


def _for_each(specs: list[Spec], broken: bool, as_json: bool, act: Callable[[Spec], str]) -> None:
    """One environment that fails does not stop the others."""
    rows = []
    for spec in specs:
        try:
            rows.append({"name": spec.label, "state": act(spec), "error": None})
        except CouldNotRun as error:
            rows.append({"name": spec.label, "state": "failed", "error": str(error)})
            _say(f"error: {error}")
        if not as_json:
            print(f"{spec.label}: {rows[-1]['state']}")
    if as_json:
        shared.print_json({"environments": rows})
    failed = any(row["error"] for row in rows)
    raise typer.Exit(Exit.BAD_INPUT if broken else Exit.COULD_NOT_RUN if failed else 0)


def _say(message: str) -> None:
    print(message, file=sys.stderr)


@command.command()
def build(
    ids: shared.CaseIds = None, folders: shared.CaseDirs = None, as_json: shared.JsonFlag = False
) -> None:
    """Build environments now, so that later runs need no network."""

    def act(spec: Spec) -> str:
        store.ensure(spec, _say)
        return "built"

    _for_each(*_specs(ids, folders), as_json, act)


@command.command()
def lock(
    ids: shared.CaseIds = None,
    folders: shared.CaseDirs = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Move whatever case.toml does not pin to its newest.")
    ] = False,
    as_json: shared.JsonFlag = False,
) -> None:
    """Write each environment's lock into its case's folder."""

    def act(spec: Spec) -> str:
        return "locked" if locks.write_lock(spec, upgrade=upgrade) else "unchanged"

    _for_each(*_specs(ids, folders), as_json, act)


@command.command("list")
def list_(
    ids: shared.CaseIds = None, folders: shared.CaseDirs = None, as_json: shared.JsonFlag = False
) -> None:
    """List environments, and whether each is built."""
    specs, broken = _specs(ids, folders)
    rows = []
    for spec in specs:
        folder = store.folder_of(spec)
        stale = spec.lock and spec.lock.exists() and not locks.is_current(spec)
        state = "stale lock" if stale else "built" if store.is_built(folder) else "not built"
        python = str(folder / "bin" / "python") if folder and state == "built" else None
        rows.append({"name": spec.label, "state": state, "python": python})
    if as_json:
        shared.print_json({"environments": rows})
    else:
        listing = table("environment", "state", "interpreter")
        for row in rows:
            listing.add_row(*row.values())
        shared.console().print(listing)
    raise typer.Exit(Exit.BAD_INPUT if broken else 0)


@command.command()
def prune(
    folders: shared.CaseDirs = None,
    everything: Annotated[bool, typer.Option("--all", help="Those of current cases too.")] = False,
    as_json: shared.JsonFlag = False,
) -> None:
    """Remove built environments that no case uses. One that is in use is left alone."""
    needed = [] if everything else [store.folder_of(spec) for spec in _specs(None, folders)[0]]
    removed = store.prune([folder for folder in needed if folder])
    if as_json:
        shared.print_json({"removed": [folder.name for folder in removed]})
    else:
        print(f"Removed {len(removed)}, kept {len(store.present())} in {paths.cache()}.")
        print("Their files are hard links into uv's cache; `uv cache clean` frees that space.")
