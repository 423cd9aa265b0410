import errno
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from shardcase.environments import locks, store
from shardcase.environments.installer import Uninstallable
from shardcase.environments.spec import Spec
from shardcase.errors import CouldNotRun

from .index import closed_port

ALPHA = Spec("alpha", requirements=("alpha==1.0",))
BUILD = (
    "from shardcase.environments import store; from shardcase.environments.spec import Spec;"
    "store.ensure(Spec('alpha', requirements=('alpha==1.0',)))"
)


def test_an_environment_is_built_once_and_then_needs_no_index(index, ask, monkeypatch):
    index.add("alpha", "1.0", requires=["beta"])
    index.add("beta", "2.0")
    python = store.ensure(ALPHA)
    assert ask(python, "beta") == "2.0"

    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{closed_port()}/simple")
    said = []
    assert store.ensure(ALPHA, said.append) == python
    assert said == []


def test_concurrent_builds_build_once(index, ask):
    index.add("alpha", "1.0")
    said = []
    with ThreadPoolExecutor(4) as pool:
        (python,) = set(pool.map(lambda _: store.ensure(ALPHA, said.append), range(4)))
    assert sum(line.startswith("Building the environment") for line in said) == 1
    assert ask(python, "alpha") == "1.0"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_is_never_taken_for_built(index, ask, tmp_path, eventually, ending):
    began, go = tmp_path / "began", tmp_path / "go"
    wait = f"while not Path({str(go)!r}).exists(): __import__('time').sleep(0.02)"
    index.add_sdist("alpha", "1.0", f"Path({str(began)!r}).touch()\n    {wait}")
    with subprocess.Popen([sys.executable, "-c", BUILD], stderr=subprocess.DEVNULL) as builder:
        try:
            eventually(began.exists)
            helpers = psutil.Process(builder.pid).children(recursive=True)
            for process in [builder, *(helpers if ending == signal.SIGKILL else ())]:
                process.send_signal(ending)
            builder.wait()
        finally:
            go.touch()
    assert not store.is_built(store.folder_of(ALPHA))
    assert ending == signal.SIGKILL or store.present() == []
    assert ask(store.ensure(ALPHA), "alpha") == "1.0"


def test_a_failed_build_names_its_cause_and_leaves_nothing(index):
    index.add_sdist("alpha", "1.0", "raise RuntimeError('no compiler')")
    with pytest.raises(Uninstallable, match=r"(?s)a package cannot be built.*no compiler"):
        store.ensure(ALPHA)
    assert store.present() == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_disk_that_fills_during_an_install_is_not_blamed_on_the_package(index):
    index.add_sdist("alpha", "1.0", "Path('/dev/full').write_text('x')")
    with pytest.raises(CouldNotRun, match="the disk is full") as caught:
        store.ensure(ALPHA)
    assert not isinstance(caught.value, Uninstallable)
    assert store.present() == []


def test_a_disk_that_fills_at_the_last_step_leaves_nothing(index, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    index.add("alpha", "1.0")
    monkeypatch.setattr(store, "write_atomically", full)
    with pytest.raises(CouldNotRun, match=r"No space left on device\. SHARDCASE_CACHE"):
        store.ensure(ALPHA)
    assert store.present() == []


def test_an_unreachable_index_is_named_without_its_password(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@127.0.0.1:{closed_port()}/simple")
    with pytest.raises(CouldNotRun, match="index cannot be reached") as caught:
        store.ensure(ALPHA)
    assert "hunter2" not in str(caught.value)
    assert not isinstance(caught.value, Uninstallable)


def test_an_environment_whose_python_is_gone_is_rebuilt(index, ask):
    index.add("alpha", "1.0")
    python = store.ensure(ALPHA)
    python.unlink()
    python.symlink_to("uninstalled")
    assert ask(store.ensure(ALPHA), "alpha") == "1.0"


def test_prune_spares_what_is_kept_or_in_use(index):
    folders = []
    for version in ("1.0", "2.0", "3.0"):
        index.add("alpha", version)
        folders.append(store.ensure(Spec("x", requirements=(f"alpha=={version}",))).parents[1])
    kept, used, idle = folders
    command = [used / "bin" / "python", "-c", "print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        assert store.prune([kept]) == [idle]
        user.communicate(b"\n")
    assert store.present() == sorted([kept, used])
    assert store.prune([]) == sorted([kept, used])
    assert locks.known_pins(ALPHA) is None


def test_a_variable_that_breaks_a_known_build_is_hidden_from_it(index, ask, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    index.add_sdist("deepspeed", "0.15.0", "assert 'DS_ACCELERATOR' not in os.environ")
    python = store.ensure(Spec("old", requirements=("deepspeed==0.15.0",)))
    assert ask(python, "deepspeed") == "0.15.0"


def test_only_a_release_known_to_need_torch_is_built_with_it(index, ask):
    needs_torch = "assert __import__('importlib.util').util.find_spec('torch')"
    index.add_sdist("deepspeed", "0.4.0", needs_torch)
    index.add_sdist("deepspeed", "0.5.0", needs_torch)
    python = store.ensure(Spec("old", requirements=("deepspeed==0.4.0",)))
    assert ask(python, "deepspeed") == "0.4.0"
    with pytest.raises(Uninstallable):
        store.ensure(Spec("newer", requirements=("deepspeed==0.5.0",)))
