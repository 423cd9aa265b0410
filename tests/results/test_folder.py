import json
from xml.etree import ElementTree

import pytest

from shardcase.errors import Exit
from shardcase.reporting.junit import junit
from shardcase.results.folder import RunFolder, new_run_folder
from shardcase.results.schema import Checked, Exploration, Result, Run


def skip(folder, variant, reason):
    common = {"role": "control", "verdict": "skipped", "as_expected": False}
    folder.document.results.append(Result(case="widths", variant=variant, reason=reason, **common))
    folder.save()


def variants(folder):
    return [r["variant"] for r in json.loads((folder.path / "results.json").read_text())["results"]]


@pytest.mark.parametrize("named", [True, False])
def test_two_runs_at_once_keep_apart(tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    outs = [tmp_path / "out" if named else new_run_folder() for _ in range(2)]
    with RunFolder(outs[0], Run.begun()) as first, RunFolder(outs[1], Run.begun()) as second:
        skip(first, "wider", "no")
        skip(second, "same", "no")
    assert (variants(first), variants(second)) == (["wider"], ["same"])


def test_a_save_that_is_put_off_happens_without_another_call(tmp_path, monkeypatch, eventually):
    monkeypatch.setattr("shardcase.results.folder._SAVE_SECONDS", 0.2)
    with RunFolder(tmp_path, Run.begun()) as folder:
        with folder.changing:
            folder.document.missing.append("late")
            folder.save(urgent=False)
        eventually(lambda: "late" in (tmp_path / "results.json").read_text())


def test_junit_is_red_while_unfinished_and_when_nothing_ran(tmp_path):
    def errors():
        return [e.get("message") for e in ElementTree.parse(tmp_path / "junit.xml").iter("error")]

    with RunFolder(tmp_path, Run.begun(), junit) as folder:
        skip(folder, "wider", "\x00\x1b[31m<&>")
        assert errors() == ["the run did not finish"]
    assert errors() == ["nothing ran"]
    assert folder.document.exit_code() == Exit.COULD_NOT_RUN


def test_each_command_claims_only_its_own_file(tmp_path):
    earlier = Checked(missing=["earlier"]).model_dump_json()
    (tmp_path / "check.json").write_text(earlier)
    with RunFolder(tmp_path, Checked()) as first, RunFolder(tmp_path, Exploration()) as other:
        assert first.path == other.path == tmp_path
        with RunFolder(tmp_path, Checked()) as second:
            assert second.path.parent == tmp_path
    assert [path.read_text() for path in tmp_path.glob("earlier/*/check.json")] == [earlier]
    assert json.loads((tmp_path / "check.json").read_text())["results"] == []
