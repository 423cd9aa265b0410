"""`verify` on public programs, beside their reference and their run under torchrun."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "verify"))

from public import PROGRAMS, prepare

from shardcase.environments import emulator
from shardcase.environments.installer import silent
from shardcase.environments.variables import rank_variables
from shardcase.launch.devices import EMULATED_VARIABLES
from shardcase.verify.sides import sides_for
from shardcase.worker import startup, trackers
from shardcase.worker.launchers import free_port


def seconds(command, variables):
    began = time.monotonic()
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return time.monotonic() - began


def with_an_emulated_gpu(interpreter):
    """The variables with which any process of that interpreter has one, and no more of ours."""
    hooks = [emulator.prepare(interpreter, silent), startup.Hook(trackers.__name__)]
    variables = rank_variables(interpreter, "emulated", built=True, script=True)
    site = str(Path(startup.__file__).with_name("customize"))
    return variables | EMULATED_VARIABLES | startup.variables_for(hooks) | {"PYTHONPATH": site}


def under_torchrun(interpreter, start, ranks, arguments):
    launcher = [interpreter.path, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    words = [word.replace("{ranks}", str(ranks)) for word in arguments]
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(ranks)))}
    taken = seconds([*launcher, *start, *words], with_an_emulated_gpu(interpreter) | gpus)
    shutil.rmtree("out", ignore_errors=True)  # or the next launch might resume from it
    return taken


@pytest.mark.parametrize("name", PROGRAMS)
def test_beside_torchrun(benchmark, name, tmp_path, monkeypatch):
    program = PROGRAMS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    prepare(tmp_path)
    module = program.start.removeprefix("-m ")
    with sides_for(
        Path(module), None, program.requirements.split(), (), "emulated", silent
    ) as sides:
        interpreter = sides["run"].runtime().interpreter
    start, arguments = ["-m", module], shlex.split(program.arguments)
    under_torchrun(interpreter, start, 1, arguments)  # it may tokenise its data on first use
    run = next(iter(program.layouts))
    own = shlex.split(run.removeprefix("2:"))
    found = {"torchrun": under_torchrun(interpreter, start, 1, arguments)}
    found["torchrun"] += under_torchrun(interpreter, start, 2, [*arguments, *own])
    verify = [sys.executable, "-m", "shardcase", "verify", *program.words([run], "1:")]
    found["cold"] = seconds(verify, os.environ)
    found["warm"] = benchmark.pedantic(seconds, (verify, os.environ), rounds=1)
    found["warm over torchrun"] = found["warm"] / found["torchrun"]
    benchmark.extra_info.update({key: round(value, 2) for key, value in found.items()})
    print(name, benchmark.extra_info)
