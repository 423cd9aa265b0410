"""`verify`: its time beside torchrun's, its memory beside the script's, and its score."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "verify"))

import planted
import sweep

from shardcase.reporting.verification import lines
from shardcase.worker.launchers import free_port

SIZES = {"10M": "--width 320 --layers 8", "100M": "--width 1024 --layers 8"}
PRECISIONS = ["fp32", "bf16"]
HEALTHY = ["KEPT_RESUMED", "ROUTER", "GATHERED", "SPLIT", "INT8"]
HEALTHY += [
    "FSDP2",
    "TP",
    "PIPELINE",
    "FLAT",
    "EXPERTS",
    "ZERO3",
    "TRAINER",
    "ACCELERATE",
    "LIGHTNING",
]


def measured(*words):
    """The seconds that a command takes, and the peak of its processes' proportional memory."""
    began, before, peak = time.monotonic(), sum(os.times()[2:4]), 0
    with subprocess.Popen([sys.executable, *map(str, words)]) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.25)
    assert process.returncode == 0
    seconds, cpu = time.monotonic() - began, sum(os.times()[2:4]) - before
    return {"seconds": round(seconds, 1), "cpu": round(cpu, 1), "megabytes": peak >> 20}


def under_torchrun(script, ranks, arguments):
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *rendezvous]
    return measured(*launcher, script, *shlex.split(arguments))


def compared(script, ranks, own, shared):
    """`verify` beside the same two launches under torchrun, and under its own launcher untraced."""
    script, run = planted.SCRIPTS / script, f"{ranks}: {own}"
    verify = ["-m", "shardcase", "verify", script, "--device", "cpu", "--python", sys.executable]
    found = {
        "reference": under_torchrun(script, 1, shared),
        "run": under_torchrun(script, ranks, f"{own} {shared}"),
        "untraced": measured(Path(__file__).with_name("untraced.py"), script, run, shared),
        "verify": measured(*verify, "--run", run, "--", *shlex.split(shared)),
    }
    for measure in ("seconds", "cpu"):
        ours = found["verify"][measure]
        torchrun = found["reference"][measure] + found["run"][measure]
        found[f"{measure} over torchrun"] = round(ours / torchrun, 2)
        found[f"{measure} over untraced"] = round(ours / found["untraced"][measure], 2)
    return found


def once(benchmark, function, *arguments):
    benchmark.extra_info.update(benchmark.pedantic(function, arguments, rounds=1))
    print(benchmark.name, benchmark.extra_info)
    return benchmark.extra_info


def test_beside_torchrun(benchmark):
    once(benchmark, compared, "tensor_parallel.py", 4, "--tp 2", "")


@pytest.mark.parametrize(("size", "steps"), [("10M", 3), ("10M", 12), ("100M", 3)])
def test_size(benchmark, size, steps):
    once(
        benchmark, compared, "data_parallel.py", 2, "--wrap fsdp2", f"{SIZES[size]} --steps {steps}"
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("group", ["EARLY", "LATE", "KEPT"])
def test_planted_faults(benchmark, group, precision):
    def score():
        with sweep.Bench() as bench:
            more = f"--precision {precision}"
            runs = [(f, *bench.verify(f.layout, [f.run], more)) for f in getattr(planted, group)]
        return {
            "faults": len(runs),
            "caught": sum(sweep.caught(*pair) for pair in runs),
            "located": sum(sweep.located(*pair) for pair in runs),
        }

    found = once(benchmark, score)
    assert found["located"] == found["faults"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", HEALTHY)
def test_false_alarms(benchmark, name, precision):
    """One healthy layout of each kind, on 20 seeds."""

    def score():
        with sweep.Bench() as bench:
            layout = getattr(planted, name)
            more = (f"--precision {precision} --seed {seed}" for seed in range(1, 21))
            runs = [bench.verify(layout, more=words)[0] for words in more]
        return {"runs": len(runs), "alarms": [lines(r) for r in runs if r.verdict != "equal"]}

    assert once(benchmark, score)["alarms"] == []
