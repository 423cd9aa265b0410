"""The search: Hypothesis draws configurations, and shrinks the first of each new cause.

It draws far more than are run, and steering.py chooses among them.
"""

import contextlib
import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random

import hypothesis
from hypothesis.database import DirectoryBasedExampleDatabase
from hypothesis.errors import NoSuchExample

from shardcase._support import interruption
from shardcase.corpus.loading import Property
from shardcase.environments.spec import name_of
from shardcase.errors import BadInput, CouldNotRun, UnmetNeed
from shardcase.explore.examples import Example, Findings, attempt
from shardcase.explore.schema import Configuration
from shardcase.explore.steering import Steering
from shardcase.results.schema import Finding
from shardcase.running.runner import Runner

# Under Hypothesis's own limit, at which it prints a warning.
_SHRINK_SECONDS = 240
# After ten draws Hypothesis turns to near copies of each. Variety is worth more, so it draws in a
# series of short rounds.
_ROUND = 10
_BARREN_ROUNDS = 20
"""After so many in a row with no new configuration, the space counts as exhausted."""
_DRAWS = 12
"""For each example."""
_AHEAD = 100
"""The search has drawn for so many examples more than it has run."""
_CONFIRM_EVERY = 3
"""One example in so many confirms a known finding, so that a short search also searches."""


@dataclass(frozen=True)
class Limits:
    examples: int
    seconds: float = math.inf
    """No example starts later than this after the first, and no shrinking goes on."""
    database: Path | None = None
    """Keeps each new finding's configuration, to be tried first until it is mended or known."""

    def __post_init__(self) -> None:
        if not self.seconds > 0:
            raise BadInput(f"--budget: {self.seconds:g} is not a positive number of seconds.")
        if self.database and self.database.exists() and not self.database.is_dir():
            raise BadInput(f"--database: {self.database} is a file. Name a folder.")


class _Stop(BaseException):
    """Leaves Hypothesis, which would take an Exception for a finding."""


class Search:
    """As a context manager it records a CouldNotRun as the `problem`."""

    def __init__(
        self,
        prop: Property,
        runner: Runner,
        findings: Findings,
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self._property, self._runner, self._findings = prop, runner, findings
        self.record, self._changed = findings.record, changed
        self._examples: dict[str, Example] = {}
        self._seconds: dict[str, float] = {}
        self._counted: set[str] = set()
        self._deadline = math.inf
        self._random = Random(self.record.seed)
        self._steering = Steering(prop, self._random)
        self._draws = self._barren = 0

    def __enter__(self) -> "Search":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, CouldNotRun):
            self.record.problem = str(error)
            self.record.skipped = isinstance(error, UnmetNeed)
        elif self.record.tried and not self.record.launcher:
            self.record.problem = f"Every example was skipped: {self.record.tried[0].need}."
        return isinstance(error, CouldNotRun)

    def example(self, config: Configuration) -> Example:
        """None is run twice, so Hypothesis never sees a flaky one."""
        prop, record = self._property, self.record
        if not record.version:
            runtime = self._runner.runtime(prop.spec)
            record.device = runtime.device
            record.version = runtime.interpreter.version_of(prop.file.library)
            if not record.version:
                raise CouldNotRun(f"{runtime.interpreter.path} has no {prop.file.library}.")
        if config.brief not in self._examples:
            began = time.monotonic()
            example = self._examples[config.brief] = attempt(self._runner, prop, config)
            environment = example.trial.environment
            if environment and prop.spec_of(config) == prop.spec:
                record.version = environment.packages[name_of(prop.file.library)]
            seconds = time.monotonic() - began
            if not record.launcher:  # the first example also waits for the server
                seconds = sum(outcome.seconds for outcome in example.trial.outcomes)
            self._seconds[config.brief] = seconds
            for outcome in example.trial.outcomes:
                record.launcher, record.shims = outcome.launcher, example.trial.shims
                record.backends = sorted({*record.backends, outcome.placement.backend})
                record.shares_gpus |= outcome.placement.shares_gpus
            for name in self._findings.unlearned(example):
                self._findings.learn(name, self.example(prop.minimal(name)))
        return self._examples[config.brief]

    def count(self, config: Configuration) -> Finding | None:
        """Try an example. Returns its finding, if it is the first with that cause."""
        if config.brief in self._counted:
            return None
        if self._is_new(example := self.example(config)):
            self._require_a_control()
        finding = self._findings.add(example)
        self._counted.add(config.brief)
        self._steering.note(config, self.record.tried[-1])
        self.record.seconds = round(self.record.seconds + self._seconds[config.brief], 3)
        if finding and finding.known:
            finding.shrunk = config == self._property.minimal(finding.id)
        self._changed()
        return finding

    def _is_new(self, example: Example) -> bool:
        cause = self._findings.cause_of(example)
        return bool(cause and cause[0] not in self._property.file.known)

    @cached_property
    def _controls(self) -> list[Configuration]:
        """The simplest configuration, and the one that the property calls healthy."""
        prop, quiet = self._property, hypothesis.Verbosity.quiet
        settings = hypothesis.settings(database=None, verbosity=quiet)
        try:
            found = [
                hypothesis.find(prop.space.configurations(), lambda _: True, settings=settings)
            ]
        finally:
            interruption.raise_if_received()
        if prop.file.healthy is not None:
            found.append(prop.parse(prop.file.healthy, f"{prop.folder}/property.toml: healthy"))
        return found

    def _require_a_control(self) -> None:
        """What fails for every configuration, such as a download, is no finding about any."""
        if all(self._is_new(self.example(config)) for config in self._controls):
            failure = self.example(simplest := self._controls[0]).failure
            raise CouldNotRun(
                f"{self._property.id}: even its simplest example, {simplest.brief}, fails: "
                f"{failure and failure.headline}"
            )

    def run(self, limits: Limits) -> None:
        database = limits.database and DirectoryBasedExampleDatabase(limits.database)
        key = self._property.id.encode()
        kept = sorted(database.fetch(key)) if database else []
        for value in kept:
            with contextlib.suppress(BadInput):  # it may be from before the space changed
                self.count(self._property.parse(value, "--database"))
        try:
            self._search(limits)
        finally:
            self.record.pairs = self._steering.pairs()
            if database:
                new = [json.dumps(each.config).encode() for each in self.record.new_findings]
                for value in {*kept} - {*new}:
                    database.delete(key, value)
                for value in new:
                    database.save(key, value)
        # A known finding was shrunk when it was listed, so one run shows whether that still holds.
        for finding in self.record.findings:
            if finding.known and not finding.shrunk and time.monotonic() < self._deadline:
                minimal = self.example(self._property.minimal(finding.id))
                finding.shrunk = self._findings.improve(finding, minimal)

    def _spent(self, limits: Limits) -> bool:
        return self.record.examples >= limits.examples or time.monotonic() >= self._deadline

    def _search(self, limits: Limits) -> None:
        if self._spent(limits):
            return
        simplest = self._controls[0]
        finding = self.count(simplest)
        self._deadline = time.monotonic() + limits.seconds
        if finding and not finding.known:
            finding.shrunk = True
        unconfirmed = list(self._property.file.known)
        self._random.shuffle(unconfirmed)
        while True:
            self._draw(limits)
            if self._spent(limits):
                return
            exhausted = not self._steering.has_candidates
            if unconfirmed and (exhausted or self.record.examples % _CONFIRM_EVERY == 1):
                self._confirm(unconfirmed.pop())
            elif exhausted:
                return
            else:
                candidate = self._steering.choose()
                finding = self.count(candidate.config)
                if finding and not finding.known:
                    self._shrink(finding, candidate.config, candidate.seed)
                    self._avoid(finding)

    def _confirm(self, name: str) -> None:
        """Run a known finding's minimal configuration. What is gone need not be avoided."""
        self.count(config := self._property.minimal(name))
        example = self.example(config)
        cause = self._findings.cause_of(example)
        if example.outcome != "skipped" and not (cause and cause[0] == name):
            self.record.absent.append(name)
            if not cause:  # another finding may only hide it
                self._steering.forget(name)

    def _avoid(self, finding: Finding) -> None:
        """A new finding is taken to need each label in which it differs from the simplest."""
        prop = self._property
        simplest = prop.labels(self._controls[0])
        labels = prop.labels(prop.parse(finding.config, finding.id))
        when = {axis: [label] for axis, label in labels.items() if label != simplest[axis]}
        if when:
            self._steering.avoid(finding.id, when)

    def _draw(self, limits: Limits) -> None:
        """Give the steering enough candidates to choose from."""
        wanted = _DRAWS * min(limits.examples, self.record.examples + _AHEAD)
        drawn: list[Configuration] = []

        def keep(config: Configuration) -> bool:
            drawn.append(config)
            return False

        while self._barren < _BARREN_ROUNDS and not self._spent(limits):
            if self._steering.has_candidates and self._draws >= wanted:
                return
            seed = self._random.getrandbits(64)
            self._round(seed, keep)
            self._draws += _ROUND
            self._barren += 1
            for config in drawn:
                if self._steering.offer(config, seed):
                    self._barren = 0
            drawn.clear()

    def _shrink(self, finding: Finding, first: Configuration, seed: int) -> None:
        """Hypothesis shrinks only what it has just drawn, so this repeats the round of `first`."""
        deadline = min(self._deadline, time.monotonic() + _SHRINK_SECONDS)
        region, reached = self._findings.region(first), False

        def shows_it(config: Configuration) -> bool:
            nonlocal reached
            if not reached and config == first:
                reached = True
                return True
            # Hypothesis remembers each answer, so one that shrinking may ask for must be true.
            if not reached and not _is_between(config, self._controls[0], first):
                return False
            if time.monotonic() >= deadline:
                raise _Stop
            # Another region is another cause, which is known without starting any rank.
            same = self._findings.region(config) == region
            shows = same and self._findings.improve(finding, self.example(config))
            reached |= shows
            return shows

        finding.shrunk = self._round(seed, shows_it)
        self._changed()

    def _round(self, seed: int, condition: Callable[[Configuration], bool]) -> bool:
        """Draw until the condition holds, and shrink. False if it never did, or raised _Stop."""
        settings = hypothesis.settings(
            max_examples=_ROUND,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
            database=None,
            deadline=None,
            derandomize=False,
        )

        def guarded(config: Configuration) -> bool:
            interruption.raise_if_received()
            try:
                return condition(config)
            except Exception as error:
                raise _Stop from error

        strategy = self._property.space.configurations()
        try:
            hypothesis.find(strategy, guarded, settings=settings, random=Random(seed))
        except NoSuchExample:
            return False
        except _Stop as stop:
            if stop.__cause__:
                raise stop.__cause__ from None
            return False
        finally:
            interruption.raise_if_received()
        return True


def _is_between(config: Configuration, simplest: Configuration, first: Configuration) -> bool:
    """Whether each of its values is the simplest, or is `first`'s, or is a smaller number."""
    least, most = simplest.model_dump(), first.model_dump()
    for name, value in config.model_dump().items():
        is_smaller = type(value) is int and type(most[name]) is int and value < most[name]
        if not is_smaller and value not in (least[name], most[name]):
            return False
    return True
