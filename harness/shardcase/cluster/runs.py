"""`run` as a job array: one job for each case."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from shardcase.cluster.array import Ended, JobArray, flags
from shardcase.environments.installer import Progress
from shardcase.launch.group import LOG_LIMIT
from shardcase.runner import Finished, unplayed
from shardcase.schedule import Task


def run_as_jobs(
    array: JobArray,
    tasks: Sequence[Task],
    options: Sequence[str],
    folder: Path,
    progress: Progress,
    on_finish: Callable[[Finished], None],
) -> None:
    by_case: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_case[task.case.id].append(task)
    commands = {
        name: [
            *("run", name, *options, *flags(cases=own[0].case.folder)),
            *(f"--variant={task.variant}" for task in own),
        ]
        for name, own in by_case.items()
    }

    def merge(ended: Ended) -> None:
        saved = ended.saved
        results = {result.name: result for result in saved.results} if saved else {}
        for task in by_case[ended.name]:
            if saved and saved.run and (result := results.get(task.name)):
                logs = [
                    [saved.log(name, 2 * LOG_LIMIT) or "" for name in p.logs] for p in result.phases
                ]
                environment = saved.run.environments.get(result.environment or "")
                on_finish(Finished(result, environment, logs))
            else:
                on_finish(unplayed(task.case, task.variant, "environment-error", ended.how))

    array.run(commands, folder, progress, merge)
