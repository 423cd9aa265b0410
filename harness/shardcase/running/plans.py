"""A user's script as a launch: the plan that its ranks get, and what their outcome then means."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardcase.corpus.schema import Phase
from shardcase.errors import UnmetNeed
from shardcase.launch import blame
from shardcase.launch.blame import RankState
from shardcase.launch.outcome import Outcome
from shardcase.launch.placement import Placement
from shardcase.running.judge import Subject
from shardcase.worker.extensions import OWN_FOLDER
from shardcase.worker.plan import LaunchPlan, Program, Start

_A_CHILD_FAILED = (
    "CalledProcessError",
    "ChildFailedError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "SystemExit",
)


def plan_for(
    subject: Subject, phase: Phase, folder: Path, variables: Mapping[str, str]
) -> LaunchPlan:
    """`folder` is new, and inside the session's. `variables` are those that the ranks get."""
    start: Start = "on ranks"
    if subject.kind == "lone script":
        start = "alone"
    elif subject.starts_own_ranks:
        start = "own ranks"
    file, cwd, view = str(subject.code), str(subject.apart or os.getcwd()), None
    params: dict[str, Any] = phase.params
    arguments = list(params.get("arguments", ()))
    if subject.view:
        ours = [Path(variables[name]) for name in ("PYTHONPYCACHEPREFIX", OWN_FOLDER)]
        files = [] if subject.module else [subject.code]
        view = subject.view.for_launch(files, arguments, [folder.parent, *ours])
        file, cwd = subject.view.inside(file), subject.view.inside(cwd)
        arguments = list(map(subject.view.argument, arguments))
    program = Program("module", subject.module) if subject.module else Program("file", file)
    trace = params.get("trace")
    return LaunchPlan(
        program,
        arguments,
        start,
        cwd,
        str(folder),
        view,
        trace,
        subject.note_reads,
        subject.stop_if_it_asks_for_a_gpu,
        subject.templates,
        subject.list_libraries,
    )


def for_own_ranks(placement: Placement) -> dict[str, str]:
    """The variables of one process that starts all these ranks itself. It sees a GPU for each."""
    if placement.shares_gpus:
        raise UnmetNeed(
            f"it starts its own ranks, which cannot share a GPU. It needs {len(placement.slots)} "
            "GPUs, or --device emulated"
        )
    return {"CUDA_VISIBLE_DEVICES": placement.slots[0].variables["CUDA_VISIBLE_DEVICES"]}


def as_the_user_sees_it(subject: Subject, outcome: Outcome) -> Outcome:
    outcome = _with_the_first_cause(outcome)
    return subject.view.with_real_paths(outcome) if subject.view else outcome


def _with_the_first_cause(outcome: Outcome) -> Outcome:
    """A process that starts others says only that one of them failed, or waits for ever."""
    failure, reports = outcome.failure, outcome.noted("child_failed")
    if failure is None or failure.starting:
        return outcome
    passes_it_on = failure.kind != "exception" or failure.type in _A_CHILD_FAILED
    if reports and passes_it_on:
        raised = {"event": "raised", "blob": b""}
        states = [RankState(report["rank"], report=report | raised) for report in reports]
        cause = blame.first_cause(states)
        # Ranks that a program starts itself all print to its own log.
        missing = (cause.rank or 0) + 1 - len(outcome.logs)
        logs = [*outcome.logs, *(outcome.logs[0] for _ in range(missing))]
        return replace(outcome, failure=cause, logs=logs)
    if outcome.noted("stopped") and failure.kind == "exception":
        # We ended its training early, and it then looked for what that would have saved.
        return replace(outcome, failure=None)
    return outcome
