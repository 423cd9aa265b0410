"""table.json: one outcome for every row and column of a property's table."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pydantic import Field

from shardcase.errors import Exit
from shardcase.launch.options import Device
from shardcase.results.schema import Document, Record

CellOutcome = Literal["right", "refused", "crash", "hang", "wrong", "gap", "skipped", "unfinished"]
WORDS: dict[CellOutcome, str] = {
    "right": "right",
    "refused": "refused",
    "crash": "crashes",
    "hang": "hangs",
    "wrong": "silently wrong",
    "gap": "our gap",
    "skipped": "does not apply",
    "unfinished": "unfinished",
}


class Cell(Record):
    outcome: CellOutcome
    """`gap`: the row's control could not be set up, which says nothing about the library.
    `unfinished`: the machine was too slow, or could not run it."""
    finding: str | None = None
    """A known finding's name, or a new one's id."""
    detail: str | None = None
    """The first line of the error, or what the cell needs."""

    @property
    def is_new(self) -> bool:
        return bool(self.finding and self.finding.startswith("new-"))

    def __str__(self) -> str:
        if self.finding:
            return f"{WORDS[self.outcome]} ({self.finding})"
        return WORDS[self.outcome]


class Changed(NamedTuple):
    row: str
    column: str
    before: Cell | None
    """None if the earlier releases had no such row."""
    after: Cell | None


class Table(Document):
    FILES = ("table.json", "table.html", "table.md")

    id: str
    """The property's."""
    device: Device | None = None
    releases: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For each environment, the versions of the packages that it asks for."""
    options: list[str] = Field(default_factory=list)
    """The words that a replay needs in order to get the same environments."""
    rows: list[str] = Field(default_factory=list)
    columns: list[str] = Field(default_factory=list)
    cells: dict[str, dict[str, Cell]] = Field(default_factory=dict)
    """By row, and then by column."""
    seconds: float = 0
    """Spent on its cells, with the imports, over all the runs that made it."""

    def each(self) -> Iterator[tuple[str, str, Cell]]:
        for row, cells in self.cells.items():
            for column, cell in cells.items():
                yield row, column, cell

    @property
    def is_full(self) -> bool:
        finished = sum(cell.outcome != "unfinished" for _, _, cell in self.each())
        return finished == len(self.rows) * len(self.columns)

    def counts(self, column: str) -> Counter[CellOutcome]:
        return Counter(cell.outcome for _, its, cell in self.each() if its == column)

    def changes_since(self, earlier: "Table") -> list[Changed]:
        """A cell that did not run here is no change, but a row that the library dropped is."""
        changes = []
        for row, column, after in self.each():
            before = earlier.cells.get(row, {}).get(column)
            if after.outcome != "unfinished" and (before is None or str(before) != str(after)):
                changes.append(Changed(row, column, before, after))
        for row, column, before in earlier.each():
            if self.rows and row not in self.rows:
                changes.append(Changed(row, column, before, None))
        return changes

    def exit_code(self) -> Exit:
        cells = [cell for _, _, cell in self.each()]
        if any(cell.is_new for cell in cells):
            return Exit.UNEXPECTED
        outcomes = {cell.outcome for cell in cells}
        if self.incomplete or "unfinished" in outcomes or outcomes <= {"gap", "skipped"}:
            return Exit.COULD_NOT_RUN
        return Exit.AS_EXPECTED
