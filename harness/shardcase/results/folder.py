"""A run folder: results.json and junit.xml, whole after every result, and the ranks' logs."""

import json
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shardcase.cases.loading import Case
from shardcase.files import write_atomically
from shardcase.paths import built_in_cases
from shardcase.redaction import redacted, redactor
from shardcase.results.claims import claimed, unique_name
from shardcase.results.junit import junit
from shardcase.results.schema import CaseRecord, Host, Run, now
from shardcase.runner import Finished

DEFAULT_ROOT = Path("results", "runs")
RESULTS = "results.json"
_JUNIT = "junit.xml"
_LOGS = "rank-logs"


def public(value: Any) -> Any:
    """A JSON value with every string in it redacted."""
    redact = redactor()

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        return redact(value) if isinstance(value, str) else value

    return walk(value)


class RunFolder:
    """Collects one run. It never overwrites another run, finished or under way."""

    def __init__(self, out: Path | None, cases: Sequence[Case]) -> None:
        self.run = Run(shardcase=version("shardcase"), started=now(), host=Host.this())
        for case in cases:
            record = CaseRecord.model_validate(case.file, from_attributes=True)
            record.private = case.folder.parent != built_in_cases()
            self.run.cases[case.id] = record
        self._order = [f"{case.id}/{variant}" for case in cases for variant in case.file.variants]
        self._writing = threading.Lock()
        self._claim = ExitStack()
        self.path = self._claim.enter_context(
            claimed(out or DEFAULT_ROOT / unique_name(), [RESULTS, _JUNIT, _LOGS])
        )
        self._save()

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            with self._writing:
                if kind is None:
                    self.run.finished = now()
                    self._save()
        finally:
            self._claim.close()

    def add(self, finished: Finished) -> None:
        result = finished.result
        for index, (phase, logs) in enumerate(zip(result.phases, finished.logs, strict=True), 1):
            stem = f"{_LOGS}/{result.name}/{index}-{phase.function}"
            phase.logs = [f"{stem}-rank{rank}.log" for rank in range(len(logs))]
            for name, log in zip(phase.logs, logs, strict=True):
                write_atomically(self.path / name, redacted(log))
        with self._writing:
            if result.environment and finished.environment:
                self.run.environments[result.environment] = finished.environment
            self.run.results.append(result)
            self.run.results.sort(key=lambda each: self._order.index(each.name))
            self._save()

    def document(self) -> Any:
        return public(self.run.model_dump(mode="json"))

    def _save(self) -> None:
        document = self.document()
        write_atomically(self.path / RESULTS, json.dumps(document, indent=1) + "\n")
        write_atomically(self.path / _JUNIT, junit(Run.model_validate(document)))
