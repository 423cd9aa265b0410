"""A property's table as a page, and as a summary with the cells that have changed."""

import shlex
from collections import defaultdict
from pathlib import Path

import jinja2

from shardcase._support.files import write_atomically
from shardcase.corpus.catalogue import called
from shardcase.corpus.loading import Property
from shardcase.results.folder import read
from shardcase.results.table import WORDS, Changed, Table

_ROWS_NAMED = 12


def stored(prop: Property) -> Table | None:
    """The table of the pinned releases, which is kept in the property's folder."""
    return read(prop.folder, Table)


def replay(prop: Property, table: Table, row: str, column: str) -> str:
    config = prop.cell(row, column).brief
    return shlex.join(["shardcase", "explore", called(prop), *table.options, "--replay", config])


def page(prop: Property, table: Table, earlier: Table | None = None) -> str:
    """One file of HTML, which needs no network. Cells that differ from `earlier` are marked."""
    changes = table.changes_since(earlier) if earlier else []
    before = {(change.row, change.column): change.before or "absent" for change in changes}
    cells = {
        row: {
            column: {
                "outcome": cell.outcome,
                "finding": cell.finding,
                "detail": cell.detail,
                "before": str(before.get((row, column), "")),
                "replay": replay(prop, table, row, column),
            }
            for column, cell in columns.items()
        }
        for row, columns in table.cells.items()
    }
    known = {
        name: each.model_dump(include={"cause", "kind", "remedy", "source"})
        for name, each in prop.file.known.items()
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("shardcase.reporting"),
        autoescape=True,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("table.html.jinja").render(
        title=prop.file.title,
        table=table,
        releases=_releases(table),
        words=WORDS,
        cells=cells,
        known=known,
        changed=len(changes),
    )


def _releases(table: Table) -> str:
    environments = (
        ", ".join(f"{package} {version}" for package, version in packages.items())
        for packages in table.releases.values()
    )
    return ". In another environment: ".join(environments)


def totals(table: Table) -> str:
    """In Markdown: how many cells of each column have each outcome."""
    counts = {column: table.counts(column) for column in table.columns}
    outcomes = [outcome for outcome in WORDS if any(each[outcome] for each in counts.values())]
    rows = [["Use", *(WORDS[outcome].capitalize() for outcome in outcomes)]]
    rows.append(["---", *("---:" for _ in outcomes)])
    for column, count in counts.items():
        if count:
            rows.append([f"`{column}`", *(str(count[outcome]) for outcome in outcomes)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def summary(prop: Property, table: Table, earlier: Table | None) -> str:
    """In Markdown. Cells that changed in one way, or share a new finding, take one entry."""
    blocks = [f"## The table of {table.id}", f"{_releases(table)}.", totals(table)]
    new: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for row, column, cell in table.each():
        if cell.finding and cell.is_new:
            new[cell.finding].append((row, column))
    if new:
        blocks.append("### New findings")
    for finding, places in new.items():
        row, column = places[0]
        blocks.append(
            f"`{finding}`, under `{column}`: {_some([row for row, _ in places])}. "
            f"{table.cells[row][column].detail}"
        )
        blocks.append(f"```sh\n{replay(prop, table, row, column)}\n```")
    if earlier:
        blocks += ["### Changes from the stored table", _changes(table.changes_since(earlier))]
    return "\n\n".join(blocks) + "\n"


def _changes(changes: list[Changed]) -> str:
    alike: dict[str, list[str]] = defaultdict(list)
    for row, column, before, after in changes:
        if before and after:
            alike[f"`{column}` was {before}, and now: **{after}**"].append(row)
        elif after:
            alike[f"`{column}` of a new row: **{after}**"].append(row)
        elif row not in alike["No longer in the library"]:
            alike["No longer in the library"].append(row)
    return "\n".join(f"- {how}: {_some(rows)}" for how, rows in alike.items()) or "None."


def _some(rows: list[str]) -> str:
    named = ", ".join(rows[:_ROWS_NAMED])
    if len(rows) > _ROWS_NAMED:
        return f"{named} and {len(rows) - _ROWS_NAMED} more"
    return named


def write(prop: Property, table: Table, folder: Path) -> str:
    """Puts the page and the summary beside table.json, and returns the summary."""
    earlier = stored(prop)
    text = summary(prop, table, earlier)
    write_atomically(folder / "table.html", page(prop, table, earlier))
    write_atomically(folder / "table.md", text)
    return text
