"""The format of check.json, version 1, and how a case's results become its status."""

from collections.abc import Sequence
from typing import Literal

from packaging.utils import canonicalize_name
from pydantic import Field

from shardcase.cases.schema import Symptom
from shardcase.checking.plan import Plan
from shardcase.errors import Exit
from shardcase.results.schema import Record
from shardcase.results.terminal import excerpt
from shardcase.runner import Finished

CHECK = "check.json"

Status = Literal["affected", "not-affected", "inconclusive", "not-applicable"]


class Entry(Record):
    case: str
    status: Status
    reason: str
    library: str
    version: str | None
    """The library's, as it was run."""
    symptom: Symptom
    packages: dict[str, str] = Field(default_factory=dict)
    """Every version in the environment that ran."""


class Checked(Record):
    schema_version: Literal[1] = 1
    results: list[Entry] = Field(default_factory=list)
    """One for each case that has finished."""

    def exit_code(self) -> Exit:
        statuses = {entry.status for entry in self.results}
        if "affected" in statuses:
            return Exit.UNEXPECTED
        return Exit.AS_EXPECTED if "not-affected" in statuses else Exit.COULD_NOT_RUN


def entry(plan: Plan, finished: Sequence[Finished]) -> Entry:
    file = plan.case.file
    status, reason = _judged(plan, finished)
    # Triggers in several environments can differ in release, and the one that failed matters.
    telling = sorted(finished, key=lambda each: each.result.verdict != "reproduced")
    packages = next((each.environment.packages for each in telling if each.environment), {})
    return Entry(
        case=plan.case.id,
        status=status,
        reason=reason,
        library=file.library,
        version=packages.get(canonicalize_name(file.library), plan.version),
        symptom=file.symptom,
        packages=packages,
    )


def _judged(plan: Plan, finished: Sequence[Finished]) -> tuple[Status, str]:
    if plan.why_not:
        return "not-applicable", plan.why_not
    if plan.trouble:
        return "inconclusive", plan.trouble
    results = [each.result for each in finished if each.result.verdict != "skipped"]
    triggers = [result for result in results if result.role == "trigger"]
    if not triggers:
        return "not-applicable", finished[0].result.reason or "it has no trigger for this device"
    for result in results:
        if result.role == "control" and result.verdict != "passed":
            what = f"the control {result.variant!r} fails: " if result.ran else ""
            return "inconclusive", f"{what}{result.reason}"
    for result in triggers:
        if result.verdict == "reproduced" and result.error:
            return "affected", excerpt(result.error).partition("\n")[0]
    for result in triggers:
        if result.verdict != "passed":
            what = f"the trigger {result.variant!r} fails in another way: " if result.ran else ""
            return "inconclusive", f"{what}{result.reason}"
    return "not-affected", "the trigger matches its reference"
