"""What to tell the user about a launch that left nothing to compare."""

import re
from pathlib import Path

from shardcase._support.wording import counted
from shardcase.launch.outcome import Failure
from shardcase.results.schema import ErrorRecord
from shardcase.running import programs
from shardcase.running.judge import exit_status
from shardcase.running.runner import Trial
from shardcase.verify.findings import Crash
from shardcase.verify.runs import Leg
from shardcase.verify.sides import Role
from shardcase.worker.places import PACKAGE

_SHOWN_LINES = 12
_SHOWN_OPTIONS = 6
_MISSING = re.compile(r"No module named '?(\w+)")
# Common modules whose package has another name.
_PACKAGES = {
    "cv2": "opencv-python",
    "dotenv": "python-dotenv",
    "google": "protobuf",
    "hydra": "hydra-core",
    "megatron": "megatron-core",
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "swift": "ms-swift",
    "yaml": "pyyaml",
}


def last_words(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip()]
    return "\n".join(lines[-_SHOWN_LINES:])


def next_step(trial: Trial) -> str:
    """What to add to the reason why a launch could not run."""
    if not trial.failure:
        return ""
    if missing := _MISSING.search(trial.failure.message):
        package = _PACKAGES.get(missing[1], missing[1].replace("_", "-"))
        return (
            f". If {missing[1]} is a package, install it, add --with {package}, or name an "
            "environment that has it with --python. If it is the project's own, start the script "
            "with -m or set PYTHONPATH."
        )
    words = last_words(trial.outcomes[-1].logs[trial.failure.rank or 0])
    return f"\nIts last words were:\n{words}" if words else ""


def how_to_shrink(script: Path, leg: Leg) -> str:
    advice = (
        "Give it 2 to 4 layers and a smaller width and vocabulary, and keep the layout: a fault in "
        "sharding does not depend on size."
    )
    if options := programs.size_options(script, leg.arguments)[:_SHOWN_OPTIONS]:
        advice += f" These seem to set its size: {', '.join(options)}."
    return advice


def other_ranks(doing: str, leg: Leg, seen: int) -> str:
    """Or else a run on one rank would pass for one on several."""
    return (
        f"{doing} trained on {counted(seen, 'rank')}, and not on {leg.ranks}. A script that starts "
        "its own ranks must be told how many: put {ranks} among its arguments."
    )


def crash(role: Role, doing: str, failure: Failure, log: str) -> Crash:
    status, where = exit_status(failure), ""
    if failure.rank is not None:
        where = f" on rank {failure.rank}"
    if failure.kind == "hang":
        reason, detail = f"{doing} hung{where}: {failure.headline}", failure.message
    elif status is not None:
        reason, detail = f"{doing} stopped{where}: it exited with status {status}", ""
    else:
        reason = f"{doing} stopped{where}: {failure.headline}"
        detail = _without_ours(failure.traceback)
    output = f"{last_words(log)}\n{detail}".strip()
    return Crash(role, reason, ErrorRecord.of(failure), output)


def _without_ours(traceback: str) -> str:
    lines, ours = [], False
    for line in traceback.splitlines():
        if not line.startswith("    "):
            ours = line.startswith(f'  File "{PACKAGE}')
        if not ours:
            lines.append(line)
    return "\n".join(lines)
