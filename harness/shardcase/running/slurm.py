"""A Slurm job array of pickled calls: submitting it, watching it and cancelling it."""

import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from shardcase._support import interruption, ownership
from shardcase._support.files import write_atomically
from shardcase._support.redaction import redacted
from shardcase.environments.installer import Progress
from shardcase.errors import BadInput, CouldNotRun, ShardcaseError
from shardcase.worker.text import read_clipped

_REFUSED = {
    "shardcase sets {} itself": "array output error nodes ntasks ntasks-per-node signal wrap",
    "with {}, sbatch gives no job to follow": "quiet wait test-only help usage version",
}
# Slurm's programs take options from these too. A filter among them would hide our jobs from us.
_NOT_FOR_QUERIES = re.compile("(SQUEUE|SCANCEL)_.*|SLURM_CLUSTERS")
_NOT_FOR_SBATCH = re.compile("SBATCH_(WAIT|EXPORT|ERROR|SIGNAL)")
_ENDED = re.compile(
    "BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT"
)
_LONGEST_PAUSE = 15
_SAVE_SECONDS = 10


class Report(Protocol):
    def __call__(self, name: str, record: Any, final: bool = False) -> None: ...


class JobArray:
    def __init__(self, options: Sequence[str] | None) -> None:
        self._options: list[str] = []
        for option in options or ():
            match = re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(=.+)?", option)
            if not match:
                raise BadInput(f"--slurm-option: {option!r} is not KEY=VALUE, such as gres=gpu:2.")
            key = match[1].replace("_", "-")
            for why, names in _REFUSED.items():
                for name in names.split():
                    if name.startswith(key):  # sbatch accepts abbreviations
                        raise BadInput(f"--slurm-option: {why.format(name)}.")
            self._options.append(f"--{key}{match[2] or ''}")
        for program in ("sbatch", "squeue", "scancel"):
            if not shutil.which(program):
                raise CouldNotRun(f"--slurm needs Slurm's {program}, which is not on PATH.")

    def run(
        self,
        calls: Mapping[str, Callable[[Report], None]],
        ranks: int,
        folder: Path,
        progress: Progress,
        on_end: Callable[[str, dict[str, tuple[Any, bool]], str], None],
    ) -> None:
        """`folder` must be shared with the nodes. Whatever stops this also cancels the jobs.

        `ranks` is the most that a call starts at once. `on_end` gets a call's name, what it
        reported, and how its job ended.
        """
        scratch = ownership.new_scratch(folder, ".jobs-").resolve()
        waiting, array, said = dict(enumerate(calls)), None, {""}

        def end(job: str, index: int, state: str) -> None:
            name, saved = waiting.pop(index), scratch / f"{index}.reports"
            log = redacted(read_clipped(scratch / f"{index}.log", 200_000))
            write_atomically(folder / "slurm-logs" / f"{name}-{job}.log", log)
            last_words = "\n".join(log.strip().splitlines()[-5:])
            how = f"Slurm job {job} ended as {state} before this finished.\n{last_words}"
            reports = {}
            if saved.exists():
                reports = pickle.loads(saved.read_bytes())
            on_end(name, reports, how.strip())

        try:
            (scratch / "calls").write_bytes(pickle.dumps(list(calls.values())))
            array = self._submit(len(calls), ranks, scratch, progress)
            progress(f"Submitted {len(calls)} as Slurm job {array.id}")
            pause = 0.5
            while waiting:
                time.sleep(pause)
                pause = min(pause * 1.2, _LONGEST_PAUSE)
                ended, obstacle = array.poll(list(waiting))
                for index, state in ended.items():
                    end(f"{array.id}_{index}", index, state)
                if obstacle not in said:
                    said.add(obstacle)
                    progress(f"Waiting for Slurm job {array.id}: {obstacle}")
        except BaseException:
            if array:
                state = "CANCELLED"
                if (done := array.ask("scancel", array.id)).returncode:
                    state = "UNKNOWN"
                    progress(f"warning: Slurm job {array.id} may still run: {done.stderr.strip()}")
                for index in list(waiting):
                    end(f"{array.id}_{index}", index, state)
            raise
        finally:
            ownership.remove(scratch)

    def _submit(self, count: int, ranks: int, scratch: Path, progress: Progress) -> "_Submitted":
        job = shlex.join(["exec", sys.executable, "-u", "-m", __name__, str(scratch)])
        ours = [
            *("--parsable", f"--array=0-{count - 1}", "--nodes=1", "--ntasks=1", f"--wrap={job}"),
            f"--output={str(scratch).replace('%', '%%')}/%a.log",
            f"--job-name={os.environ.get('SBATCH_JOB_NAME') or 'shardcase'}",
            f"--time={os.environ.get('SBATCH_TIMELIMIT') or 60}",
        ]

        def sbatch(processors: int, *more: str) -> subprocess.CompletedProcess[str]:
            share = [f"--cpus-per-task={processors}"] if processors > 1 else []
            # The last of an option wins, and any option wins over its SBATCH_ variable.
            return _call(["sbatch", *ours, *share, *more, *self._options], _NOT_FOR_SBATCH)

        processors = wanted = 1 if self._names_processors() else ranks
        # Slurm may accept a job that is too large for every node, and let it wait for ever.
        while processors > 1 and sbatch(processors, "--test-only").returncode:
            processors = (processors + 1) // 2
        if processors < wanted:
            progress(f"Slurm has no place for {wanted} processors, so a job asks for {processors}")
        done = sbatch(processors)
        if not (found := re.search(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE)):
            raise CouldNotRun(f"Slurm refused the job array: {(done.stderr + done.stdout).strip()}")
        return _Submitted(found[1], found[2])

    def _names_processors(self) -> bool:
        given = [*self._options, *(f"{name}={value}" for name, value in os.environ.items())]
        pattern = "--cpus-per-|SBATCH_CPUS_PER_GPU=|(--tres-p|SBATCH_TRES_PER_TASK).*=.*cpu"
        return any(re.match(pattern, setting) for setting in given)


def _call(command: Sequence[str], hidden: re.Pattern[str]) -> subprocess.CompletedProcess[str]:
    variables = {name: value for name, value in os.environ.items() if not hidden.fullmatch(name)}
    return subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")


class _Submitted(NamedTuple):
    id: str
    cluster: str | None
    """Where sbatch was given clusters to choose from. An id means nothing on any other."""

    def ask(self, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        if self.cluster:
            arguments = (f"--clusters={self.cluster}", *arguments)
        return _call([program, *arguments], _NOT_FOR_QUERIES)

    def poll(self, indexes: Sequence[int]) -> tuple[dict[int, str], str]:
        """The state of each job that is over, and what holds up the rest if none of them runs."""
        # squeue, unlike sacct, works without accounting.
        query = ["--noheader", "--array", "--states=all", "--format=%i %T %r", "--jobs", self.id]
        done = self.ask("squeue", *query)
        if done.returncode and "Invalid job id" not in done.stderr:
            return {}, done.stderr.strip()  # the controller is busy or restarting
        rows = re.findall(r"^\d+_(\d+) (\S+) (.*)", done.stdout, re.MULTILINE)
        states = {int(index): state for index, state, _ in rows}
        reasons = {why for _, state, why in rows if state == "PENDING"} - {"None"}
        # Slurm keeps no record of a job that is cancelled while it waits, or that ended long ago.
        found = {index: states.get(index, "CANCELLED or forgotten") for index in indexes}
        ended = {index: state for index, state in found.items() if _ENDED.match(state)}
        if "RUNNING" in states.values():
            return ended, ""
        return ended, ", ".join(sorted(reasons))


def _be_a_job(scratch: Path, index: int) -> None:
    reports: dict[str, tuple[Any, bool]] = {}
    due = 0.0

    def save() -> None:
        if scratch.exists():  # it goes when the array is cancelled
            write_atomically(scratch / f"{index}.reports", pickle.dumps(reports))

    def report(name: str, record: Any, final: bool = False) -> None:
        nonlocal due
        reports[name] = record, final
        if final or time.monotonic() > due:
            due = time.monotonic() + _SAVE_SECONDS
            save()

    interruption.listen()
    try:
        pickle.loads((scratch / "calls").read_bytes())[index](report)
    except (ShardcaseError, KeyboardInterrupt) as error:
        sys.exit(f"error: {error or 'interrupted'}")
    finally:
        save()


if __name__ == "__main__":
    _be_a_job(Path(sys.argv[1]), int(os.environ["SLURM_ARRAY_TASK_ID"]))
