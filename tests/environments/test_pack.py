import json
import os
import subprocess
import sys
import zipfile

import pytest

from shardcase._support import paths
from shardcase.environments import bytecode, pack, store
from shardcase.environments.spec import TORCH, Spec
from shardcase.errors import BadInput, CouldNotRun
from shardcase.running.runner import Settings

from .index import closed_port

SPEC = Spec("mine", requirements=("alpha==1.0", TORCH))


@pytest.mark.slow
def test_a_founding_case_runs_from_a_pack_on_a_host_with_only_python_and_torch(shardcase, tmp_path):
    case = "swift-zero2-resume"
    assert shardcase("env", "pack", case, "--no-torch", "--out", "a pack.zip").returncode == 0
    offline = {
        name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))
    }
    offline.pop("PYTHONPATH", None)
    offline |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": f"http://127.0.0.1:{closed_port()}/simple",
        "SHARDCASE_CACHE": str(tmp_path / "cache"),
        "UV_CACHE_DIR": str(tmp_path / "uv"),
    }

    def run(*command):
        return subprocess.check_output(command, env=offline, cwd=tmp_path)

    run(sys.executable, "-m", "zipfile", "-e", "a pack.zip", "pack")
    run(sys.executable, "-m", "venv", "host")
    run("host/bin/pip", "install", "--no-compile", "--no-index", "-f", "pack/wheels", "shardcase")
    run("host/bin/shardcase", "env", "unpack", "a pack.zip", "--torch-from", sys.executable)
    chosen = ["--variant=resume", "--variant=no-plora", "--device=cpu", "--json"]
    document = json.loads(run("host/bin/shardcase", "run", case, *chosen))
    assert [result["verdict"] for result in document["results"]] == ["reproduced", "passed"]
    (environment,) = document["environments"].values()
    assert (environment["host_torch"], environment["packages"]["ms-swift"]) == (True, "2.5.1")
    assert "pytest" not in environment["packages"]


@pytest.fixture
def packed(index, tmp_path, monkeypatch):
    """A pack of made-up packages. Afterwards the index is gone, and the cache is a new one."""
    monkeypatch.setattr(pack, "_add_shardcase", lambda *_: None)
    index.add_sdist("alpha", "1.0", "pass")

    def write(torch=True, python=None):
        path = tmp_path / "pack.zip"
        pack.write_pack(path, [SPEC], python=python, torch=torch, progress=print)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{closed_port()}/simple")
        monkeypatch.setenv("SHARDCASE_CACHE", str(tmp_path / "host"))
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "host-uv"))
        return path

    return write


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["pack.json"])
    change(manifest, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"pack.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)


def test_a_pack_with_torch_and_no_lock_needs_nothing_else(packed, ask):
    pack.unpack(packed(), None, print)
    python = store.ensure(SPEC)
    assert (ask(python, "alpha"), store.has_host_torch(python)) == ("1.0", False)
    assert python.is_relative_to(paths.cache())
    assert bytecode.folder_for(python.parents[1]).exists()


def escaping(manifest, members):
    manifest["environments"][0]["wheels"].append("../../outside.whl")
    members["wheels/../../outside.whl"] = b""


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda m, _: m.update(platform="linux s390x"), CouldNotRun, "is for linux s390x"),
        (lambda m, _: m.update(schema_version=2), BadInput, "from a newer shardcase"),
        (lambda m, _: m.update(has_torch=False), BadInput, "--torch-from"),
        (
            lambda _, files: files.pop(min(filter(lambda n: "alpha" in n, files))),
            BadInput,
            "incomplete",
        ),
        (lambda m, _: m["environments"][0].update(resolution="../x"), BadInput, "resolution"),
        (escaping, BadInput, "wheels.2: String should match"),
    ],
)
def test_a_wrong_pack_is_refused_before_anything_is_written(
    packed, tmp_path, change, error, message
):
    rewritten(path := packed(), change)
    with pytest.raises(error, match=message):
        pack.unpack(path, None, print)
    assert not list(paths.cache().iterdir())
    assert not list(tmp_path.rglob("outside*"))


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-200], lambda data: data[:150] + bytes(20) + data[170:], bytes.hex],
)
def test_a_damaged_pack_is_named_as_such(packed, damage):
    path = packed()
    data = damage(path.read_bytes())
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    with pytest.raises(BadInput, match="damaged or cut short"):
        pack.unpack(path, None, print)
    assert store.present() == []


def test_the_hosts_python_must_be_the_packs(packed):
    host = Settings.checked("cpu", python=sys.executable).interpreter
    with pytest.raises(CouldNotRun, match=r"for Python 3\.14.*--python-version 3\.11"):
        pack.unpack(packed(torch=False, python="3.14"), host, print)


def test_a_pack_never_replaces_a_file(shardcase, tmp_path):
    (tmp_path / "shardcase-pack.zip").write_text("mine")
    done = shardcase("env", "pack")
    assert (done.returncode, (tmp_path / "shardcase-pack.zip").read_text()) == (2, "mine")
