import math
import secrets
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from hypothesis.configuration import set_hypothesis_home_dir
from rich.text import Text

from shardcase import paths
from shardcase.cli import _shared as shared
from shardcase.cluster.array import JobArray, flags
from shardcase.cluster.explorations import explore_as_jobs
from shardcase.environments.overrides import all_pinned, applicable, with_requirements
from shardcase.environments.spec import name_of
from shardcase.errors import BadInput, Exit
from shardcase.explore import conversion, loading
from shardcase.explore.findings import Ledger
from shardcase.explore.records import EXPLORATION, Exploration, Explored
from shardcase.explore.search import Limits, Search
from shardcase.explore.terminal import print_explored, summary
from shardcase.results.claims import unique_name
from shardcase.results.folder import DEFAULT_ROOT
from shardcase.results.schema import now
from shardcase.stage import Settings

_SAVE_SECONDS = 2
_LINE_SECONDS = 15


def command(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROPERTY]...", help="Ids, or folders. Default: all.", show_default=False
        ),
    ] = None,
    examples: Annotated[int, typer.Option(min=1, help="For each property.")] = 100,
    seed: Annotated[int | None, typer.Option(help="Default: a random one.")] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The most time for each property.")
    ] = None,
    given: shared.With = None,
    replay: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run only this configuration.")
    ] = None,
    to_case: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the replayed finding as a case.")
    ] = None,
    database: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep new findings, and try them first.")
    ] = None,
    ignore_known: Annotated[
        bool, typer.Option("--ignore-known", help="Treat known findings as new.")
    ] = False,
    device: shared.DeviceOption = "auto",
    launcher: shared.LauncherOption = "fork",
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Use this interpreter, and build nothing.")
    ] = None,
    slurm: shared.Slurm = False,
    slurm_options: shared.SlurmOptions = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the JSON as DIR/explore.json.")
    ] = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Search sharding configurations for faults. Only a new finding exits 1."""
    properties = loading.select(names)
    _check_options(len(properties), budget, bool(given), python, replay, to_case, out, database)
    config = None if replay is None else properties[0].parse(replay, "--replay")
    if given:
        properties = _changed(properties, given, named=bool(names))
    if ignore_known:
        properties = [replace(p, file=p.file.model_copy(update={"known": {}})) for p in properties]
    array = JobArray(slurm_options) if slurm or slurm_options else None
    if array and replay is not None:
        raise BadInput("--replay runs one configuration, here. Drop --slurm.")
    settings = Settings() if array else Settings.checked(device, launcher, python)
    options = [word for requirement in given or () for word in ("--with", requirement)]
    options += ["--python", python] if python else []
    options += ["--device", device] if device != "auto" else []
    options += ["--launcher", launcher] if launcher != "fork" else []
    seed = secrets.randbelow(2**31) if seed is None else seed
    set_hypothesis_home_dir(paths.cache() / "hypothesis")  # or it litters the current folder

    exploration = Exploration()
    out = out or (DEFAULT_ROOT / unique_name() if array else None)
    out = shared.own_folder(context, out, EXPLORATION)
    watcher = _Watcher(exploration, out)

    def keep(record: Explored) -> None:
        exploration.properties.append(record)
        exploration.properties.sort(key=lambda each: [p.id for p in properties].index(each.id))
        watcher.save()
        if not as_json:
            print_explored(shared.console(), record)

    try:
        if array and out:
            options += flags(examples=examples, seed=seed, budget=budget, database=database)
            options += ["--ignore-known"] * ignore_known
            empty = {prop.folder: Ledger(prop, seed).record for prop in properties}
            explore_as_jobs(array, empty, options, out, watcher.say, keep)
        for prop in [] if array else properties:
            ledger = Ledger(prop, seed, options)
            exploration.properties.append(ledger.record)
            with (
                watcher.status,
                Search(prop, settings, ledger, watcher.say, watcher.show) as search,
            ):
                if config is None:
                    search.run(Limits(examples, budget or math.inf, database))
                    search.shrink_known()
                else:
                    search.count(config)
                if config is not None and to_case:
                    conversion.write_case(to_case, prop, search, config)
                    watcher.say(
                        f"Wrote {to_case}. Run it: shardcase run {to_case.name} --cases {to_case}"
                    )
            if not as_json:
                print_explored(shared.console(), ledger.record)
        exploration.finished = now()
        code = exploration.exit_code()
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
        if exploration.properties and not (as_json or array):
            print_explored(shared.console(), exploration.properties[-1])
    finally:
        watcher.save()
    if as_json:
        shared.print_json(exploration.document())
    if to_case and code != Exit.INTERRUPTED:
        code = Exit.AS_EXPECTED if (to_case / "case.toml").exists() else Exit.COULD_NOT_RUN
    raise typer.Exit(code)


def _changed(
    properties: list[loading.Property], given: list[str], *, named: bool
) -> list[loading.Property]:
    """Named properties get every value. Otherwise the values choose whose library they are."""
    if named:
        return [replace(p, spec=with_requirements(p.spec, given)) for p in properties]
    packages = {name_of(line) for line in all_pinned(given, properties[0].spec)}
    chosen = [p for p in properties if name_of(p.file.library) in packages]
    if not chosen:
        libraries = ", ".join(p.file.library for p in properties)
        raise BadInput(f"--with: name a property, or give one of their libraries: {libraries}.")
    return [replace(p, spec=with_requirements(p.spec, applicable(p.spec, given))) for p in chosen]


def _check_options(
    properties: int,
    budget: float | None,
    changed: bool,
    python: str | None,
    replay: str | None,
    to_case: Path | None,
    *folders: Path | None,
) -> None:
    if budget is not None and not budget > 0:
        raise BadInput(f"--budget: {budget:g} is not a positive number of seconds.")
    if python and (changed or to_case):
        other = "--with" if changed else "--to-case"
        raise BadInput(f"{other} needs a built environment, and --python builds none. Drop one.")
    if replay is not None and properties != 1:
        raise BadInput("--replay: name the one property that the configuration belongs to.")
    if to_case and replay is None:
        raise BadInput("--to-case: add it to a finding's replay command, which has --replay.")
    if to_case:
        conversion.check_destination(to_case)
    for folder in folders:
        if folder and folder.exists() and not folder.is_dir():
            raise BadInput(f"{folder} is a file. --out and --database take a folder.")


class _Watcher:
    """Progress on stderr, and the saved file, both kept up with the search."""

    def __init__(self, exploration: Exploration, out: Path | None) -> None:
        self._exploration, self._out = exploration, out
        self._console = shared.console(stderr=True)
        self.status = self._console.status(Text("starting"))
        self._announced: set[tuple[str, str]] = set()
        self._save_due = self._said = time.monotonic()
        self.save()

    def say(self, message: str) -> None:
        self._console.print(message, style="dim", soft_wrap=True)

    def show(self) -> None:
        record = self._exploration.properties[-1]
        line = f"{record.id}: {summary(record)}"
        self.status.update(Text(line))
        if not self._console.is_terminal and time.monotonic() > self._said + _LINE_SECONDS:
            self._said = time.monotonic()
            self.say(line)
        news = [f for f in record.new_findings if (record.id, f.id) not in self._announced]
        for finding in news:
            self._announced.add((record.id, finding.id))
            self.say(f"{record.id}: found {finding.cause}")
        if news or time.monotonic() > self._save_due:
            self.save()

    def save(self) -> None:
        began = time.monotonic()
        if self._out:
            self._exploration.save(self._out)
        # The file grows with the search, and writing it must stay a small part of the time.
        ended = time.monotonic()
        self._save_due = ended + max(_SAVE_SECONDS, 30 * (ended - began))
