"""The search: Hypothesis proposes configurations, and shrinks the first of each new cause."""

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
from shardcase.results.schema import Finding
from shardcase.running.runner import Runner

# Under Hypothesis's own limit, at which it prints a warning.
_SHRINK_SECONDS = 240
# After ten examples Hypothesis turns to near copies of each. At a second apiece, variety is worth
# more, so the search is a series of short rounds.
_ROUND = 10
_BARREN_ROUNDS = 20
"""After so many in a row with no new configuration, the space counts as exhausted."""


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
        self._deadline = self._shrink_deadline = math.inf
        self._shrinking: tuple[Finding, list[str]] | None = None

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
            if environment := example.trial.environment:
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
        _ = self._controls  # now, since one search of Hypothesis cannot run inside another
        database = limits.database and DirectoryBasedExampleDatabase(limits.database)
        key = self._property.id.encode()
        kept = sorted(database.fetch(key)) if database else []
        for value in kept:
            with contextlib.suppress(BadInput):  # it may be from before the space changed
                self.count(self._property.parse(value, "--database"))
        random, barren = Random(self.record.seed), 0
        try:
            while barren < _BARREN_ROUNDS and not self._spent(limits):
                barren += 1
                if self._round(limits, random):
                    barren = 0
        finally:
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

    def _round(self, limits: Limits, random: Random) -> bool:
        """Generate as far as one new cause, and shrink it. False if no example was new."""
        before, self._shrinking = self.record.examples, None
        settings = hypothesis.settings(
            max_examples=_ROUND,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
            database=None,
            deadline=None,
            derandomize=False,
        )

        def condition(config: Configuration) -> bool:
            interruption.raise_if_received()
            try:
                if self._shrinking:
                    return self._shrinks(config)
                return self._opens(config, limits)
            except Exception as error:
                raise _Stop from error

        strategy = self._property.space.configurations()
        try:
            hypothesis.find(strategy, condition, settings=settings, random=random)
        except NoSuchExample:
            pass
        except _Stop as stop:
            if stop.__cause__:
                raise stop.__cause__ from None
        else:
            self.record.findings[-1].shrunk = True
        finally:
            interruption.raise_if_received()
        self._changed()
        return self.record.examples > before

    def _opens(self, config: Configuration, limits: Limits) -> bool:
        """Whether this example is the first of a new finding."""
        if self._spent(limits):
            raise _Stop
        finding = self.count(config)
        self._deadline = min(self._deadline, time.monotonic() + limits.seconds)
        if finding and not finding.known:
            self._shrinking = finding, self._findings.region(config)
            self._shrink_deadline = min(self._deadline, time.monotonic() + _SHRINK_SECONDS)
        return self._shrinking is not None

    def _shrinks(self, config: Configuration) -> bool:
        assert self._shrinking
        finding, region = self._shrinking
        if time.monotonic() >= self._shrink_deadline:
            raise _Stop
        # Another region is another cause, which is known without starting any rank.
        same = self._findings.region(config) == region
        return same and self._findings.improve(finding, self.example(config))
