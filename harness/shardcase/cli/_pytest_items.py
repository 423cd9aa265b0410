"""Each variant of a case, and each property, as a pytest item."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from shardcase._support.masking import masked
from shardcase.corpus.loading import load_case, load_property
from shardcase.errors import ShardcaseError
from shardcase.explore.command import Limits, PropertyTask
from shardcase.reporting import terminal
from shardcase.results.schema import Explored
from shardcase.running.runner import Runner, Settings
from shardcase.running.schedule import batches
from shardcase.running.variants import VariantTask, tasks_of

_RUNNER = pytest.StashKey[Runner]()
_LONG_SEARCH = 300


def _runner(config: pytest.Config) -> Runner:
    if _RUNNER not in config.stash:
        given = config.option
        settings = Settings.checked(
            given.shardcase_device,
            given.shardcase_launcher,
            given.shardcase_python,
            given.shardcase_download,
        )
        config.stash[_RUNNER] = Runner(settings, print)
        config.add_cleanup(config.stash[_RUNNER].close)
    return config.stash[_RUNNER]


class CaseCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            case = load_case(self.path.parent)
        except ShardcaseError as error:
            # A failing item, because an error in collection would stop the other cases.
            yield BrokenCase.from_parent(self, name="case.toml", error=error)
            return
        tag = self.config.option.shardcase_tag
        if case.file.deprecated or (tag and tag not in case.file.tags):
            return
        for batch in batches(tasks_of([case])):
            for task in batch:
                yield VariantItem.from_parent(self, name=task.variant, task=task)


class BrokenCase(pytest.Item):
    def __init__(self, *, error: ShardcaseError, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._error = error

    def runtest(self) -> None:
        pytest.fail(str(self._error), pytrace=False)


class VariantItem(pytest.Item):
    def __init__(self, *, task: VariantTask, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._task = task
        role = task.case.file.variants[task.variant].role
        self.extra_keyword_matches.update([task.case.id, role])

    def runtest(self) -> None:
        try:
            runner = _runner(self.config)
        except ShardcaseError as error:
            raise pytest.fail.Exception(masked(str(error)), pytrace=False) from None
        finished = self._task.run(runner)
        result = finished.result
        if result.verdict == "skipped":
            pytest.skip(result.reason or "")
        if not result.as_expected:
            for rank, log in enumerate(result.phases[-1].logs if result.phases else ()):
                self.add_report_section("call", f"rank {rank}", masked(finished.logs[log]))
            lines = [
                f"{label}: {text}"
                for label, text in terminal.details(self._task.case, result)
                if text
            ]
            pytest.fail("\n".join([f"{result.name}: {result.verdict}", *lines]), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self._task.name


class PropertyCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        item = PropertyItem.from_parent(self, name=self.path.parent.name)
        with contextlib.suppress(ShardcaseError):  # running the item reports it
            if (
                load_property(self.path.parent).file.slow
                and not self.config.option.shardcase_database
            ):
                item.add_marker("slow")
        yield item


class PropertyItem(pytest.Item):
    def runtest(self) -> None:
        try:
            record = self._search()
        except ShardcaseError as error:
            raise pytest.fail.Exception(masked(str(error)), pytrace=False) from None
        lines = [record.problem] if record.problem else []
        for finding in record.new_findings:
            lines += [
                f"{label}: {text}" for label, text in terminal.finding_details(finding) if text
            ]
            lines += [f"replay: {finding.replay}", ""]
        if record.skipped or {each.outcome for each in record.tried} == {"skipped"}:
            pytest.skip(record.problem or "")
        if lines:
            heading = f"{self.name}: seed {record.seed}, examples {terminal.summary(record)}"
            pytest.fail(masked("\n".join([heading, *lines])), pytrace=False)

    def _search(self) -> Explored:
        prop, database = load_property(self.path.parent), self.config.option.shardcase_database
        limits = Limits(_LONG_SEARCH if database else prop.file.quick_examples, database=database)
        seed = secrets.randbelow(2**31) if database else 0
        return PropertyTask(prop, limits, seed).run(_runner(self.config))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
