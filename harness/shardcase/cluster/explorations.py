"""`explore` as a job array: one job for each property."""

from collections.abc import Callable, Sequence
from pathlib import Path

from shardcase.cluster.array import Ended, JobArray
from shardcase.environments.installer import Progress
from shardcase.explore.records import Explored


def explore_as_jobs(
    array: JobArray,
    empty: dict[Path, Explored],
    options: Sequence[str],
    folder: Path,
    progress: Progress,
    on_finish: Callable[[Explored], None],
) -> None:
    """`empty` has each property's folder, and the record to show if its job leaves none."""
    records = {record.id: record for record in empty.values()}

    def merge(ended: Ended) -> None:
        found = ended.saved.properties if ended.saved else []
        record = found[0] if found else records[ended.name]
        if not found or (ended.saved and ended.saved.interrupted):
            record.problem = ended.how
        on_finish(record)

    commands = {record.id: ["explore", str(path), *options] for path, record in empty.items()}
    array.run(commands, folder, progress, merge)
