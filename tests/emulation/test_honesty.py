"""A result on the emulated GPU says so everywhere, and never counts for a real one."""

import json
import shutil
from pathlib import Path

import pytest

from shardcase.corpus.catalogue import load_catalogue
from shardcase.errors import BadInput
from shardcase.reporting.comparison import compare
from shardcase.reporting.junit import junit
from shardcase.reporting.report import render
from shardcase.results.folder import load

STORED = Path(__file__).parents[1] / "data/version-1/run"


@pytest.fixture
def run_on(tmp_path):
    def copy(device):
        folder = shutil.copytree(STORED, tmp_path / device)
        document = json.loads((folder / "results.json").read_text())
        for result in document["results"]:
            result["device"] = device
        (folder / "results.json").write_text(json.dumps(document))
        return load(folder)

    return copy


def test_runs_on_a_real_and_an_emulated_gpu_are_not_compared(run_on):
    real, emulated, cpu = run_on("cuda"), run_on("emulated"), run_on("cpu")
    for pair in ((real, emulated), (emulated, real)):
        with pytest.raises(
            BadInput, match=r"cuda ran on a real GPU and .*emulated on the emulated"
        ):
            compare(*pair)
    with pytest.raises(BadInput, match="not compared"):
        render([real, cpu, emulated], "md")
    assert compare(emulated, emulated).changes == []


@pytest.mark.parametrize("device", ["emulated", "cuda"])
def test_every_report_says_emulated(run_on, device):
    saved = run_on(device)
    for text in (render([saved], "md"), render([saved], "html"), junit(saved.run)):
        assert ("The GPUs were emulated" in text) == (device == "emulated")


def test_a_signature_for_the_emulated_gpu_comes_before_the_real_ones():
    cases = load_catalogue().cases
    resume = cases["swift-zero2-resume"].file.variants["resume"]
    assert resume.signature_on("emulated", "nccl").fidelity == "analogue"
    assert resume.signature_on("cuda", "nccl").fidelity == "exact"
    unmapped = cases["torch-load-onto-first-gpu"].file.variants["unmapped"]
    assert unmapped.signature_on("emulated", "nccl") is unmapped.signature_on("cuda", "nccl")
