"""The commands that run many things: `run`, `check` and `explore`."""

import math
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.text import Text

from shardcase.cli import _shared as shared
from shardcase.cli._shared import argument, option
from shardcase.corpus.catalogue import load_catalogue
from shardcase.corpus.loading import Property
from shardcase.errors import BadInput, Exit, unknown
from shardcase.preflight import architecture
from shardcase.preflight import known as known_faults
from shardcase.preflight.launch import Options
from shardcase.reporting import terminal
from shardcase.results.folder import RunFolder
from shardcase.results.schema import Explored
from shardcase.results.table import Cell
from shardcase.running import accepting
from shardcase.running import check as checking
from shardcase.running.runner import Runner, Settings
from shardcase.running.schedule import Scheduler, Task
from shardcase.running.slurm import JobArray
from shardcase.running.variants import Finished, run_variants, tasks_of

_LINE_SECONDS = 15


class _Progress:
    """On stderr: a line for each result and each new finding, and on a terminal a spinner too."""

    def __init__(self) -> None:
        self._console = shared.console(stderr=True)
        self.spinner = self._console.status(Text("starting"))
        self._running: dict[str, str] = {}
        self._announced: set[str] = set()
        self._done, self._said = 0, time.monotonic()

    def say(self, message: str) -> None:
        self._console.print(message, style="dim", soft_wrap=True)

    def started(self, task: Task, line: str = "") -> None:
        self._running[task.name] = task.name + line
        self.spinner.update(Text(", ".join(list(self._running.values()))))

    def reported(self, task: Task, record: Finished | Explored, total: int | None) -> None:
        if isinstance(record, Explored):
            self.started(task, f": {terminal.summary(record)}")
            lines = [f"{record.id}: found {finding.cause}" for finding in record.new_findings]
            if not self._console.is_terminal and time.monotonic() > self._said + _LINE_SECONDS:
                self._said, lines = time.monotonic(), [*lines, self._running[task.name]]
            for line in sorted(set(lines) - self._announced):
                self._announced.add(line)
                self.say(line)
        if total:
            self._done += 1
            self._running.pop(task.name, None)
            state = terminal.verdict_text(record.result) if isinstance(record, Finished) else "done"
            self._console.print(Text.assemble(f"[{self._done}/{total}] {task.name} ", state))


def _array(slurm: bool, options: list[str] | None) -> JobArray | None:
    return JobArray(options) if slurm or options else None


def _case_ids(folders: list[Path] | None) -> list[str]:
    catalogue = load_catalogue(folders)
    return [*catalogue.cases, *catalogue.broken]


def _end(
    folder: RunFolder[Any], as_json: bool, show: Callable[..., None], code: Exit, *more: object
) -> NoReturn:
    if as_json:
        shared.print_json(folder.json())
    else:
        show(shared.console(), folder.document, *more)
    if folder.document.interrupted:
        shared.say("Interrupted. What had finished is kept.")
        code = Exit.INTERRUPTED
    if folder.path:
        shared.say(f"Results: {folder.path}")
    raise typer.Exit(code)


def run(
    ids: shared.CaseIds = None,
    variants: Annotated[list[str] | None, option("--variant", "NAME", "Only this variant.")] = None,
    device: shared.Device = "auto",
    launcher: shared.LauncherOption = "fork",
    repeat: Annotated[int, typer.Option(min=1, help="Run each variant this many times.")] = 1,
    seed: Annotated[int, typer.Option(help="Of the first repetition; ranks derive theirs.")] = 0,
    python: shared.Python = None,
    folders: shared.CaseDirs = None,
    libraries: shared.Libraries = None,
    symptoms: shared.Symptoms = None,
    tags: shared.Tags = None,
    jobs: shared.Jobs = 1,
    part: shared.Shard = None,
    slurm: shared.Slurm = False,
    slurm_options: shared.SlurmOptions = None,
    out: shared.Out = None,
    as_json: shared.JsonFlag = False,
    download: shared.Download = False,
) -> None:
    """Run cases: triggers must fail as reported, controls and remedies must pass."""
    filters = {"libraries": libraries, "symptoms": symptoms, "tags": tags}
    cases, broken = shared.chosen_cases(ids, folders, part, **filters)
    tasks = tasks_of(cases, variants, range(seed, seed + repeat))
    scheduler = Scheduler(
        device, launcher, python, jobs, _array(slurm, slurm_options), download or bool(ids)
    )
    with (progress := _Progress()).spinner:
        folder = run_variants(tasks, scheduler, out, progress, broken)
    code = Exit.BAD_INPUT if broken else folder.document.exit_code(every_case=bool(ids))
    _end(folder, as_json, terminal.print_run, code, cases)


def check(
    ids: shared.CaseIds = None,
    python: Annotated[
        str | None, option("--python", "PATH", "The interpreter to check. Default: the active one.")
    ] = None,
    given: shared.With = None,
    newest: Annotated[
        bool, option("--newest", None, "Each case on a fresh install of its library, torch apart.")
    ] = False,
    accept: Annotated[
        shared.Strings, option("--accept", "CASE=REASON", "Show this fault, but pass. Repeatable.")
    ] = None,
    model: Annotated[
        Path | None, option("--model", "PATH", "Put first what this model's launch can meet.")
    ] = None,
    deepspeed: shared.DeepSpeedFile = None,
    accelerate: shared.AccelerateFile = None,
    world_size: shared.WorldSize = None,
    tp: shared.Tp = None,
    pp: shared.Pp = None,
    ep: shared.Ep = None,
    device: shared.Device = "auto",
    folders: shared.CaseDirs = None,
    libraries: shared.Libraries = None,
    symptoms: shared.Symptoms = None,
    tags: shared.Tags = None,
    jobs: shared.Jobs = 1,
    part: shared.Shard = None,
    slurm: shared.Slurm = False,
    slurm_options: shared.SlurmOptions = None,
    out: shared.Out = None,
    as_json: shared.JsonFlag = False,
    download: shared.Download = False,
) -> None:
    """Run the known defects' triggers on your stack. Exit 1 if it is affected by any.

    With both --python and --with, it says what that upgrade cures and brings, without making it.
    """
    if python is not None and newest:
        raise BadInput("--python keeps its packages, so --newest cannot change it. Use --with.")
    if python == "":
        raise BadInput("--python: the path is empty.")
    filters = {"libraries": libraries, "symptoms": symptoms, "tags": tags}
    cases, broken = shared.chosen_cases(ids, folders, part, **filters)
    first, row = [], None
    if any(options := (model, deepspeed, accelerate, world_size, tp, pp, ep)):
        launch = known_faults.resumed_launch(Options(*options))
        first, row = known_faults.cases_met(launch, cases), architecture.consult(launch)
    flagged = accepting.from_flags(accept or ())
    accepted = accepting.from_project(Path.cwd()) | flagged
    known = _case_ids(folders) if accepted else None
    for name in flagged.keys() - set(known or ()):
        raise unknown("case", name, known or ())
    if python is None and not (given or newest):
        python = checking.active_python()
    scheduler = Scheduler(
        device, "fork", python, jobs, _array(slurm, slurm_options), download or bool(ids)
    )
    with (progress := _Progress()).spinner:
        folder = checking.check(
            cases,
            given or [],
            newest,
            scheduler,
            out,
            progress,
            broken,
            accepted=accepted,
            known=known,
            first=first,
            architecture=row,
        )
    code = Exit.BAD_INPUT if broken else folder.document.exit_code()
    _end(folder, as_json, terminal.print_check, code, cases)


def explore(
    names: Annotated[
        shared.Strings, argument("[PROPERTY]...", "Ids, or folders. Default: all.")
    ] = None,
    examples: Annotated[int, typer.Option(min=1, help="For each property.")] = 100,
    seed: Annotated[int | None, typer.Option(help="Default: a random one.")] = None,
    budget: Annotated[float, option("--budget", "SECONDS", "For each property.")] = math.inf,
    given: shared.With = None,
    replay: Annotated[str | None, option("--replay", "JSON", "Run only this example.")] = None,
    to_case: Annotated[
        Path | None, option("--to-case", "DIR", "Write the replayed finding as a case.")
    ] = None,
    database: Annotated[
        Path | None, option("--database", "DIR", "Keep new findings, and try them first.")
    ] = None,
    sweep: Annotated[
        bool, option("--sweep", None, "Run every cell of the property's table, with no search.")
    ] = False,
    only: Annotated[
        shared.Strings, option("--only", "WORD", "With --sweep: a row, a column or an outcome.")
    ] = None,
    ignore_known: Annotated[bool, option("--ignore-known", None, "Treat all as new.")] = False,
    device: shared.Device = "auto",
    launcher: shared.LauncherOption = "fork",
    python: shared.Python = None,
    jobs: shared.Jobs = 1,
    slurm: shared.Slurm = False,
    slurm_options: shared.SlurmOptions = None,
    out: shared.Out = None,
    as_json: shared.JsonFlag = False,
    download: shared.Download = False,
) -> None:
    """Search sharding configurations for faults. Only a new finding exits 1."""
    from shardcase.explore import command  # Hypothesis is slow to import

    if python and (given or to_case):
        other = "--with" if given else "--to-case"
        raise BadInput(f"{other} needs a built environment, and --python builds none. Drop one.")
    words = [word for requirement in given or () for word in ("--with", requirement)]
    if python:
        words += ["--python", python]
    if device != "auto":
        words += ["--device", device]
    if launcher != "fork":
        words += ["--launcher", launcher]
    limits = command.Limits(examples, budget, database)
    if seed is None:
        seed = secrets.randbelow(2**31)
    properties = command.chosen(names, given or [], ignore_known)
    if sweep:
        unfit = {"--replay": replay, "--to-case": to_case, "--database": database, "--slurm": slurm}
        unfit |= {"--budget": budget != math.inf, "-j": jobs > 1}
        if others := [name for name, value in unfit.items() if value]:
            raise BadInput(f"--sweep runs one cell after another, here. Drop {others[0]}.")
        if not names or len(properties) != 1:
            raise BadInput("--sweep: name one property, such as architectures.")
        settings = Settings.checked(device, launcher, python)
        _sweep(properties[0], settings, out, words, only or [], as_json)
    if only:
        raise BadInput("--only chooses cells of a table. Add --sweep.")
    tasks = [command.PropertyTask(p, limits, seed, words, replay, to_case) for p in properties]
    scheduler = Scheduler(
        device, launcher, python, jobs, _array(slurm, slurm_options), download or bool(names)
    )
    with (progress := _Progress()).spinner:
        folder = command.explore(tasks, scheduler, out, progress)
    code = folder.document.exit_code(every_property=bool(names))
    if to_case:
        code = Exit.AS_EXPECTED if (to_case / "case.toml").exists() else Exit.COULD_NOT_RUN
    _end(folder, as_json, terminal.print_exploration, code)


def _sweep(
    prop: Property,
    settings: Settings,
    out: Path | None,
    words: list[str],
    only: list[str],
    as_json: bool,
) -> NoReturn:
    from rich.markdown import Markdown

    from shardcase.explore.sweep import sweep
    from shardcase.reporting import table

    progress = _Progress()

    def finished(row: str, column: str, cell: Cell) -> None:
        progress.spinner.update(Text(f"{row}: {column}"))
        if cell.finding or cell.outcome == "unfinished":
            progress.say(f"{row}, {column}: {cell}")

    # The same folder each time, so that the same command goes on after an interruption.
    out = out or Path("results", "runs", f"{prop.id}-table")
    with progress.spinner, Runner(settings, progress.say) as runner:
        folder = sweep(prop, runner, out, words, only, finished)
    summary = Markdown(table.write(prop, folder.published(), folder.path or out))
    _end(folder, as_json, lambda console, _: console.print(summary), folder.document.exit_code())
