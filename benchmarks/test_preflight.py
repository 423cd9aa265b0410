"""A warm `preflight` beside the import of its libraries, for a small launch and a huge one."""

import json
import subprocess
import sys
import time

import pytest

from shardcase.environments.variables import rank_variables
from shardcase.preflight.miniature import TEMPLATE
from shardcase.running.runner import Runtime, Settings
from shardcase.running.scripts import script_spec

LAUNCHES = {"1B on 8": (16, 2048, 32, 8), "405B on 16384": (126, 16384, 128, 16384)}
ZERO2 = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 4}
ZERO2 |= {"bf16": {"enabled": True}, "zero_optimization": {"stage": 2}}
IMPORT = "import deepspeed; from transformers import LlamaForCausalLM"


def seconds(words, status=0, **options):
    began = time.monotonic()
    assert subprocess.run(words, capture_output=True, **options).returncode == status
    return time.monotonic() - began


@pytest.mark.parametrize("launch", LAUNCHES)
def test_beside_the_import(benchmark, tmp_path, launch):
    layers, hidden, heads, ranks = LAUNCHES[launch]
    model = {"model_type": "llama", "num_hidden_layers": layers, "hidden_size": hidden}
    model |= {"num_attention_heads": heads, "num_key_value_heads": 8, "vocab_size": 128256}
    (tmp_path / "config.json").write_text(json.dumps(model))
    (tmp_path / "ds.json").write_text(json.dumps(ZERO2))
    interpreter = Runtime(script_spec(TEMPLATE, (), None), Settings("cpu")).interpreter
    variables = rank_variables(interpreter, "cpu", built=True, script=True)
    words = [sys.executable, "-m", "shardcase", "preflight", f"--model={tmp_path}", "--device=cpu"]
    words += [f"--deepspeed={tmp_path}/ds.json", f"--world-size={ranks}"]
    words += [f"--python={interpreter.path}"]

    def measure():
        seconds(words)
        times = {
            "import": seconds([interpreter.path, "-c", IMPORT], env=variables),
            "preflight": seconds(words),
            "arithmetic": seconds([*words, "--arithmetic-only"], status=3),
        }
        return {k: round(v, 2) for k, v in times.items()} | {
            "ratio": round(times["preflight"] / times["import"], 2)
        }

    benchmark.extra_info.update(benchmark.pedantic(measure, rounds=1))
    print(benchmark.name, benchmark.extra_info)
