"""Programs that are started as their authors start them."""

import os
import socket
import sys

import pytest

from shardcase.launch.gpus import driver

SCRIPT = """
    import torch.distributed as dist, training
    dist.init_process_group("gloo")
    training.train()
"""
SPAWNS = """
    import os, sys, torch.distributed as dist, torch.multiprocessing as mp, training

    def main(rank, ranks):
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=sys.argv[2])
        dist.init_process_group("gloo", rank=rank, world_size=ranks)
        training.train(steps=10**9)

    if __name__ == "__main__":
        ranks = int(sys.argv[1])
        os.mkdir("output")
        mp.start_processes(main, args=(ranks,), nprocs=ranks, start_method=sys.argv[3])
        open("what-a-whole-run-saves")
"""
no_gpu = pytest.mark.skipif(bool(driver().gpus), reason="with a GPU, auto takes it")


def verdicts(verification):
    return [run.verdict for run in verification.runs]


@pytest.fixture
def taken_port():
    """As by another verification, or by the user's real training."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield str(server.getsockname()[1])


def test_a_module_with_a_relative_import(write, verified):
    write("pkg/__init__.py", "")
    write("pkg/loop.py", SCRIPT)
    write("pkg/train.py", "import sys; from . import loop; assert sys.argv[1] in '12'")
    found = verified("pkg.train", "2:", "2: --no-reduce", module=True, arguments=["{ranks}"])
    assert (found.script, verdicts(found)) == ("-m pkg.train", ["equal", "diverges"])


def test_a_console_script(write, verified, tmp_path, monkeypatch):
    write("bin/tune", f"#!{sys.executable}\nimport sys; sys.path.append('.'); import loop\n")
    write("loop.py", SCRIPT)
    os.chmod("bin/tune", 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    assert verdicts(verified("tune")) == ["equal"]


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_script_that_starts_its_ranks_on_a_port_that_is_taken(
    write, verified, taken_port, method
):
    runs = "2:", "2: --no-reduce", "2: --crash"
    arguments = ["{ranks}", taken_port, method]
    found = verified(write("spawns.py", SPAWNS), *runs, arguments=arguments, steps=2)
    assert verdicts(found) == ["equal", "diverges", "failed"], found.runs
    assert "2 ranks" in found.runs[0].layout
    assert found.runs[2].reason.endswith("on rank 1: KeyError: 'only here'")


@pytest.mark.parametrize("always", ["1", "2"])
def test_a_script_that_starts_another_number_of_ranks_is_not_equal(write, verified, always):
    arguments = [always, "29500", "fork"]
    [run] = verified(write("spawns.py", SPAWNS), arguments=arguments, steps=1).runs
    assert run.verdict == "could-not-tell"
    assert "put {ranks} among its arguments" in run.reason


@pytest.mark.parametrize(
    "launcher",
    [
        "",
        "-m torch.distributed.run --nproc-per-node {ranks} --master-port PORT",
        "-m torch.distributed.run --nproc-per-node {ranks} --standalone",
    ],
)
@pytest.mark.slow
def test_training_in_a_child_process(write, verified, taken_port, launcher):
    write("child.py", SCRIPT)
    write(
        "parent.py",
        "import subprocess, sys; subprocess.check_call([sys.executable, *sys.argv[1:]])",
    )
    arguments = [*launcher.replace("PORT", taken_port).split(), "child.py"]
    found = verified("parent.py", arguments=arguments)
    assert verdicts(found) == ["equal"], found.runs


@pytest.mark.slow
def test_the_environment_s_own_sitecustomize_still_runs(write, shardcase, tmp_path):
    write("own/sitecustomize.py", "import builtins; builtins.customised = True")
    write(
        "script.py",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'print(customised)'])",
    )
    variables = {"PYTHONPATH": str(tmp_path / "own"), "SHARDCASE_PROTECTION": "python"}
    done = shardcase("try", "script.py", "--python", sys.executable, env=variables)
    assert done.stdout.startswith("True\n")


def test_a_variable_that_is_set_before_torch_is_imported_counts(write, verified):
    early = """
    import os
    os.environ["TORCH_DISTRIBUTED_DEBUG"] = "INFO"
    import torch.distributed as dist
    assert dist.get_debug_level() == dist.DebugLevel.INFO
    """
    assert verdicts(verified(write("early.py", early + SCRIPT), "1:")) == ["equal"]


def test_a_script_that_ends_early_is_quoted(write, verified):
    [run] = verified(write("exits.py", "print('This script needs 2 GPUs. Exiting.')")).runs
    assert (run.verdict, run.output) == ("could-not-tell", "This script needs 2 GPUs. Exiting.")
    assert "--reference '2:'" in run.reason


def test_a_missing_package_is_named(write, verified):
    [run] = verified(write("needs.py", "import sklearn.nothing")).runs
    assert run.verdict == "could-not-tell"
    assert "--with scikit-learn" in run.reason


@no_gpu
@pytest.mark.parametrize(
    ("start", "device"),
    [
        ("backend, device = 'gloo', 'cpu'", "cpu"),
        ("backend, device = 'nccl', f'cuda:{os.environ[\"LOCAL_RANK\"]}'", "emulated"),
        pytest.param(
            "backend, device = 'gloo', 'cuda' if torch.cuda.is_available() else 'meta'",
            "emulated",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_auto_gives_the_emulated_gpu_to_a_script_that_wants_one(write, verified, start, device):
    lines = ["import os, torch, training", start, "torch.distributed.init_process_group(backend)"]
    found = verified(write("gpu.py", "\n".join([*lines, "training.train(device)"])), device="auto")
    assert [(run.verdict, run.device) for run in found.runs] == [("equal", device)], found.runs
    assert any("ran on the emulated GPU" in note for note in found.notes) == (device == "emulated")


@no_gpu
@pytest.mark.slow
def test_a_script_that_only_runs_without_a_gpu_gets_the_cpu_back(write, verified):
    script = "\n    import torch\n    assert not torch.cuda.is_available(), 'no kernels'" + SCRIPT
    found = verified(write("cpu.py", script), device="auto")
    assert [(run.verdict, run.device) for run in found.runs] == [("equal", "cpu")]
    assert any("ran on the CPU" in note and "no kernels" in note for note in found.notes)
