"""How GPUs are chosen and recorded, on an interpreter that is only said to have them."""

import sys

import pytest

from shardcase import health
from shardcase.cases.loading import load_case
from shardcase.environments.interpreter import Cuda, Gpu
from shardcase.errors import CouldNotRun
from shardcase.runner import Runner
from shardcase.stage import Settings, Stage


@pytest.fixture
def with_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    real = Settings.checked("cpu", python=sys.executable).interpreter
    gpus = [Gpu(name="Made-up", memory=2**35, free_memory=2**35)] * 4
    cuda = Cuda(driver="1.0", cuda="13.0", nccl="2.0", nvcc=False, gpus=gpus)
    return real.model_copy(update={"cuda": cuda})


def test_auto_takes_the_gpus_and_cpu_leaves_them(with_gpus):
    assert [card.name for card in with_gpus.gpus_for("auto")] == ["0", "1", "2", "3"]
    assert with_gpus.gpus_for("cpu") == []
    with pytest.raises(CouldNotRun, match="no GPU"):
        with_gpus.model_copy(update={"cuda": None}).gpus_for("cuda")


def test_jobs_side_by_side_get_gpus_of_their_own(with_gpus, write_case):
    spec = load_case(write_case()).environments["current"]
    stages = [Stage(spec, Settings(interpreter=with_gpus, lane=(lane, 2))) for lane in range(2)]
    assert [[card.name for card in stage.gpus] for stage in stages] == [["0", "2"], ["1", "3"]]


def test_a_missing_nvcc_is_reported_as_such(with_gpus, write_case, monkeypatch):
    case = load_case(write_case(toml=[("cause =", "needs_nvcc = true\ncause =")]))
    with Runner(Settings(interpreter=with_gpus)) as runner:
        result = runner.run(case, "wider").result
    assert (result.verdict, "nvcc was not found" in result.reason) == ("environment-error", True)

    monkeypatch.setattr(health, "driver_version", lambda: "1.0")
    found = {finding.name: finding for finding in health.examine([case], with_gpus)}
    assert (found["nvcc"].status, "CUDA 13.0, NCCL 2.0" in found["gpu"].detail) == ("warning", True)


def test_a_trigger_without_a_cuda_signature_is_skipped_on_cuda(with_gpus, write_case):
    case = load_case(write_case(toml=[("fidelity =", 'devices = ["cpu"]\nfidelity =')]))
    with Runner(Settings(interpreter=with_gpus)) as runner:
        assert runner.run(case, "wider").result.reason == "it is not declared for cuda"
