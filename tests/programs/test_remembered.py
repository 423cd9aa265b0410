"""Verifications that are kept in pyproject.toml."""

import json
from pathlib import Path

import pytest

from shardcase.errors import BadInput
from shardcase.verify import remembered

SCRIPT = "import torch, training; torch.distributed.init_process_group('gloo'); training.train()"
PROJECT = """
    [tool.pytest.ini_options]
    testpaths = ["tests"]

    [tool.shardcase.verify.sound]
    script = "train.py"
    ranks = [2]
    device = "cpu"

    [tool.shardcase.verify.faulty]
    module = "train"
    runs = ["2: --no-reduce"]
    device = "cpu"
"""


@pytest.fixture
def project(write):
    write("train.py", SCRIPT)
    write("tests/test_nothing.py", "def test_nothing(): pass")
    write("pyproject.toml", PROJECT)


def test_a_bare_verify_runs_them_from_anywhere_in_the_project(project, shardcase, tmp_path):
    shardcase.folder = tmp_path / "tests"
    done = shardcase("verify", "--steps", "1", "--out", "out", "--json")
    found = {name: each["runs"][0] for name, each in done.json["verifications"].items()}
    assert (done.returncode, found["faulty"]["verdict"]) == (1, "diverges")
    assert (found["sound"]["verdict"], found["sound"]["steps"]) == ("equal", 1)
    stored = json.loads((tmp_path / "tests" / "out" / "faulty" / "verify.json").read_text())
    assert stored["script"] == "-m train"


def test_pytest_collects_them_beside_its_testpaths(project, pytester, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = pytester.runpytest_subprocess("--collect-only", "-q")
    result.stdout.fnmatch_lines(
        ["*test_nothing", "pyproject.toml::sound", "pyproject.toml::faulty"]
    )


@pytest.mark.slow
def test_pytest_fails_on_one_that_diverges(project, pytester, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*diverges at step 0*"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--only", "sond"], "Did you mean sound"), (["--ranks", "2"], "Name the script")],
)
def test_bad_options(project, shardcase, arguments, message):
    done = shardcase("verify", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[tool.shardcase.verify.a]\nranks = [2]", "verify.a: give either script or module"),
        ("[tool.shardcase.verify.a]\nscript = 'a.py'", "give ranks"),
        (
            "[tool.shardcase.verify.a]\nscript = 'a.py'\nranks = '2'",
            "ranks: should be a valid list",
        ),
        ("[tool.shardcase.verify.a]\nscript = 'a.py'\nrank = [2]", "not a known key. Allowed here"),
        ("[tool.shardcase.verify.'../a']\nscript = 'a.py'\nranks = [2]", "should match pattern"),
        ("[tool.shardcase]\nscript = 'a.py'", "Allowed here: verify"),
        ("[[tool.shardcase.verify]]\nscript = 'a.py'", "should be a valid dictionary"),
        ("[tool.shardcase", "is not valid TOML"),
        ("[project]\nname = 'a'", "Name a script"),
    ],
)
def test_a_bad_table_is_named(write, table, message):
    write("pyproject.toml", table)
    with pytest.raises(BadInput, match=message):
        remembered.nearest()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_as_windows_saves_it(project, encoding):
    file = Path("pyproject.toml")
    clean = remembered.read(file)
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert remembered.read(file) == clean
