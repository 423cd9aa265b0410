"""`env` and `doctor`."""

import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from shardcase._support import paths
from shardcase.cli import _shared as shared
from shardcase.cli._help import Command, Group
from shardcase.corpus.catalogue import built_in_properties, load_catalogue, select_properties
from shardcase.environments import downloads, locks, store
from shardcase.environments import pack as packs
from shardcase.environments.spec import Spec
from shardcase.errors import BadInput, CouldNotRun, Exit, UnmetNeed
from shardcase.reporting.terminal import table
from shardcase.running.health import Finding, examine
from shardcase.running.runner import Settings

env = typer.Typer(
    cls=Group, help="Build, list, lock, pack and prune environments.", no_args_is_help=True
)

Ids = Annotated[shared.Strings, shared.argument("[ID]...", "Cases or properties. Default: all.")]


def _specs(ids: list[str] | None, folders: list[Path] | None) -> tuple[list[Spec], bool]:
    properties = built_in_properties()
    chosen = [each for each in select_properties(None) if not ids or each.id in ids]
    specs = [spec for each in chosen for spec in each.environments.values()]
    others = [name for name in ids or () if name not in properties]
    if ids and not others:
        return specs, False
    cases, broken = shared.chosen_cases(others, folders)
    return [spec for case in cases for spec in case.environments.values()] + specs, bool(broken)


def _for_each(
    specs: list[Spec], broken: bool, as_json: bool, act: Callable[[Spec], str], *, named: bool
) -> None:
    """One environment that fails does not stop the others."""
    rows = []
    for spec in specs:
        try:
            rows.append({"name": spec.label, "state": act(spec), "error": None})
        except UnmetNeed as need:
            rows.append({"name": spec.label, "state": "skipped", "error": str(need)})
            shared.say(f"{spec.label} is skipped: {need}")
        except CouldNotRun as error:
            rows.append({"name": spec.label, "state": "failed", "error": str(error)})
            shared.say(f"error: {error}")
        if not as_json:
            print(f"{spec.label}: {rows[-1]['state']}")
    if as_json:
        shared.print_json({"environments": rows})
    failed = any(row["error"] and (named or row["state"] != "skipped") for row in rows)
    _exit_if_broken(broken)
    if failed:
        raise typer.Exit(Exit.COULD_NOT_RUN)


def _exit_if_broken(broken: bool) -> None:
    """A case that cannot be read does not stop the others, but it decides the exit code."""
    if broken:
        raise typer.Exit(Exit.BAD_INPUT)


@env.command(cls=Command)
def build(
    ids: Ids = None,
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
    download: shared.Download = False,
) -> None:
    """Build environments now, so that later runs need no network."""

    def act(spec: Spec) -> str:
        if not (download or ids):
            downloads.require_no_other_torch(spec)
        store.ensure(spec, shared.say)
        return "built"

    _for_each(*_specs(ids, folders), as_json, act, named=bool(ids))


@env.command(cls=Command)
def lock(
    ids: Ids = None,
    folders: shared.CaseDirs = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Move whatever is not pinned to its newest.")
    ] = False,
    as_json: shared.JsonFlag = False,
) -> None:
    """Write each environment's lock into the folder of its case or property."""

    def act(spec: Spec) -> str:
        return "locked" if locks.write_lock(spec, upgrade=upgrade) else "unchanged"

    _for_each(*_specs(ids, folders), as_json, act, named=bool(ids))


@env.command("list", cls=Command)
def list_(
    ids: Ids = None, folders: shared.CaseDirs = None, as_json: shared.JsonFlag = False
) -> None:
    """List environments, and whether each is built."""
    specs, broken = _specs(ids, folders)
    rows = []
    for spec in specs:
        folder = store.folder_of(spec)
        state, python = "not built", None
        if locks.is_stale(spec):
            state = "stale lock"
        elif folder and store.is_built(folder):
            state, python = "built", str(folder / "bin" / "python")
            if store.has_host_torch(Path(python)):
                state = "on the host's torch"
        rows.append({"name": spec.label, "state": state, "python": python})
    if as_json:
        shared.print_json({"environments": rows})
    else:
        listing = table("environment", "state", "interpreter")
        for row in rows:
            listing.add_row(*row.values())
        shared.console().print(listing)
    _exit_if_broken(broken)


@env.command(cls=Command)
def pack(
    ids: Ids = None,
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("shardcase-pack.zip"),
    torch: Annotated[
        bool, typer.Option("--torch/--no-torch", help="Without it, the host's own is used.")
    ] = True,
    python_version: Annotated[
        str | None, typer.Option(metavar="3.N", help="The host's. Default: each case's own.")
    ] = None,
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Write environments, and shardcase itself, as one archive for a host with no network."""
    if python_version and not re.fullmatch(r"3\.[1-9]\d", python_version):
        raise BadInput(f"--python-version: {python_version!r} is not 3.10 or newer, such as 3.12.")
    specs, broken = _specs(ids, folders)
    manifest = packs.write_pack(out, specs, python=python_version, torch=torch, progress=shared.say)
    wheels = {wheel for packed in manifest.environments for wheel in packed.wheels}
    builds = sorted(wheel.split("-")[1] for wheel in wheels if wheel.startswith("torch-"))
    carried = f"with torch {', '.join(builds)}" if builds else "without torch"
    text = f"Wrote {out}: {len(specs)} environments {carried}, {out.stat().st_size >> 20} MiB."
    labels = [spec.label for spec in specs]
    shared.answer(as_json, {"file": str(out), "environments": labels, "torch": builds}, text)
    _exit_if_broken(broken)


@env.command(cls=Command)
def unpack(
    file: Path,
    torch_from: Annotated[
        str | None, typer.Option(metavar="PYTHON", help="Use this interpreter's torch.")
    ] = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Build a pack's environments with no network. Every command then uses them."""
    manifest = packs.unpack(file, Settings.checked(python=torch_from).interpreter, shared.say)
    labels = [packed.label for packed in manifest.environments]
    shared.answer(as_json, {"environments": labels}, f"Unpacked {', '.join(labels)}.")


@env.command(cls=Command)
def prune(
    folders: shared.CaseDirs = None,
    everything: Annotated[bool, typer.Option("--all", help="Those still needed too.")] = False,
    as_json: shared.JsonFlag = False,
) -> None:
    """Remove built environments that no case or property needs. One in use is left alone."""
    needed = [] if everything else [store.folder_of(spec) for spec in _specs(None, folders)[0]]
    removed = store.prune([folder for folder in needed if folder])
    if as_json:
        shared.print_json({"removed": [folder.name for folder in removed]})
    else:
        print(f"Removed {len(removed)}, kept {len(store.present())} in {paths.cache()}.")
        print("Their files are hard links into uv's cache; `uv cache clean` frees that space.")


_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def doctor(
    python: shared.Python = None,
    folders: shared.CaseDirs = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Say whether this machine can build and run cases, and what is missing."""
    catalogue = load_catalogue(folders)
    findings = [
        *examine(catalogue.select(), Settings.checked(python=python).interpreter),
        *(Finding("case", "problem", str(problem)) for problem in catalogue.problems()),
    ]
    if as_json:
        shared.print_json({"checks": [asdict(finding) for finding in findings]})
    else:
        listing = table("check", "status", "detail")
        for finding in findings:
            status = Text(finding.status, _STYLES[finding.status])
            listing.add_row(finding.name, status, finding.detail)
        shared.console().print(listing)
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(Exit.COULD_NOT_RUN)
