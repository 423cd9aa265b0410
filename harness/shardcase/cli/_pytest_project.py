"""Each verification in a pyproject.toml, as a pytest item."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from shardcase._support.masking import masked
from shardcase.cli._pytest_items import BrokenCase
from shardcase.errors import ShardcaseError
from shardcase.reporting.verification import text
from shardcase.verify import remembered
from shardcase.verify.remembered import Entry


class ProjectCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            entries = remembered.read(self.path)
        except ShardcaseError as error:
            yield BrokenCase.from_parent(self, name="tool.shardcase", error=error)
            return
        for name, entry in entries.items():
            yield VerificationItem.from_parent(self, name=name, entry=entry)


class VerificationItem(pytest.Item):
    def __init__(self, *, entry: Entry, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._entry = entry
        self.extra_keyword_matches.add("verify")

    def runtest(self) -> None:
        entry, options = self._entry.model_copy(), self.config.option
        if options.shardcase_device != "auto":
            entry.device = options.shardcase_device
        if options.shardcase_launcher != "fork":
            entry.launcher = options.shardcase_launcher
        if options.shardcase_python:
            entry.python = remembered.from_anywhere(options.shardcase_python)
        try:
            with remembered.beside(self.path):
                verification = entry.verify(entry.request(), print).document
        except ShardcaseError as error:
            raise pytest.fail.Exception(masked(str(error)), pytrace=False) from None
        if verification.exit_code():
            pytest.fail(masked(text(verification)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"verify {self.name}"
