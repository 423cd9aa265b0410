"""Which of a folder's saved steps a resumed run would load.

DeepSpeed, SAT and Megatron name it in a tracker file. Trainer, accelerate and torchtitan keep no
such file, and take the folder with the highest number.
"""

import os
import re
from pathlib import Path, PurePosixPath

from shardcase._support.files import encoding_of
from shardcase.diagnosis.checkpoints import formats
from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.checkpoints.metadata import attempt, head, matching

_DEEPSPEED, _MEGATRON, _UNIVERSAL = TRACKERS = (
    "latest",
    "latest_checkpointed_iteration.txt",
    "latest_universal",
)
_TRACKED_STEP = re.compile(r"(?:global_step|iter_)?(\d{1,18})(?:_universal)?|release")
_UNTRACKED_STEP = re.compile(r"(?:checkpoint[-_]|step-)(\d{1,18})")
# accelerate and torchtitan keep their steps one level below the run's folder.
_PARENTS = (".", "checkpoints", "checkpoint")


def tracked(root: Path, found: Checkpoint, has_weights: bool) -> list[Checkpoint]:
    """The steps that the trackers name. What is wrong with a tracker is added to `found`.

    Where no tracker leads to a step, the newest is described in its place. A numbered folder
    beside other weights (`has_weights`) may be anything, so it is taken only under ZeRO's name.
    """
    steps: list[Checkpoint] = []
    for name in TRACKERS:
        tracker = root / name
        if not os.path.lexists(tracker):
            continue
        folder = tracker if tracker.is_dir() else _named_by(tracker, found)
        # Megatron-DeepSpeed names one step in two trackers.
        if not folder or any(folder == step.path for step in steps):
            continue
        step = formats.describe(folder)
        if not step:
            found.missing.append(f"The latest step, {folder.name}, holds no checkpoint files.")
            continue
        steps.append(step)
        # Megatron-DeepSpeed writes Megatron's tracker too, but loads through DeepSpeed's.
        by_deepspeed = name == _MEGATRON and folder.name.startswith("global_step")
        if by_deepspeed and not os.path.lexists(root / _tracker_of(step)):
            found.missing.append(_no_tracker(step))
    if steps:
        return steps
    if has_weights and not found.missing and not any(root.glob("global_step*")):
        return []
    for folder in reversed(_numbered(_TRACKED_STEP, root)):
        if newest := formats.describe(folder):
            if not found.missing:
                found.missing.append(_no_tracker(newest))
            return [newest]
    return []


def untracked(run: Path) -> list[Path]:
    """The steps in a run's folder, such as Trainer's `checkpoint-500`, oldest first."""
    for parent in _PARENTS:
        if (run / parent).is_dir() and (steps := _numbered(_UNTRACKED_STEP, run / parent)):
            return steps
    return []


def _numbered(pattern: re.Pattern[str], parent: Path) -> list[Path]:
    matches = sorted(matching(pattern, parent), key=lambda match: int(match[1] or 0))
    return [parent / match[0] for match in matches if (parent / match[0]).is_dir()]


def _no_tracker(step: Checkpoint) -> str:
    return f"There is no `{_tracker_of(step)}` file to point a loader at {step.path.name}."


def _tracker_of(step: Checkpoint) -> str:
    if step.format == "deepspeed-universal":
        return _UNIVERSAL
    if step.path.name.startswith(("iter_", "release")):
        return _MEGATRON
    return _DEEPSPEED


def _named_by(tracker: Path, found: Checkpoint) -> Path | None:
    """The folder that a tracker's text stands for, read as the tracker's own loader reads it."""
    raw = attempt(lambda path: head(path, 200), tracker, found.missing, f"`{tracker.name}`")
    if raw is None:
        return None
    tag = raw.decode(encoding_of(raw), "replace").strip()
    if tag != raw.decode(errors="replace").strip():
        found.notes.append(
            f"`{tracker.name}` has a byte order mark or is not UTF-8, and loaders would misread "
            "it. Save it as plain text before you resume."
        )
    names = [tag]
    if tracker.name == _MEGATRON and tag.isdecimal():
        # The second is Megatron-DeepSpeed's name for the folder, and the third is GLM's.
        names = [f"iter_{int(tag):07}", f"global_step{int(tag)}", tag]
    elif tracker.name == _MEGATRON and tag.startswith("iter_"):
        found.missing.append(
            f"`{tracker.name}` holds {tag!r}, but Megatron reads only a number or 'release' there."
        )
        return None
    for name in names:
        if _is_folder_below(tracker.parent, name):
            return tracker.parent / name
    problem = f"`{tracker.name}` names {tag!r}, but there is no such folder beside it."
    if _is_folder_below(tracker.parent, f"global_step{tag}"):
        problem += f" DeepSpeed needs the folder's whole name, global_step{tag}."
    found.missing.append(problem)
    return None


def _is_folder_below(root: Path, name: str) -> bool:
    path = PurePosixPath(name)
    inside = bool(path.parts) and not path.is_absolute() and ".." not in path.parts
    return inside and os.path.isdir(root / name)
