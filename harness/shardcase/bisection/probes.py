"""Judging one release, by a case's trigger or by a script."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardcase.bisection.search import Probe
from shardcase.cases.loading import Case
from shardcase.environments import quirks, store
from shardcase.environments.given import Unresolvable
from shardcase.environments.installer import Progress, Uninstallable
from shardcase.environments.overrides import with_requirements
from shardcase.environments.spec import Spec
from shardcase.results.terminal import excerpt
from shardcase.runner import Runner
from shardcase.scripts.trial import Script, Trial


@dataclass(frozen=True)
class Subject:
    name: str
    spec: Spec
    attempt: Callable[[Spec, int], Trial]
    """Takes the environment and a seed."""
    files: Sequence[Path]
    """An edit to any of these makes earlier probes worthless."""


def of_script(script: Script, spec: Spec, progress: Progress) -> Subject:
    def attempt(changed: Spec, seed: int) -> Trial:
        return script.run(changed, progress, lambda _: None, seed)

    return Subject(script.path.name, spec, attempt, [script.path])


def of_case(case: Case, variant: str, spec: Spec, runner: Runner) -> Subject:
    def attempt(changed: Spec, seed: int) -> Trial:
        result = runner.run(case, variant, seed=seed, spec=changed).result
        if result.verdict == "reproduced" and result.error:
            return Trial("failed", excerpt(result.error).partition("\n")[0])
        if result.verdict == "passed":
            return Trial("passed")
        return Trial("could-not-tell", result.reason)

    files = [case.folder / "case.toml", *sorted(case.folder.glob("*.py"))]
    return Subject(f"{case.id}/{variant}", spec, attempt, files)


def probe(subject: Subject, package: str, version: str, repeat: int, progress: Progress) -> Probe:
    """One failure in `repeat` runs is a failure. Trouble with the disk or the network is raised."""
    try:
        spec = with_requirements(subject.spec, [f"{package}=={version}"])
        store.ensure(spec, progress)
    except (Uninstallable, Unresolvable) as error:
        return Probe(version=version, outcome="could-not-tell", reason=str(error))
    telling = Trial("passed")
    for seed in range(repeat):
        trial = subject.attempt(spec, seed)
        telling = telling if trial.outcome == "passed" else trial
        if trial.outcome == "failed":
            for hint in quirks.hints(trial.packages):
                progress(f"note: {hint}")
            break
    return Probe(version=version, outcome=telling.outcome, reason=telling.reason)
