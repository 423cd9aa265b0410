"""A Slurm job array of shardcase commands: submitting it, watching it and cancelling it."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcase.environments.installer import Progress
from shardcase.errors import BadInput, CouldNotRun
from shardcase.files import write_atomically
from shardcase.redaction import redacted
from shardcase.reporting.saved import Saved, load
from shardcase.worker.text import read_clipped

_DEFAULTS = {"job_name": "shardcase", "time": "60"}
_OURS = {"array", "output", "error", "nodes", "ntasks", "ntasks_per_node", "signal", "wrap"}
_ENDED = re.compile(
    "BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT"
)
_LONGEST_PAUSE = 15


@dataclass(frozen=True)
class Ended:
    name: str
    saved: Saved | None
    """What it wrote before it ended, if anything."""
    how: str
    """For work that it did not finish: the job, its state and its last words."""


def flags(**options: object) -> list[str]:
    """Command-line options, without those that are None."""
    given = {name: value for name, value in options.items() if value is not None}
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def _become(arguments: Sequence[str]) -> None:
    """Replace submitit's process, which ignores SIGTERM, so that a cancelled job cleans up."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # submitit's warning before the time limit
    os.execv(sys.executable, [sys.executable, "-m", "shardcase", *arguments])


class JobArray:
    def __init__(self, options: Sequence[str] | None) -> None:
        self._options: dict[str, str | bool] = dict(_DEFAULTS)
        for option in options or ():
            match = re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=(.+))?", option)
            if not match:
                raise BadInput(f"--slurm-option: {option!r} is not KEY=VALUE, such as gres=gpu:2.")
            key = match[1].replace("-", "_")
            if key in _OURS:
                raise BadInput(f"--slurm-option: shardcase sets {match[1]} itself.")
            self._options[key] = match[2] or True
        if not importlib.util.find_spec("submitit"):
            raise CouldNotRun("--slurm needs submitit. Install shardcase with its extra, [slurm].")
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if not shutil.which(program):
                raise CouldNotRun(f"--slurm needs Slurm's {program}, which is not on PATH.")

    def run(
        self,
        commands: Mapping[str, Sequence[str]],
        folder: Path,
        progress: Progress,
        on_end: Callable[[Ended], None],
    ) -> None:
        """`folder` must be shared with the nodes. Whatever stops this also cancels the jobs."""
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".jobs-", dir=folder)).resolve()
        waiting: dict[str, Any] = {}

        def end(name: str, state: str) -> None:
            job = waiting.pop(name)
            log = redacted(read_clipped(job.paths.stdout, 200_000))
            write_atomically(folder / "slurm-logs" / f"{name}-{job.job_id}.log", log)
            last_words = "\n".join(log.strip().splitlines()[-5:])
            how = f"Slurm job {job.job_id} ended as {state} before this finished.\n{last_words}"
            on_end(Ended(name, _load_if_any(scratch / "out" / name), how.strip()))

        try:
            waiting |= self._submit(commands, scratch)
            progress(f"Submitted {len(waiting)} as Slurm job {_array_id(waiting)}")
            pause = 0.5
            while waiting:
                time.sleep(pause)
                pause = min(pause * 1.2, _LONGEST_PAUSE)
                for name, state in _ended(waiting).items():
                    end(name, state)
        except BaseException:
            if waiting:
                subprocess.run(["scancel", _array_id(waiting)], check=False)
            for name in list(waiting):
                end(name, "CANCELLED")
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _submit(self, commands: Mapping[str, Sequence[str]], scratch: Path) -> dict[str, Any]:
        import submitit

        executor = submitit.SlurmExecutor(scratch, max_num_timeout=0)
        executor.update_parameters(
            stderr_to_stdout=True, use_srun=False, additional_parameters=self._options
        )
        whole = [[*words, f"--out={scratch / 'out' / name}"] for name, words in commands.items()]
        try:
            jobs = executor.map_array(_become, whole)
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as e:
            raise CouldNotRun(f"Slurm refused the job array: {str(e).strip()}") from None
        return dict(zip(commands, jobs, strict=True))


def _array_id(jobs: Mapping[str, Any]) -> str:
    return str(next(iter(jobs.values())).job_id).partition("_")[0]


def _load_if_any(folder: Path) -> Saved | None:
    try:
        return load(folder)
    except BadInput:
        return None


def _ended(jobs: Mapping[str, Any]) -> dict[str, str]:
    """The state of each job that is over. squeue, unlike sacct, works without accounting."""
    query = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T"]
    done = subprocess.run([*query, "--jobs", _array_id(jobs)], capture_output=True, text=True)
    if done.returncode and "Invalid job id" not in done.stderr:
        return {}  # the controller is busy or restarting
    states = dict(line.split(maxsplit=1) for line in done.stdout.splitlines() if " " in line)
    # Slurm keeps no record of a job that is cancelled while it waits, or that ended long ago.
    found = {name: states.get(job.job_id, "CANCELLED or forgotten") for name, job in jobs.items()}
    return {name: state for name, state in found.items() if _ENDED.match(state)}
