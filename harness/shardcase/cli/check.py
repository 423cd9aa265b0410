import json
import threading
from pathlib import Path
from typing import Annotated

import typer

from shardcase.checking.plan import Plan, active_python, plan
from shardcase.checking.status import CHECK, Checked, entry
from shardcase.checking.terminal import by_urgency, print_check
from shardcase.cli import _shared as shared
from shardcase.cli._progress import LiveProgress
from shardcase.environments.overrides import all_pinned
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import BadInput, Exit
from shardcase.files import write_atomically
from shardcase.results.folder import public
from shardcase.runner import Finished
from shardcase.schedule import run_tasks, shard
from shardcase.stage import Settings


def command(
    context: typer.Context,
    ids: shared.CaseIds = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The interpreter to check. Default: the active one."),
    ] = None,
    given: shared.With = None,
    newest: Annotated[
        bool,
        typer.Option("--newest", help="Each case on a fresh install of its library, torch apart."),
    ] = False,
    device: shared.DeviceOption = "auto",
    folders: shared.CaseDirs = None,
    libraries: shared.Libraries = None,
    symptoms: shared.Symptoms = None,
    tags: shared.Tags = None,
    jobs: shared.Jobs = 1,
    part: shared.Shard = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"Save the JSON as DIR/{CHECK}.")
    ] = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Run the known defects' triggers on your stack. Exit 1 if it is affected by any."""
    given = given or []
    changing = "--with" if given else "--newest" if newest else None
    if python is not None and changing:
        raise BadInput(
            f"--python is used as it is, so {changing} cannot change it. Give one of them."
        )
    if python == "":
        raise BadInput("--python: the path is empty.")
    cases, broken = shared.chosen_cases(ids, folders, libraries, symptoms, tags)
    cases = shard(cases, part) if part else cases
    settings = Settings.checked(device, python=None if changing else python or active_python())
    stack = settings.interpreter
    named = [name_of(line) for line in all_pinned(given, Spec("--with"))]
    if stack:
        shared.console(stderr=True).print(f"Checking {stack.path}", soft_wrap=True)
    plans = {case.id: plan(case, stack, given, newest=newest) for case in cases}
    _warn_of_unused(named, list(plans.values()))

    out = shared.own_folder(context, out, CHECK)
    checked, lock = Checked(), threading.Lock()
    finished: dict[str, list[Finished]] = {case.id: [] for case in cases}

    def save() -> None:
        if out:
            write_atomically(out / CHECK, json.dumps(_document(checked), indent=1) + "\n")

    def conclude(each: Plan) -> None:
        checked.results.append(entry(each, finished[each.case.id]))
        checked.results.sort(key=by_urgency)
        save()

    def keep(done: Finished) -> None:
        with lock:
            case = done.result.case
            finished[case].append(done)
            # Here a trigger that passes is good news, and no surprise.
            good = {"as_expected": done.result.verdict in ("passed", "reproduced")}
            progress.finished(done.result.model_copy(update=good))
            if len(finished[case]) == len(plans[case].tasks):
                conclude(plans[case])

    save()  # an earlier run's answer must not pass for this one's
    for each in plans.values():
        if not each.tasks:
            conclude(each)
    tasks = [task for each in plans.values() for task in each.tasks]
    try:
        with LiveProgress(len(tasks)) as progress:
            run_tasks(
                tasks,
                settings,
                jobs=jobs,
                progress=progress.say,
                on_start=progress.started,
                on_finish=keep,
            )
        code = Exit.BAD_INPUT if broken else checked.exit_code()
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
        shared.warn(f"interrupted after {len(checked.results)} of {len(cases)} cases")
    if as_json:
        shared.print_json(_document(checked))
    else:
        print_check(shared.console(), checked, cases)
    raise typer.Exit(code)


def _document(checked: Checked) -> object:
    return public(checked.model_dump(mode="json"))


def _warn_of_unused(named: list[str], plans: list[Plan]) -> None:
    specs = [task.spec for each in plans for task in each.tasks if task.spec]
    used = {name_of(line) for spec in specs for line in spec.overrides}
    for name in named:
        if name not in used:
            shared.warn(f"--with {name}: no chosen defect's environment has that package")
