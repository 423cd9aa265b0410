"""`explore --sweep`: every cell of a property's table, in place of a search.

Each cell is an ordinary example. Ranks that have just passed one take the next of the same column,
with warm caches. Any failure ends them, so whatever a cell does to them costs that cell alone.
"""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from shardcase._support import interruption, ownership
from shardcase.corpus.loading import Property
from shardcase.corpus.schema import Configuration, Phase
from shardcase.environments.spec import name_of
from shardcase.errors import BadInput, CouldNotRun, unknown
from shardcase.explore.examples import Example, Findings, attempt
from shardcase.results.folder import RunFolder, read
from shardcase.results.schema import ExampleOutcome
from shardcase.results.table import WORDS, Cell, CellOutcome, Table
from shardcase.running.judge import Subject
from shardcase.running.runner import Runner

_CELLS_FOR_RANKS = 4
"""Each leaves process groups behind, whose polling threads soon cost more than new ranks."""
_OUTCOMES: dict[ExampleOutcome, CellOutcome] = {
    "passed": "right",
    "refused": "refused",
    "skipped": "skipped",
    "wrong": "wrong",
    "crash": "crash",
    "unclear": "crash",
    "mispredicted": "crash",
    "hang": "hang",
    "unproven": "unfinished",
}


def sweep(
    prop: Property,
    runner: Runner,
    out: Path,
    options: Sequence[str] = (),
    only: Sequence[str] = (),
    finished: Callable[[str, str, Cell], None] = lambda *_: None,
) -> RunFolder[Table]:
    """Fills the table in `out`, going on from an unfinished one of the same releases.

    `only` names rows, columns or outcomes. Those cells run, and the others stay as they are.
    """
    if not prop.file.table:
        raise BadInput(f"--sweep: {prop.id} has no table. The property architectures has one.")
    table = Table.begun(id=prop.id, options=list(options))
    table.columns = prop.file.coverage[prop.file.table.columns]
    earlier = read(out, Table)
    began = time.monotonic()
    table.rows = _rows(prop, runner)
    _note_releases(table, prop, runner)
    if earlier and _continues(table, earlier) and (only or not earlier.is_full):
        table.cells, table.seconds = earlier.cells, earlier.seconds
    if only:
        due = _chosen(table, only)
    else:
        due = [(row, column) for column in table.columns for row in table.rows]
        due = [place for place in due if _outcome_at(table, *place) in (None, "unfinished")]
    ranks = _Ranks(prop, runner)
    before, folder = table.seconds, RunFolder(out, table)
    try:
        with folder:
            for row, column in due:
                interruption.raise_if_received()
                cells = _row_with(table, ranks, row, column)
                with folder.changing:
                    table.cells[row] = cells
                    table.seconds = round(before + time.monotonic() - began, 1)
                folder.save(urgent=False)
                finished(row, column, cells[column])
    except KeyboardInterrupt:
        pass  # the folder now says that it was interrupted
    return folder


def _rows(prop: Property, runner: Runner) -> list[str]:
    runtime = runner.runtime(prop.spec)
    with ownership.scratch(runtime.pool.session.folder, prefix="rows") as scratch:
        file = scratch / "rows.json"
        phase = Phase(function="rows", params={"file": str(file)})
        trial = runner.run(Subject(prop.spec, prop.scenario, [phase], prop.file.timeout, proofs=()))
        if trial.verdict != "passed":
            raise CouldNotRun(f"{prop.id} could not list its rows: {trial.reason}")
        rows: list[str] = json.loads(file.read_bytes())
    return rows


def _note_releases(table: Table, prop: Property, runner: Runner) -> None:
    specs = list(prop.environments.values())
    for name, spec in prop.environments.items():
        try:
            runtime = runner.runtime(spec, beside=specs)
        except CouldNotRun:
            continue  # each of its cells will say why
        asked, has = map(name_of, spec.requirements), runtime.interpreter.packages
        table.releases[name] = {package: has[package] for package in asked if package in has}
        table.device = runtime.device


def _continues(table: Table, earlier: Table) -> bool:
    same = ("id", "shardcase", "device", "releases", "options", "columns")
    return all(getattr(table, field) == getattr(earlier, field) for field in same)


def _outcome_at(table: Table, row: str, column: str) -> CellOutcome | None:
    cell = table.cells.get(row, {}).get(column)
    return cell.outcome if cell else None


def _chosen(table: Table, only: Sequence[str]) -> list[tuple[str, str]]:
    """Words of one kind add cells, and words of different kinds narrow them down."""
    states = [*WORDS, "new"]
    for word in only:
        if word not in (known := [*table.rows, *table.columns, *states]):
            raise unknown("row, column or outcome", word, known)
    rows = [row for row in table.rows if row in only] or table.rows
    columns = [column for column in table.columns if column in only] or table.columns
    places = [(row, column) for column in columns for row in rows]
    if set(only).isdisjoint(states):
        return places
    wanted = {
        (row, column)
        for row, column, cell in table.each()
        if cell.outcome in only or (cell.is_new and "new" in only)
    }
    return [place for place in places if place in wanted]


class _Ranks:
    """Runs cells, on ranks that it keeps while they pass."""

    def __init__(self, prop: Property, runner: Runner) -> None:
        self._property, self._runner = prop, runner
        self._column: str | None = None
        self._passed = 0

    def cell(self, row: str, column: str) -> Cell:
        prop, findings = self._property, Findings(self._property, seed=0)
        config = prop.cell(row, column)
        try:
            # Libraries keep global state, which only the same use is likely to agree with.
            if column != self._column or self._passed >= _CELLS_FOR_RANKS:
                specs = list(prop.environments.values())
                runtime = self._runner.runtime(prop.spec_of(config), beside=specs)
                runtime.pool.start_afresh(reuse=True)
                self._column, self._passed = column, 0
            were_used = self._passed > 0
            example = self._attempt(config)
            if example.is_finding and were_used:  # it counts only if fresh ranks show it too
                example = self._attempt(config)
            for name in findings.unlearned(example):
                findings.learn(name, self._attempt(prop.minimal(name)))
        except CouldNotRun as error:
            return Cell(outcome="unfinished", detail=str(error))
        cell = Cell(outcome=_OUTCOMES[example.outcome])
        if example.outcome == "skipped":
            cell.detail = f"It needs {example.trial.reason}"
        elif example.failure:
            cell.detail = example.failure.headline
        if cause := findings.cause_of(example):
            cell.finding = cause[0]
        return cell

    def _attempt(self, config: Configuration) -> Example:
        passed, self._passed = self._passed, 0
        example = attempt(self._runner, self._property, config)
        if not example.trial.failure:
            self._passed = passed + 1
        return example


def _row_with(table: Table, ranks: _Ranks, row: str, column: str) -> dict[str, Cell]:
    """The row, with that cell filled. Its control runs first, if the table lacks it."""
    cells, control = dict(table.cells.get(row, {})), table.columns[0]
    if column == control or control not in cells:
        cells[control] = ranks.cell(row, control)
        if cells[control].outcome == "skipped":
            cells[control].outcome = "gap"
    if column != control:
        if cells[control].outcome == "gap":
            cells[column] = cells[control].model_copy()
        else:
            cells[column] = ranks.cell(row, column)
    return cells
