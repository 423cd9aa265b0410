"""A warm `preflight` beside the import of its libraries, for a small launch and a huge one.

`--arithmetic-only` is timed beside the import of the packages that any command of ours needs.
"""

import json
import subprocess
import sys
import time

import pytest

from shardcase.environments.variables import rank_variables
from shardcase.preflight import scripts
from shardcase.preflight.framework import Framework
from shardcase.running.runner import Runtime, Settings
from shardcase.running.scripts import script_spec

LAUNCHES = {"1B on 8": (16, 2048, 32, 8), "405B on 16384": (126, 16384, 128, 16384)}
ZERO2 = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 4}
ZERO2 |= {"bf16": {"enabled": True}, "zero_optimization": {"stage": 2}}
IMPORT = "import deepspeed; from transformers import LlamaForCausalLM"
OURS = "import typer; from pydantic import BaseModel"


def seconds(words, status=0, **options):
    began = time.monotonic()
    assert subprocess.run(words, capture_output=True, **options).returncode == status
    return time.monotonic() - began


@pytest.fixture
def interpreter(tmp_path):
    (tmp_path / "pinned.py").write_text(scripts.requirements_block(Framework.requirements))
    return Runtime(script_spec(tmp_path / "pinned.py", (), None), Settings("cpu")).interpreter


def command(folder, interpreter, launch):
    layers, hidden, heads, ranks = LAUNCHES[launch]
    model = {"model_type": "llama", "num_hidden_layers": layers, "hidden_size": hidden}
    model |= {"num_attention_heads": heads, "num_key_value_heads": 8, "vocab_size": 128256}
    (folder / "config.json").write_text(json.dumps(model))
    (folder / "ds.json").write_text(json.dumps(ZERO2))
    words = [sys.executable, "-m", "shardcase", "preflight", f"--model={folder}"]
    words += [f"--deepspeed={folder}/ds.json", f"--world-size={ranks}"]
    return [*words, f"--python={interpreter.path}"]


@pytest.mark.parametrize("device", ["cpu", "auto"])
@pytest.mark.parametrize("launch", LAUNCHES)
def test_beside_the_import(benchmark, tmp_path, interpreter, launch, device):
    words = [*command(tmp_path, interpreter, launch), f"--device={device}"]
    variables = rank_variables(interpreter, "cpu", built=True, script=True)

    def measure():
        seconds(words)
        imported = seconds([interpreter.path, "-c", IMPORT], env=variables)
        whole = seconds(words)
        times = {"import": imported, "preflight": whole, "ratio": whole / imported}
        return {name: round(value, 2) for name, value in times.items()}

    benchmark.extra_info.update(benchmark.pedantic(measure, rounds=1))
    print(benchmark.name, benchmark.extra_info)


def test_the_arithmetic_alone(benchmark, tmp_path, interpreter):
    words = [*command(tmp_path, interpreter, "405B on 16384"), "--arithmetic-only"]

    def measure():
        imported = min(seconds([sys.executable, "-c", OURS]) for _ in range(5))
        whole = min(seconds(words, status=3) for _ in range(5))
        times = {"import": imported, "arithmetic": whole, "ratio": whole / imported}
        return {name: round(value, 2) for name, value in times.items()}

    benchmark.extra_info.update(benchmark.pedantic(measure, rounds=1))
    print(benchmark.name, benchmark.extra_info)
