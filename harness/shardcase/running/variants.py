"""A case's variant as a task, from its subject to its result. `run` and pytest both use it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from shardcase.corpus.loading import Case
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.spec import Spec
from shardcase.errors import unknown
from shardcase.launch.options import Device
from shardcase.launch.outcome import Outcome
from shardcase.reporting.junit import junit
from shardcase.results.folder import RunFolder, new_run_folder
from shardcase.results.schema import (
    CaseRecord,
    Check,
    EnvironmentRecord,
    ErrorRecord,
    PhaseRecord,
    Result,
    Run,
    Verdict,
)
from shardcase.running.judge import Subject
from shardcase.running.runner import Runner, Trial
from shardcase.running.schedule import Observer, Scheduler


@dataclass(frozen=True)
class Finished:
    result: Result
    environment: EnvironmentRecord | None = None
    logs: dict[str, str] = field(default_factory=dict)
    """By their paths in a run folder."""


@dataclass(frozen=True)
class VariantTask:
    case: Case
    variant: str
    other_spec: Spec | None = None
    """In place of the variant's own environment."""
    seeds: Sequence[int] = (0,)
    """One for each repetition."""

    @property
    def name(self) -> str:
        return f"{self.case.id}/{self.variant}"

    @property
    def spec(self) -> Spec:
        return self.other_spec or self.case.spec_of(self.variant)

    @property
    def ranks(self) -> int:
        return max(phase.world_size for phase in self.case.phases_of(self.variant))

    @property
    def waits(self) -> bool:
        return any(each.hang for each in self.case.file.variants[self.variant].signatures)

    @property
    def subject(self) -> Subject:
        file, declared = self.case.file, self.case.file.variants[self.variant]
        shims = file.shims.items()
        return Subject(
            self.spec,
            self.case.scenario,
            self.case.phases_of(self.variant),
            declared.timeout or file.timeout,
            signatures=declared.signatures,
            compares=self._compares(),
            shims={n: s for n, s in shims if s.variants is None or self.variant in s.variants},
            launcher=declared.launcher,
            devices=declared.devices,
            needs_nvcc=file.needs_nvcc,
        )

    def _compares(self) -> dict[str, list[Device]]:
        """What its signatures name, or else those of a trigger that ends in the same function."""
        case, last = self.case, self.case.phases_of(self.variant)[-1].function
        alike = [n for n in case.with_role("trigger") if case.phases_of(n)[-1].function == last]
        signatures = case.file.variants[self.variant].signatures or [
            signature for name in alike[:1] for signature in case.file.variants[name].signatures
        ]
        return {
            name: [d for s in signatures if s.difference == name for d in s.devices]
            for name in filter(None, (signature.difference for signature in signatures))
        }

    def run(self, runner: Runner, so_far: object = None) -> Finished:
        given = runner.settings.interpreter
        if given and not self.other_spec and (why := _why_not(self.case, self.variant, given)):
            return Finished(self._result("skipped", why))
        trials: list[Trial] = []
        for seed in self.seeds:
            trials.append(trial := runner.run(self.subject, seed))
            if not trial.outcomes:
                return Finished(self._result(trial.verdict, trial.reason))
        return self._finished(trials)

    def cut_short(self, record: object, why: str) -> Finished:
        return Finished(self._result("environment-error", why))

    def _result(self, verdict: Verdict, reason: str | None) -> Result:
        role = self.case.file.variants[self.variant].role
        return Result(
            case=self.case.id,
            variant=self.variant,
            role=role,
            verdict=verdict,
            as_expected=verdict == ("reproduced" if role == "trigger" else "passed"),
            reason=reason,
        )

    def _finished(self, trials: Sequence[Trial]) -> Finished:
        results = [self._result(trial.verdict, trial.reason) for trial in trials]
        # The repetition that is kept is the one worth reading: the first to go wrong.
        turn = next((turn for turn, each in enumerate(results) if not each.as_expected), 0)
        result, trial = results[turn], trials[turn]
        logs: dict[str, str] = {}
        result.attempts = [each.verdict for each in trials]
        if len(counts := Counter(result.attempts)) > 1:
            counted = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
            result.verdict, result.reason = "flaky", f"{counted}; {result.reason}"
        for phase, outcome in zip(self.subject.phases, trial.outcomes, strict=False):
            stem = f"rank-logs/{self.name}/{len(result.phases) + 1}-{phase.function}"
            own = {f"{stem}-rank{rank}.log": log for rank, log in enumerate(_logs(outcome))}
            result.phases.append(PhaseRecord.of(phase.function, outcome, list(own)))
            logs |= own
        if trial.signature:
            result.fidelity = trial.signature.fidelity
        if trial.failure:
            result.error = ErrorRecord.of(trial.failure)
        result.shims, result.checks = trial.shims, _checks(trial.outcomes)
        result.seed, result.environment = self.seeds[turn], self.spec.label
        result.device, result.backend = trial.device, result.phases[-1].backend
        result.seconds = round(sum(outcome.seconds for outcome in trial.outcomes), 3)
        return Finished(result, trial.environment, logs)


def _checks(outcomes: Sequence[Outcome]) -> list[Check]:
    worst: dict[tuple[str, str], Check] = {}
    for report in (report for outcome in outcomes for report in outcome.reports):
        for check in map(Check.model_validate, report["checks"]):
            kept = worst.setdefault((check.kind, check.name), check)
            if (check.could_fail, check.error or 0) > (kept.could_fail, kept.error or 0):
                worst[check.kind, check.name] = check
    return list(worst.values())


def _logs(outcome: Outcome) -> list[str]:
    """Each rank's output, and after it the traceback that the rank itself never prints."""
    logs, failure = list(outcome.logs), outcome.failure
    if failure:
        logs[failure.rank or 0] += failure.traceback or failure.message
    return logs


def _why_not(case: Case, variant: str, interpreter: Interpreter) -> str | None:
    """An interpreter stands for one environment: the nearest with its release, or the first."""
    library, specs = case.file.library, case.environments
    if not (found := interpreter.version_of(library)):
        return f"this interpreter has no {library}"
    releases = {n: interpreter.pins_of(s).get(canonicalize_name(library)) for n, s in specs.items()}
    same = [name for name in specs if releases[name] in (found, found.partition("+")[0])]
    standing = min(same or list(specs)[:1], key=lambda n: len(interpreter.differences(specs[n])))
    wanted = case.environment_of(variant)
    if specs[wanted].inputs == specs[standing].inputs:
        return None
    return (
        f"it needs the environment {wanted!r} ({library} {releases[wanted]}), and this interpreter "
        f"({library} {found}) stands for {standing!r}"
    )


def tasks_of(
    cases: Sequence[Case], variants: Sequence[str] | None = None, seeds: Sequence[int] = (0,)
) -> list[VariantTask]:
    tasks = [VariantTask(case, name, seeds=seeds) for case in cases for name in case.file.variants]
    for name in variants or ():
        if name not in (known := {task.variant for task in tasks}):
            raise unknown("variant", name, known)
    return [task for task in tasks if not variants or task.variant in variants]


def run_variants(
    tasks: Sequence[VariantTask],
    scheduler: Scheduler,
    out: Path | None,
    observer: Observer,
    broken: Sequence[str] = (),
) -> RunFolder[Run]:
    run = Run.begun(cases={task.case.id: CaseRecord.of(task.case) for task in tasks})
    run.missing = list(broken)
    folder = RunFolder(out or new_run_folder(), run, junit)
    order = [task.name for task in tasks]

    def keep(finished: Finished) -> None:
        folder.add_logs(finished.logs)
        if finished.result.environment and finished.environment:
            run.environments[finished.result.environment] = finished.environment
        run.results.append(finished.result)
        run.results.sort(key=lambda each: order.index(each.name))

    scheduler.run(tasks, folder, keep, observer)
    return folder
