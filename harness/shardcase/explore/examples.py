"""A configuration as a subject, the judge's verdict in a property's words, and their causes."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from shardcase._support.files import digest
from shardcase.corpus.catalogue import called
from shardcase.corpus.drafting import words
from shardcase.corpus.loading import Property
from shardcase.corpus.schema import Configuration, Labels
from shardcase.corpus.signature import is_comparison, slowness, upstream_end
from shardcase.errors import CouldNotRun
from shardcase.launch.outcome import Failure, Frame
from shardcase.results.schema import ErrorRecord, ExampleOutcome, Explored, Finding, Tried
from shardcase.running.judge import Subject
from shardcase.running.runner import Runner, Trial


@dataclass(frozen=True)
class Example:
    config: Configuration
    labels: Labels
    trial: Trial
    outcome: ExampleOutcome
    failure: Failure | None = None
    """A refusal's or a finding's."""
    predicted: bool | None = None

    @property
    def is_finding(self) -> bool:
        return self.outcome not in ("passed", "refused", "skipped")


def attempt(runner: Runner, prop: Property, config: Configuration) -> Example:
    """Raises CouldNotRun only if the machine is at fault, and no example could do better."""
    labels, file = prop.labels(config), prop.file
    proofs = ["sharded", "matches"]
    if any(labels.get(axis) in values for axis, values in file.unsharded.items()):
        proofs.remove("sharded")
    subject = Subject(
        prop.spec_of(config),
        prop.scenario,
        prop.phases_of(config),
        file.timeout,
        proofs=proofs,
        shims=file.shims,
        needs_nccl=not file.shares_gpus,
        beside=list(prop.environments.values()),
    )
    trial = runner.run(subject)
    if trial.verdict == "environment-error":
        raise CouldNotRun(f"{prop.id}: {trial.reason}")
    if trial.failure and slowness(trial.failure, prop.folder):
        raise CouldNotRun(f"{prop.id}: {config.brief}: {trial.reason}")
    if trial.failure and trial.failure.type == "SkipTest" and not _place(prop, trial.failure):
        trial = replace(trial, verdict="skipped", reason=trial.failure.message)
    if trial.verdict == "skipped":
        return Example(config, labels, trial, "skipped")
    example = Example(config, labels, trial, _outcome(prop, config, trial), trial.failure)
    if example.outcome == "unproven":
        example = replace(
            example, failure=Failure("exception", None, "Unproven", trial.reason or "")
        )
    return _against_prediction(prop, example)


def _outcome(prop: Property, config: Configuration, trial: Trial) -> ExampleOutcome:
    if not (failure := trial.failure):
        return "passed" if trial.verdict == "passed" else "unproven"
    if trial.verdict == "hung":
        return "hang"
    if is_comparison(failure):
        return "wrong"
    # A refusal is raised by the library itself, while it is being set up.
    early = any(f.is_at(f"scenario.py:{name}") for f in failure.frames for name in prop.file.set_up)
    raised = failure.kind == "exception" and _place(prop, failure)
    if early and raised and any(re.search(p, failure.message) for p in prop.file.unsupported):
        return "refused"
    if not (prop.space.invalid(config) and early and raised):
        return "crash"
    clear = any(re.search(pattern, failure.message) for pattern in prop.file.refusals)
    return "refused" if clear else "unclear"


def _place(prop: Property, failure: Failure) -> Frame | None:
    """The library's innermost frame, or torch's if it has none. None if the error is our own."""
    upstream = upstream_end(failure.frames, prop.folder)
    packages = [frame for frame in upstream if "-packages/" in frame.path] or upstream
    above_torch = [frame for frame in packages if not frame.file.startswith("torch/")]
    if not packages:
        return None
    return (above_torch or packages)[-1]


def _parts(failure: Failure) -> list[Failure]:
    """A failed comparison as one failure for each value that differs. Each needs its own excuse."""
    if not failure.difference:
        return [failure]
    first, *rest = failure.message.splitlines()
    others = [f"{first.partition(': ')[0]}: {line[2:]}" for line in rest if line.startswith("  ")]
    if shape := first.partition(" has shape ")[2]:  # what goes with a tensor shares its shape
        others = [line for line in others if not line.endswith(f" has shape {shape}")]
    return [replace(failure, message=message) for message in (first, *others)]


def _against_prediction(prop: Property, example: Example) -> Example:
    reported, environment, failure = prop.file.reported, example.trial.environment, example.failure
    release = environment and environment.packages.get(canonicalize_name(prop.file.library))
    if not (reported and release):
        return example
    predicted = prop.space.predicts(example.config, Version(release))
    if predicted == bool(failure and not reported.departure(failure, prop.folder)):
        return replace(example, predicted=predicted)
    got, frames = "a pass", []
    if failure:
        got, frames = failure.headline, failure.frames
    state = "predicted" if predicted else "not predicted"
    message = f"the failure of {reported.case} was {state}; got {got}"
    failure = Failure("exception", None, "Mispredicted", message, frames)
    return replace(example, outcome="mispredicted", failure=failure, predicted=predicted)


class Findings:
    """Examples, grouped by cause into the record of one property."""

    def __init__(self, prop: Property, seed: int, options: Sequence[str] = ()) -> None:
        """`options` are the words that a replay needs in order to get the same environment."""
        self._property, self._options, file = prop, options, prop.file
        self._own: dict[str, set[tuple[object, ...]]] = {}
        coverage = {axis: dict.fromkeys(labels, 0) for axis, labels in file.coverage.items()}
        self.record = Explored(
            id=prop.id, title=file.title, library=file.library, seed=seed, coverage=coverage
        )

    def region(self, config: Configuration) -> list[str]:
        """What two configurations must have in common for a new finding in each to be one."""
        labels, invalid = self._property.labels(config), self._property.space.invalid(config)
        named = [f"{axis} {labels[axis]}" for axis in self._property.file.group_by]
        if invalid:
            named.append(f"invalid, since {invalid}")
        return named

    def unlearned(self, example: Example) -> list[str]:
        """Known findings that may be this example's, but name no message and no frame."""
        return [
            name
            for name, known in self._property.file.known.items()
            if example.is_finding and known.applies_to(example.labels)
            if not (known.message or known.frame or known.hang or name in self._own)
        ]

    def learn(self, name: str, minimal: Example) -> None:
        """Such a finding stands for the failure of its minimal example, and for no other."""
        self._own[name] = set()
        if minimal.failure:
            self._own[name] = set(map(self._mark, _parts(minimal.failure)))

    def _mark(self, part: Failure) -> tuple[object, ...]:
        if part.difference:
            return part.difference, words(re.split(" (differs|has|holds|is) ", part.message)[0])
        place = _place(self._property, part)
        return part.type, place and (place.file, place.function), words(part.message)

    def _covers(self, name: str, part: Failure) -> bool:
        own = name not in self._own or self._mark(part) in self._own[name]
        return own and not self._property.file.known[name].departure(part, self._property.folder)

    def cause_of(self, example: Example) -> tuple[str, str] | None:
        """The id of the finding that an example belongs to, and its cause in words."""
        prop, failure = self._property, example.failure
        if not (example.is_finding and failure):
            return None
        knowns = {n: k for n, k in prop.file.known.items() if k.applies_to(example.labels)}
        covering = [
            next((name for name in knowns if self._covers(name, part)), "")
            for part in _parts(failure)
        ]
        if all(covering):
            return covering[0], knowns[covering[0]].cause
        if is_comparison(failure):
            what = f"{failure.message.partition(':')[0]} against the reference"
        elif place := _place(prop, failure):
            what = f"{failure.type} in {place.file}:{place.function}"
        elif failure.frames:
            what = f"{failure.type} in {failure.frames[-1]}"
        else:
            what = failure.type
        cause = "; ".join([what, *self.region(example.config)])
        return f"new-{digest(cause)[:8]}", cause

    def add(self, example: Example) -> Finding | None:
        """Count an example. Returns its finding, if it is the first with that cause."""
        record, cause, skipped = self.record, self.cause_of(example), example.outcome == "skipped"
        record.examples += 1
        record.tried.append(
            Tried(
                config=example.config.model_dump(mode="json"),
                labels=dict(example.labels),
                outcome=example.outcome,
                finding=cause[0] if cause else None,
                predicted=example.predicted,
                need=example.trial.reason if skipped else None,
            )
        )
        if not skipped:
            for axis, label in example.labels.items():
                record.coverage[axis][label] += 1
        if not cause:
            return None
        if earlier := next((each for each in record.findings if each.id == cause[0]), None):
            earlier.examples += 1
            return None
        record.findings.append(self._finding(example, *cause))
        return record.findings[-1]

    def improve(self, finding: Finding, example: Example) -> bool:
        """Make this the finding's example, if it has the same cause."""
        if self.cause_of(example) != (finding.id, finding.cause):
            return False
        simpler = self._finding(example, finding.id, finding.cause)
        for field in ("outcome", "config", "error", "replay"):
            setattr(finding, field, getattr(simpler, field))
        return True

    def _finding(self, example: Example, name: str, cause: str) -> Finding:
        assert example.failure
        prop, config = self._property, example.config
        return Finding(
            id=name,
            known=name in prop.file.known,
            outcome=example.outcome,
            cause=cause,
            config=config.model_dump(mode="json"),
            shrunk=False,
            error=ErrorRecord.of(example.failure),
            examples=1,
            replay=shlex.join(
                ["shardcase", "explore", called(prop), *self._options, "--replay", config.brief]
            ),
        )
