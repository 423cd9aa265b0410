"""Whether NCCL works between ranks that share a GPU. NVIDIA does not support it, so it is tried."""

import contextlib
import json
import os
import re
from pathlib import Path

from shardcase._support import ownership, paths
from shardcase._support.files import digest, write_atomically
from shardcase.errors import CouldNotRun
from shardcase.launch.gpus import Gpu
from shardcase.launch.group import Group
from shardcase.launch.placement import place
from shardcase.launch.session import Session

DEADLINE_SECONDS = 30
"""On an H100 the trial takes under 2."""


def why_not_shared(session: Session, gpu: Gpu, build: str) -> str | None:
    """The kept answer for this GPU and `build`, which names the interpreter and its driver."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NCCL_"))
    kept = _folder() / f"{digest(build, gpu.name, gpu.id, settings)}.json"
    with contextlib.suppress(OSError, ValueError):
        answer = json.loads(kept.read_bytes())
        if isinstance(answer, str | None):
            return answer
    why = _try(session, gpu)
    with contextlib.suppress(OSError):  # without a cache, it is tried again next time
        write_atomically(kept, json.dumps(why))
    return why


def forget_answers() -> None:
    for kept in ownership.cache_entries(_folder().name):
        ownership.remove(kept)


def _folder() -> Path:
    return paths.cache() / "shared-gpus"


def _try(session: Session, gpu: Gpu) -> str | None:
    folder = str(session.folder)
    job = {"kind": "collectives", "cwd": folder, "workdir": folder, "variables": {}}
    group = Group(session, place(2, gpus=[gpu]))
    failure = group.run(job, timeout=DEADLINE_SECONDS, seed=0).failure
    group.stop()
    if failure is None:
        return None
    # Neither says anything about NCCL, so neither may become the kept answer.
    if failure.starting or re.search("out of memory", failure.message):
        raise CouldNotRun(f"Two ranks could not be started on GPU {gpu.id}: {failure.headline}")
    return f"NCCL failed between two ranks on one GPU ({failure.headline})"
