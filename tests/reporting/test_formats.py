"""What version 1 wrote still opens, and the published schemas are the real ones."""

import json
import sys
from pathlib import Path

import jsonschema
import pytest

from shardcase.cases.catalogue import load_catalogue
from shardcase.errors import BadInput
from shardcase.reporting.json_schemas import schemas
from shardcase.reporting.saved import load
from shardcase.toml import read_toml

ROOT = Path(__file__).parents[2]


def test_version_1_cases_still_run(shardcase, version_1):
    options = ["--cases", version_1 / "cases", "--python", sys.executable, "--json"]
    done = shardcase("run", "row-parallel", "widths", *options)
    assert [r["verdict"] for r in done.json["results"]] == ["reproduced", "passed"] * 2


def test_a_version_1_run_folder_opens_whole(version_1):
    saved = load(version_1 / "run")
    for name, model in [
        ("results", saved.run),
        ("check", saved.check),
        ("explore", saved.exploration),
    ]:
        stored = json.loads((saved.folder / f"{name}.json").read_text())
        assert model.model_dump(mode="json", exclude_unset=True) == stored
        jsonschema.validate(stored, schemas()[f"{name}-1.json"])


def test_the_published_schemas_are_current():
    published = {p.name: json.loads(p.read_text()) for p in (ROOT / "docs/schemas").iterdir()}
    assert published == schemas(), "run `nox -s docs`"


def test_every_case_fits_the_published_schema():
    validator = jsonschema.Draft202012Validator(schemas()["case-1.json"])
    for case in load_catalogue().cases.values():
        validator.validate(read_toml(case.folder / "case.toml"))
    assert not validator.is_valid({"schema_version": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema_version": 1, "resu', "corrupt or cut short"),
        ("", "corrupt or cut short"),
        ("[]", "not written by shardcase"),
        ('{"schema_version": 2}', "schema_version 2, and this shardcase reads 1"),
        ('{"schema_version": 1}', "corrupt: shardcase: Field required"),
    ],
)
def test_an_unreadable_run_folder_says_why(tmp_path, text, message):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(BadInput, match=message):
        load(tmp_path)


def test_a_folder_of_runs_suggests_the_newest(edited_run, tmp_path):
    edited_run("a"), edited_run("b")
    with pytest.raises(BadInput, match=r"not a run folder.*Did you mean .*/b\?"):
        load(tmp_path)
