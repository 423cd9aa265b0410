"""What release 0.1.0 documented still works, and what it stored still opens."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import typer
from typer.testing import CliRunner

from shardcase.cli import build_app
from shardcase.environments import pack, store
from shardcase.reporting.docs import schemas
from shardcase.reporting.report import write_reports
from shardcase.results.folder import RunFolder, read
from shardcase.results.preflight import Preflight
from shardcase.results.verification import Verification

from .reporting.test_formats import keys_of

STORED = Path(__file__).parent / "data" / "version-1"
RELEASED = json.loads((STORED / "interface-0.1.0.json").read_text())
DOCUMENTS = [
    ("verify", Verification, 1),
    ("preflight", Preflight, 0),
    ("preflight-problem", Preflight, 1),
]


def test_every_documented_name_imports():
    for name in [*RELEASED["names"], "shardcase.cases.schema:Phase"]:
        assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("words", RELEASED["flags"])
def test_every_flag_is_still_offered(words):
    app = build_app(words.split()[0])
    command = typer.main.get_command(app)
    for word in words.split():
        command = command.commands[word]
    offered = {flag for each in command.params for flag in [*each.opts, *each.secondary_opts]}
    assert set(RELEASED["flags"][words]) <= offered

    shown = CliRunner().invoke(app, [*words.split(), "--help"])
    assert (shown.exit_code, "<bool>" in shown.output) == (0, False)


@pytest.mark.parametrize(("name", "model", "exit_code"), DOCUMENTS)
def test_a_stored_document_opens_whole_with_its_exit_code(name, model, exit_code):
    stored = json.loads((STORED / name / model.FILES[0]).read_text())
    document = read(STORED / name, model)
    assert document.model_dump(mode="json", exclude_unset=True) == stored
    assert document.exit_code() == exit_code
    jsonschema.validate(stored, schemas()[model.FILES[0].replace(".", "-1.")])


def test_a_stored_verification_is_reported_and_can_be_run_again(tmp_path):
    folder = shutil.copytree(STORED / "verify", tmp_path / "out")
    page, _ = write_reports([folder], None)
    assert "2 times the reference" in page.read_text()
    with RunFolder(folder, Verification.begun(script="train.py", reference="1:")):
        pass
    (kept,) = folder.glob("earlier/*/verify.json")
    assert kept.read_text() == (STORED / "verify" / "verify.json").read_text()


def test_verify_gives_the_released_keys_and_answers(shardcase):
    stored = json.loads((STORED / "verify" / "verify.json").read_text())
    runs = [f"--run={run['run']}" for run in stored["runs"]]
    options = ["--device=cpu", "--python", sys.executable, "--json"]
    done = shardcase("verify", STORED / "verify" / "train.py", *runs, *options)
    assert keys_of(stored) - keys_of(done.json) == set()
    assert [run["verdict"] for run in done.json["runs"]] == ["equal", "diverges", "failed"]
    first = done.json["runs"][1]["first"]
    assert (done.returncode, first["step"], first["kind"]) == (1, 0, "gradient")


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the pack is for Python 3.11")
def test_a_stored_pack_unpacks(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDCASE_CACHE", str(tmp_path))
    monkeypatch.setattr(pack, "_platform", lambda: "linux x86_64")  # its wheels are pure Python
    pack.unpack(STORED / "pack.zip", None, print)
    (environment,) = store.present()
    ask = [environment / "bin" / "python", "-B", "-c", "import alpha; print(alpha.VERSION)"]
    assert subprocess.check_output(ask, text=True) == "1.0\n"


OLDEST = os.environ.get("SHARDCASE_TEST_PYTHON_3_10")


@pytest.mark.skipif(not OLDEST, reason="SHARDCASE_TEST_PYTHON_3_10 names no Python with torch")
def test_a_script_is_traced_on_the_oldest_python(shardcase):
    assert subprocess.check_output([OLDEST, "--version"], text=True).startswith("Python 3.10.")
    options = ["--run=2:", "--run=2: --sum", "--device=cpu", "--python", OLDEST, "--json"]
    done = shardcase("verify", STORED / "verify" / "train.py", *options)
    assert [run["verdict"] for run in done.json["runs"]] == ["equal", "diverges"], done.stdout
