"""`explore --sweep`, on a small table about torch itself."""

import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from shardcase.cli import build_app
from shardcase.corpus.catalogue import built_in_properties
from shardcase.corpus.loading import load_property
from shardcase.environments.spec import exact_version, name_of
from shardcase.errors import BadInput
from shardcase.explore.sweep import sweep
from shardcase.reporting import table as pages
from shardcase.results.table import Cell, Table
from shardcase.running.runner import Runner, Settings

ROWS = """
def rows(ctx, file):
    open(file, "w").write('["1", "2"]')


def run("""
CHANGES = [
    ("timeout = 60", 'timeout = 60\ntable = { rows = "width", columns = "mode" }'),
    ("set_up =", 'unsupported = ["size mismatch"]\nset_up ='),
    ('return "the twin is wider" if config.mode == "other" else None', "return None"),
    ("width: int = 1", 'width: str = "1"'),
    ("st.integers(1, 8)", "st.integers(1, 8).map(str)"),
    ("config.width > 4", "int(config.width) > 4"),
    ("    saved, loaded =", "    width = int(width)\n    saved, loaded ="),
    ("def run(", ROWS),
]
WRONG = 'if width == 2 and mode == "odd": loaded.bias.data += 1'


@pytest.fixture
def swept(write_property, runtimes, monkeypatch, tmp_path):
    """Returns the table, and the cells that ran."""
    used = set()

    def runtime(*args, **kwargs):
        used.add(made := runtimes(*args, **kwargs))
        return made

    monkeypatch.setattr("shardcase.running.runner.Runtime", runtime)

    def run(*fault, stop_after=None, changes=(), **options):
        prop, ran = load_property(write_property(*fault, changes=[*CHANGES, *changes])), []

        def finished(row, column, cell):
            ran.append(f"{row} {column}")
            if len(ran) == stop_after:
                raise KeyboardInterrupt

        runner = Runner(Settings(device="cpu"))
        return sweep(prop, runner, tmp_path / "out", finished=finished, **options).document, ran

    yield run
    for runtime in used:  # other tests share its server, and expect fresh ranks
        runtime.pool.start_afresh(reuse=False)


def outcomes(table):
    return [[cell.outcome for cell in cells.values()] for cells in table.cells.values()]


def test_an_interrupted_sweep_goes_on_where_it_stopped(swept):
    table, ran = swept(WRONG, stop_after=3)
    assert (table.interrupted, table.exit_code(), len(ran)) == (True, 3, 3)
    table, ran = swept(WRONG)
    assert ran == ["2 odd", "1 other", "2 other"]
    assert outcomes(table) == [["right", "right", "refused"], ["right", "wrong", "refused"]]
    assert table.exit_code() == 1
    table, ran = swept(only=["new"])  # the fault is mended
    assert (ran, table.exit_code(), table.is_full) == (["2 odd"], 0, True)


def test_a_killed_rank_costs_one_cell_and_a_row_without_a_control_is_our_gap(swept):
    table, _ = swept(
        'if width == 1 and mode == "odd": os.kill(os.getpid(), 9)',
        'if width == 2: raise __import__("unittest").SkipTest("a package")',
    )
    assert outcomes(table) == [["right", "crash", "refused"], ["gap"] * 3]
    assert "SIGKILL" in table.cells["1"]["odd"].detail
    assert table.cells["2"]["odd"].detail == "It needs a package"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "outcome", "cause"),
    [
        ("torch.futures.Future().wait()", "hang", "Hang"),
        ("while True: pass", "unfinished", "it is slow, not hung"),
        ("loaded(torch.empty(2**50))", "crash", "allocate memory"),
    ],
)
def test_a_cell_that_never_ends_or_exhausts_memory_stops_no_other(swept, fault, outcome, cause):
    lines = 'if width == 1 and mode == "odd":', f"    {fault}"
    table, _ = swept(*lines, changes=[("timeout = 60", "timeout = 5")])
    assert outcomes(table) == [["right", outcome, "refused"], ["right", "right", "refused"]]
    assert cause in table.cells["1"]["odd"].detail


def test_what_an_earlier_cell_left_in_the_ranks_is_no_finding(swept):
    table, _ = swept('if os.environ.get("USED"): loaded.bias.data += 1', 'os.environ["USED"] = "1"')
    assert outcomes(table) == [["right", "right", "refused"]] * 2


def test_cells_of_other_releases_are_not_kept(swept, tmp_path):
    swept(stop_after=1)
    file = tmp_path / "out" / "table.json"
    earlier = json.loads(file.read_text())
    file.write_text(json.dumps(earlier | {"releases": {"current": {"torch": "1.0"}}}))
    assert swept(stop_after=1)[1] == ["1 plain"]


@pytest.mark.slow
def test_the_command_writes_a_page_whose_replay_repeats_the_cell(swept, write_property, tmp_path):
    def explore(*words):
        return CliRunner().invoke(build_app("explore"), [*map(str, words)], catch_exceptions=False)

    folder = write_property(WRONG, changes=CHANGES)
    done = explore("explore", folder, "--sweep", "--only=2", "--only=odd", "--out", tmp_path / "t")
    assert done.exit_code == 1
    assert "silently wrong</button>" in (tmp_path / "t" / "table.html").read_text()
    summary = (tmp_path / "t" / "table.md").read_text()
    (command,) = (line for line in summary.splitlines() if line.startswith("shardcase "))
    assert "bias differs" in explore(*shlex.split(command)[1:]).output


def test_a_word_that_names_no_cell_is_bad_input(swept):
    with pytest.raises(BadInput, match="Did you mean odd"):
        swept(only=["od"])


def test_the_summary_says_which_cells_a_release_changed(write_property):
    prop = load_property(write_property(changes=CHANGES))

    def table(**rows):
        cells = {row: {"odd": Cell(outcome=outcome)} for row, outcome in rows.items()}
        return Table(id=prop.id, rows=list(rows), columns=["odd"], cells=cells)

    before = table(same="right", broken="right", slow="right", dropped="right")
    after = table(same="right", broken="wrong", slow="unfinished", added="crash")
    assert pages.summary(prop, after, before).partition("stored table\n\n")[2].splitlines() == [
        "- `odd` was right, and now: **silently wrong**: broken",
        "- `odd` of a new row: **crashes**: added",
        "- No longer in the library: dropped",
    ]
    assert pages.page(prop, after, before).count(' changed" data-cell') == 2


def test_the_stored_table_of_architectures_is_whole_and_explained():
    prop = load_property(built_in_properties()["architectures"])
    table = pages.stored(prop)
    assert table.is_full
    assert [*table.rows, "other"] == prop.file.coverage["model"]
    for name, spec in prop.environments.items():
        versions = {name_of(line): exact_version(line) for line in spec.requirements}
        assert {n: v.partition("+")[0] for n, v in table.releases[name].items()} == versions
    for row, column, cell in table.each():
        if cell.outcome in ("wrong", "crash", "hang"):
            assert prop.file.known[cell.finding].applies_to({"model": row, "use": column})
    page = Path(__file__).parents[2] / "docs" / "architectures.html"
    assert page.read_text() == pages.page(prop, table)
