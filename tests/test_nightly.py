"""A night keeps to its budget, and leaves something to upload however it ends."""

import importlib.util
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

NIGHTLY = Path(__file__).parents[1] / ".ci" / "nightly.py"


@pytest.fixture
def nightly(monkeypatch):
    spec = importlib.util.spec_from_file_location("nightly", NIGHTLY)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "nightly", module)
    spec.loader.exec_module(module)
    return module


def test_a_step_that_hangs_is_cut_off_and_later_ones_run(nightly, tmp_path):
    night = nightly.Night(tmp_path, "emulated", minutes=0.05)
    night.step("hangs", "timeit", "import time; time.sleep(600)")
    night.step("works", "platform", seconds=60)
    night.step("fails", "no_such_module", seconds=60)
    summary = (tmp_path / "latest/summary.md").read_text()
    for row in ("on emulated", "hangs | **DID NOT FINISH**", "works | ok", "fails | **FAILED**"):
        assert row in summary


def test_no_step_starts_once_the_budget_is_spent(nightly, tmp_path):
    night = nightly.Night(tmp_path, "cpu", minutes=0)
    night.step("late", "venv", tmp_path / "made")
    assert not (tmp_path / "made").exists()
    assert [(step.ok, step.exit) for step in night.steps] == [(False, None)]


@pytest.mark.slow
def test_a_night_that_is_ended_reports_what_it_has(tmp_path, eventually):
    command = [sys.executable, NIGHTLY, "--device=emulated", f"--root={tmp_path}"]
    results = tmp_path / "latest/results.json"
    with subprocess.Popen(command, cwd=NIGHTLY.parents[1]) as process:
        try:
            eventually(
                lambda: results.exists() and json.loads(results.read_bytes())["results"], 600
            )
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert "corpus | **DID NOT FINISH**" in (tmp_path / "latest/summary.md").read_text()
    assert "emulated" in (tmp_path / "latest/report.html").read_text()
