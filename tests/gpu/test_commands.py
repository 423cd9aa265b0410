"""`verify` and `preflight` on GPUs. The night runs all of these on its device."""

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


def _fsdp(version):
    options = {"fsdp_version": version, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    return {"distributed_type": "FSDP", "mixed_precision": "bf16", "fsdp_config": options}


ACCELERATE = ["--with=accelerate==1.16.0", "--with=transformers==5.27.1", "--accelerate"]
LAUNCHES = {
    "ddp": ([], None),
    "fsdp1": (ACCELERATE, _fsdp(1)),
    "fsdp2": (ACCELERATE, _fsdp(2)),
    "deepspeed": (["--with=deepspeed==0.20.3", "--deepspeed"], ZERO),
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


@pytest.mark.parametrize(
    "driver",
    [pytest.param(name, marks=pytest.mark.slow if name != "ddp" else ()) for name in LAUNCHES],
)
def test_a_healthy_launchs_miniature_is_equal(shardcase, tmp_path, device, driver):
    options, settings = LAUNCHES[driver]
    (tmp_path / "config.json").write_text(json.dumps(MODEL))
    if settings:
        (tmp_path / "launch.json").write_text(json.dumps(settings))
        options = [*options, "launch.json"]
    common = ["--model=config.json", "--world-size=16", "--device", device, "--json"]
    done = shardcase("preflight", *common, *options)
    found = {(run["verdict"], run["device"]) for run in done.json["runs"]}
    assert found == {("equal", device)}, done.stdout
