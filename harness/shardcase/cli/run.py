from typing import Annotated

import typer

from shardcase.cases.loading import Case
from shardcase.cli import _shared as shared
from shardcase.cli._progress import LiveProgress
from shardcase.cluster.array import JobArray, flags
from shardcase.cluster.runs import run_as_jobs
from shardcase.errors import Exit, unknown
from shardcase.results.folder import RunFolder
from shardcase.results.terminal import print_run
from shardcase.runner import Finished
from shardcase.schedule import Task, run_tasks, shard
from shardcase.stage import Settings


def command(
    ids: shared.CaseIds = None,
    variants: Annotated[
        list[str] | None, typer.Option("--variant", metavar="NAME", help="Only this variant.")
    ] = None,
    device: shared.DeviceOption = "auto",
    launcher: shared.LauncherOption = "fork",
    repeat: Annotated[int, typer.Option(min=1, help="Run each variant this many times.")] = 1,
    seed: Annotated[int, typer.Option(help="Of the first repetition; ranks derive theirs.")] = 0,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Use this interpreter, and build nothing.")
    ] = None,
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
) -> None:
    """Run cases: triggers must fail as reported, controls and remedies must pass."""
    cases, broken = shared.chosen_cases(ids, folders, libraries, symptoms, tags)
    cases = shard(cases, part) if part else cases
    tasks = _tasks(cases, variants)
    array = JobArray(slurm_options) if slurm or slurm_options else None
    # The device and the interpreter are the nodes' business, not the login machine's.
    settings = Settings() if array else Settings.checked(device, launcher, python)
    folder = RunFolder(out, cases)

    def keep(finished: Finished) -> None:
        folder.add(finished)
        progress.finished(finished.result)

    try:
        with folder, LiveProgress(len(tasks)) as progress:
            if array:
                options = flags(
                    device=device, launcher=launcher, repeat=repeat, seed=seed, python=python
                )
                run_as_jobs(array, tasks, options, folder.path, progress.say, keep)
            else:
                run_tasks(
                    tasks,
                    settings,
                    jobs=jobs,
                    repeat=repeat,
                    seed=seed,
                    progress=progress.say,
                    on_start=progress.started,
                    on_finish=keep,
                )
        code = Exit.BAD_INPUT if broken else folder.run.exit_code()
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    ran = {result.case for result in folder.run.results if result.ran}
    if code == Exit.AS_EXPECTED and ids and {task.case.id for task in tasks} - ran:
        code = Exit.COULD_NOT_RUN  # a case that was asked for by name was skipped whole
    if as_json:
        shared.print_json(folder.document())
    else:
        print_run(shared.console(), folder.run, cases)
    kept = "Interrupted. Finished results" if code == Exit.INTERRUPTED else "Results and logs"
    shared.console(stderr=True).print(f"{kept}: {folder.path}", soft_wrap=True)
    raise typer.Exit(code)


def _tasks(cases: list[Case], variants: list[str] | None) -> list[Task]:
    tasks = [Task(case, variant) for case in cases for variant in case.file.variants]
    known = {task.variant for task in tasks}
    for name in variants or ():
        if name not in known:
            raise unknown("variant", name, known)
    return [task for task in tasks if not variants or task.variant in variants]
