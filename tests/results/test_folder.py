import json
from xml.etree import ElementTree

import pytest

from shardcase.cases.loading import load_case
from shardcase.errors import Exit
from shardcase.results.claims import claimed
from shardcase.results.folder import RunFolder
from shardcase.runner import unplayed


@pytest.fixture
def case(write_case):
    return load_case(write_case())


def variants(folder):
    return [r["variant"] for r in json.loads((folder.path / "results.json").read_text())["results"]]


@pytest.mark.parametrize("named", [True, False])
def test_two_runs_at_once_keep_apart(case, tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "out" if named else None
    with RunFolder(out, [case]) as first, RunFolder(out, [case]) as second:
        first.add(unplayed(case, "wider", "skipped", "no"))
        second.add(unplayed(case, "same", "skipped", "no"))
    assert (variants(first), variants(second)) == (["wider"], ["same"])


def test_junit_is_red_while_unfinished_and_when_nothing_ran(case, tmp_path):
    def errors():
        return [e.get("message") for e in ElementTree.parse(tmp_path / "junit.xml").iter("error")]

    with RunFolder(tmp_path, [case]) as folder:
        folder.add(unplayed(case, "wider", "skipped", "\x00\x1b[31m<&>"))
        assert errors() == ["the run did not finish"]
    assert errors() == ["nothing ran"]
    assert folder.run.exit_code() == Exit.COULD_NOT_RUN


def test_each_command_claims_only_its_own_file(tmp_path):
    (tmp_path / "check.json").write_text("earlier")
    with claimed(tmp_path, ["check.json"]) as first, claimed(tmp_path, ["explore.json"]) as other:
        assert first == other == tmp_path
        with claimed(tmp_path, ["check.json"]) as second:
            assert second.parent == tmp_path
    assert [path.read_text() for path in tmp_path.rglob("check.json")] == ["earlier"]
    assert not (tmp_path / "check.json").exists()
