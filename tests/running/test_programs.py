import sys
from pathlib import Path

import pytest

from shardcase.environments.interpreter import Interpreter
from shardcase.errors import BadInput
from shardcase.running import programs


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("os.environ['OMP_NUM_THREADS'] = '4'", True),
        ("environ.setdefault('TORCH_DISTRIBUTED_DEBUG', 'DETAIL')", True),
        ("os.environ.update(CUDA_DEVICE_MAX_CONNECTIONS='1')", True),
        ("os.environ |= {'PYTORCH_CUDA_ALLOC_CONF': 'x'}", True),
        ("def main():\n    os.putenv('MKL_NUM_THREADS', '2')", True),
        ("for name, value in table:\n    os.environ[name] = value", True),
        ("load_dotenv()", True),
        ("def set_up(name):\n    os.environ[name] = '1'", False),
        ("os.environ['MASTER_PORT'] = '12355'", False),
        ("print(os.environ['OMP_NUM_THREADS'])", False),
        ("this is not Python", False),
        ("import os, torch\nos.environ['OMP_NUM_THREADS'] = '4'", False),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '4'\nimport torch", True),
        ("import numpy, torch\nos.environ['OMP_NUM_THREADS'] = '4'", True),
        ("import torch\nos.environ['TORCHDYNAMO_DISABLE'] = '1'", True),
    ],
)
def test_variables_that_torch_reads_on_import(source, expected):
    assert programs.sets_early_variables(write("train.py", source)) is expected


@pytest.mark.parametrize(
    ("script", "line", "setter"),
    [
        ("train.py", "import settings", "settings.py"),
        ("tools/train.py", "from lib.setup import go", "lib/setup.py"),
        ("pkg/train.py", "from . import early", "pkg/early.py"),
        ("pkg/sub/train.py", "from ..early import go", "pkg/early.py"),
        ("pkg/train.py", "pass", "pkg/__init__.py"),
    ],
)
def test_the_project_s_modules_are_read_too(script, line, setter):
    assert not programs.sets_early_variables(write(script, line))
    write(setter, "os.environ['TORCH_LOGS'] = 'graph'")
    assert programs.sets_early_variables(Path(script))


def test_the_options_that_set_a_model_s_size_are_named():
    write("options.py", "parser.add_argument('-d', '--hidden-size')\nparser.add_argument('--lr')")
    script = write("train.py", "import options\nn_layer = 12\nmax_iters = 9")
    found = programs.size_options(script, ["--model.flavor=8B", "--save-model-only", "model"])
    assert found == ["--model.flavor", "n_layer", "--hidden-size"]


def test_a_module_is_found_as_python_finds_it():
    assert programs.module_file("pkg.train") is None
    assert write("pkg/train.py") == programs.module_file("pkg.train")
    assert write("pkg/__main__.py") == programs.module_file("pkg")
    with pytest.raises(BadInput, match="not the name of a module"):
        programs.module_file("pkg/train.py")


def test_a_console_script_must_be_there_and_be_python(tmp_path):
    interpreter = Interpreter(path=tmp_path / "bin" / "python", python="3.11", packages={})
    write("bin/tune", f"#!{sys.executable}\n").chmod(0o755)
    write("bin/wrapper", "#!/bin/sh\n").chmod(0o755)
    assert programs.command_file("tune", interpreter) == tmp_path / "bin" / "tune"
    with pytest.raises(BadInput, match="is not a Python program"):
        programs.command_file("wrapper", interpreter)
    with pytest.raises(BadInput, match="There is no script absent"):
        programs.command_file("absent", interpreter)
