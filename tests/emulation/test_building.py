"""What the emulated GPU needs of a machine and of a torch, and what is said when it is absent."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from shardcase.environments import bytecode, emulator
from shardcase.environments.interpreter import Interpreter
from shardcase.errors import CouldNotRun
from shardcase.worker import startup


@pytest.fixture
def made_up_torch(tmp_path, monkeypatch):
    """An interpreter whose torch has a version and nothing else, and an empty cache."""
    monkeypatch.setenv("SHARDCASE_CACHE", str(tmp_path / "cache"))

    def make(release, cuda=None):
        (tmp_path / "site/torch").mkdir(parents=True)
        (tmp_path / "site/torch/version.py").write_text(f"cuda: Optional[str] = {cuda!r}\n")
        return Interpreter(
            path=Path(sys.executable),
            python="3.11.0",
            packages={"torch": release},
            search_path=[str(tmp_path / "site")],
        )

    return make


def test_without_a_compiler_only_the_emulated_gpu_is_refused(shardcase, write_case, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/bytecode").symlink_to(bytecode.prefix())  # or torch is compiled anew
    env = {"SHARDCASE_CACHE": str(tmp_path / "cache"), "CXX": "no-such-compiler"}
    command = ["run", "widths", "--cases", write_case(), "--python", sys.executable, "--device"]
    done = shardcase(*command, "emulated", env=env)
    assert done.returncode == 3
    assert "apt install g++" in " ".join(done.stderr.split())
    assert shardcase(*command, "cpu", env=env).returncode == 0


def test_a_torch_that_it_does_not_build_against_is_named(made_up_torch, tmp_path):
    with pytest.raises(CouldNotRun, match=r"against torch 2\.1\.0 .* Install .*2\.13\.0") as caught:
        emulator.prepare(made_up_torch("2.1.0"))
    assert "error" in str(caught.value)
    assert [path.suffix for path in (tmp_path / "cache/emulator").iterdir()] == [".lock"]


def _offer(folder, monkeypatch):
    folder.mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_CACHE_DIR", str(folder.with_name("uv")))


def test_a_cuda_build_with_no_cpu_build_on_offer_is_explained(made_up_torch, tmp_path, monkeypatch):
    _offer(tmp_path / "wheels", monkeypatch)
    with pytest.raises(CouldNotRun, match=r"needs the CPU build of torch 0\.0\.1\+cu128"):
        emulator.prepare(made_up_torch("0.0.1+cu128", cuda="12.8"))


def test_the_cpu_build_is_imported_in_place_of_a_cuda_build(made_up_torch, tmp_path, monkeypatch):
    _offer(tmp_path / "wheels", monkeypatch)
    info = "torch-0.0.1+cpu.dist-info"
    with zipfile.ZipFile(tmp_path / "wheels/torch-0.0.1+cpu-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch/__init__.py", "")
        wheel.writestr("torch/version.py", "cuda = None\n")
        wheel.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 0.0.1+cpu\n"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    compiled = []
    monkeypatch.setattr(emulator, "_compile", lambda torch, *_: compiled.append(torch) or tmp_path)
    hook = emulator.prepare(made_up_torch("0.0.1+cu128", cuda="12.8"))

    found = _under([hook], "import importlib.util as u; print(u.find_spec('torch').origin)")
    assert Path(found.stdout.strip()).parent == compiled[0]
    assert compiled[0].is_relative_to(tmp_path / "cache")
    assert [path.name for path in (tmp_path / "site").rglob("*")] == ["torch", "version.py"]


def test_another_torch_than_it_was_compiled_for_is_refused(tmp_path):
    (tmp_path / "torch.txt").write_text(f"# {torch.__version__}, and another commit")
    hook = startup.Hook("shardcase.emulation", {"folder": str(tmp_path), "cpu_build": None})
    assert "compiled for another torch" in _under([hook], "import torch").stderr


def _under(hooks, code):
    start = "from shardcase.worker import startup; startup.run_hooks(); "
    command = [sys.executable, "-c", start + code]
    return subprocess.run(command, env=startup.variables_for(hooks), capture_output=True, text=True)
