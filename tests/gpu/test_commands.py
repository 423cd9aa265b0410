"""`verify` and `preflight` on GPUs. The night runs these on its device."""

import json
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("scripts") / "train.py"
MODEL = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
ZERO = {
    "train_micro_batch_size_per_gpu": 2,
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"lr": 0.001}},
    "zero_optimization": {"stage": 3},
}


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp32", marks=pytest.mark.slow)])
def test_verify_tells_a_healthy_script_from_a_faulty_one(shardcase, device, precision):
    runs = ["--run=2:", "--run=2: --wrap fsdp", "--run=2: --unreduced"]
    options = ["--device", device, "--json", "--", "--precision", precision]
    done = shardcase("verify", SCRIPT, *runs, *options)
    found = [(run["verdict"], run["device"]) for run in done.json["runs"]]
    assert found == [("equal", device), ("equal", device), ("diverges", device)], done.stdout


def test_a_healthy_launchs_miniature_is_equal(shardcase, tmp_path, device):
    """tests/preflight/test_miniature.py has one for each engine and kind of parallelism."""
    (tmp_path / "config.json").write_text(json.dumps(MODEL))
    (tmp_path / "zero.json").write_text(json.dumps(ZERO))
    launch = ["--model=config.json", "--deepspeed=zero.json", "--world-size=16"]
    done = shardcase("preflight", *launch, "--device", device, "--json")
    found = {(run["verdict"], run["device"]) for run in done.json["runs"]}
    assert found == {("equal", device)}, done.stdout
