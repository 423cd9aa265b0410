"""The one judge. Every command's words for a verdict are a view of what is decided here."""

import errno
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from shardcase.corpus.schema import Phase, Shim, TriggerSignature
from shardcase.corpus.signature import Signature, slowness, upstream_end
from shardcase.environments.spec import Spec
from shardcase.launch.devices import covers
from shardcase.launch.options import DEVICES, Device, Launcher
from shardcase.launch.outcome import Failure, Outcome
from shardcase.launch.views import FileView
from shardcase.results.schema import Result, Status, Verdict
from shardcase.worker.plan import Templates

COULD_NOT_TELL = 125
"""The exit status with which a script declines to be judged, as under `git bisect run`."""
_FULL_DISK = re.compile(
    "|".join(re.escape(os.strerror(code)) for code in (errno.ENOSPC, errno.EDQUOT))
    + "|PytorchStreamWriter failed writing file"
)
_FULL_GPU = re.compile(r"(?i)cuda (error: |failure \S* ?'?)?out of memory|CUBLAS_STATUS_ALLOC_FAIL")


@dataclass(frozen=True)
class Subject:
    """What is run and judged: a case's variant, a property's example or a user's script."""

    spec: Spec
    code: Path
    phases: Sequence[Phase]
    timeout: float
    kind: Literal["scenario", "script", "lone script"] = "scenario"
    """A script starts as under torchrun, and a lone one as under `python`."""
    signatures: Sequence[TriggerSignature] = ()
    """How it is expected to fail. Without any, it is expected to pass."""
    proofs: Sequence[str] = ("matches",)
    """The kinds of check that its last phase must make in order to pass."""
    compares: Mapping[str, Sequence[Device]] = field(default_factory=dict)
    """The comparisons that must be among those checks, and on which devices."""
    shims: dict[str, Shim] = field(default_factory=dict)
    launcher: Launcher | None = None
    devices: Sequence[Device] = DEVICES
    needs_nvcc: bool = False
    needs_nccl: bool = False
    apart: Path | None = None
    """For a script, a folder of ours to work in. It then has its own temporary folder too."""
    view: FileView | None = None
    """For a script, the private view of the files that it runs in."""
    module: str | None = None
    """What to run as `python -m` does. `code` then only says which folder is the user's own."""
    starts_own_ranks: bool = False
    stop_if_it_asks_for_a_gpu: bool = False
    templates: Templates | None = None
    list_libraries: bool = False
    note_reads: bool = False
    """Whether a script's ranks note the files that they read."""
    beside: Sequence[Spec] = ()
    """Environments that the next subjects may need, and whose servers therefore stay alive."""


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str | None = None
    """Why it is not what the subject expects."""


def judge(subject: Subject, outcomes: Sequence[Outcome], signature: Signature | None) -> Judgement:
    """`outcomes` go as far as the first failure. `signature` is the one for this hardware."""
    function, failure = subject.phases[len(outcomes) - 1].function, outcomes[-1].failure
    if subject.view and (refusal := subject.view.refusal(failure)):
        return Judgement("environment-error", refusal)
    if failure is None:
        if lack := _lack_of_proof(subject, outcomes[-1]):
            return Judgement("different-failure", f"{function}() {lack}")
        return Judgement("passed", "the reported failure did not appear" if signature else None)
    if failure.starting:
        return Judgement("environment-error", f"the ranks did not start: {failure.headline}")
    if _FULL_DISK.search(failure.traceback):
        return Judgement("environment-error", f"the disk is full: {failure.headline}")
    if subject.kind != "scenario" and exit_status(failure) == COULD_NOT_TELL:
        return Judgement("skipped", f"the script exited with status {COULD_NOT_TELL}")
    if subject.kind != "scenario" and _failed_import(failure, subject.code.parent):
        return Judgement("environment-error", f"an import failed: {failure.headline}")
    reason: str | None = f"expected a pass, got {failure.headline}"
    if slow := slowness(failure, subject.code.parent):
        reason = f"{failure.headline}; {slow}"
    elif signature and len(outcomes) < len(subject.phases):
        reason = f"the set-up phase {function}() failed: {failure.headline}"
    elif signature and not (reason := signature.departure(failure, subject.code.parent)):
        return Judgement("reproduced")
    if _FULL_GPU.search(failure.message):
        return Judgement("environment-error", f"the GPU is full: {failure.headline}")
    return Judgement("hung" if failure.kind == "hang" else "different-failure", reason)


def _failed_import(failure: Failure, own: Path) -> bool:
    """A script has no signature, so this would otherwise count as the fault that it tests for."""
    # The outermost frame is the program itself, which may be an installed one.
    upstream = upstream_end(failure.frames[1:], own)
    importing = any(frame.function == "<module>" for frame in upstream)
    importing &= failure.kind == "exception" and not any("runpy" in f.path for f in upstream)
    return importing or failure.type in ("ImportError", "ModuleNotFoundError")


def _lack_of_proof(subject: Subject, outcome: Outcome) -> str | None:
    checks = [check for report in outcome.reports for check in report.get("checks", ())]
    made = {(check["kind"], check["name"]) for check in checks if check["could_fail"]}
    kinds = {kind for kind, _ in made}
    named = [name for name, on in subject.compares.items() if covers(on, outcome.placement.device)]
    for name in (name for report in outcome.reports for name in report.get("failed", ())):
        if name in named:
            return f"returned, though {name!r} differed: its error was caught or lost"
    absent = [name for name in named if ("matches", name) not in made]
    missing = [kind for kind in subject.proofs if kind not in kinds]
    for check in checks:
        if not check["could_fail"] and (check["name"] in absent or check["kind"] in missing):
            return f"compared {check['name']!r} with itself, or nothing with nothing"
    if missing:
        lack = "compared nothing" if "matches" not in kinds else "proved too little"
        return f"{lack}; a pass needs {' and '.join(f'assert_{kind}' for kind in missing)}"
    return f"never compared {absent[0]!r}, which the signature names" if absent else None


def exit_status(failure: Failure) -> int | None:
    status = re.match(r"(?:SystemExit: |Exit: exited with status )(\d+)", failure.headline)
    return int(status[1]) if status else None


def conclude(results: Sequence[Result]) -> tuple[Status, str]:
    """What a case's triggers say of a stack. Their failures count only while its controls pass."""
    ran = [result for result in results if result.verdict != "skipped"]
    triggers = [result for result in ran if result.role == "trigger"]
    if not triggers:
        return "not-applicable", results[0].reason or "it has no trigger for this device"
    for result in ran:
        if result.role == "control" and result.verdict != "passed":
            what = f"the control {result.variant!r} fails: " if result.ran else ""
            return "inconclusive", f"{what}{result.reason}"
    controls = [result for result in results if result.role == "control"]
    failing = any(result.verdict == "reproduced" for result in triggers)
    if failing and controls and not any(result.ran for result in controls):
        return "inconclusive", f"its trigger fails, but no control could run: {controls[0].reason}"
    for result in triggers:
        if result.verdict == "reproduced" and result.error:
            return "affected", result.error.excerpt().partition("\n")[0]
    for result in triggers:
        if result.verdict != "passed":
            what = f"the trigger {result.variant!r} fails in another way: " if result.ran else ""
            return "inconclusive", f"{what}{result.reason}"
    return "not-affected", "the trigger matches its reference"
