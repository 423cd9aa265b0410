"""The view as a user meets it: in `verify`, `try` and `doctor`, and when things go wrong."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from shardcase.errors import BadInput
from shardcase.launch import views

from .host import NOBODY

TRAIN = """
    import os, pathlib, sys, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    first, stop = map(int, sys.argv[1:])
    if first:
        saved = torch.load("big.bin")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    else:
        assert os.path.exists("a.txt") and not os.path.exists("output")
    for step in range(first, stop):
        rows = torch.randn(4, 4, generator=torch.Generator().manual_seed(step))
        model(rows[rank::ranks]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    if rank == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "big.bin")
        os.makedirs("output", exist_ok=True)
        pathlib.Path("a.txt").unlink(missing_ok=True)
    dist.barrier()
    assert os.path.isdir("output")
"""
WAITS = """
    import os, time
    os.remove("a.txt")
    print("removed", flush=True)
    time.sleep(600)
"""
OWN_PYTHON = ("--python", sys.executable)


@pytest.mark.parametrize(
    "kind",
    [
        "overlay",
        *(pytest.param(k, marks=pytest.mark.slow) for k in ("seccomp", "landlock", "python")),
    ],
)
def test_ranks_and_legs_share_a_view_whose_files_can_be_kept(machine, kind):
    at = machine(kind)
    runs = ["--reference", "1: 0 2", "--run", "2: 0 1 ; 2: 1 2", "--device", "cpu"]
    out = at.top / "out"
    done = at.run("verify", at.write(TRAIN), *runs, "--json", "--keep-files", "--out", out)
    assert done.json["runs"][0]["verdict"] == "equal", done.stdout
    if done.json["protection"] != kind:
        pytest.skip(f"this host allows no {kind}")
    kept = sorted(file for file in (out / "written").rglob("*") if file.is_file())
    assert {file.parts[-2:] for file in kept} == {("project", "big.bin")}
    assert kept[0].parts[-3] == "1-the-reference"
    assert len(kept) >= 2
    assert all(file.read_bytes().startswith(b"PK") for file in kept)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["overlay", "landlock", "landlock alone", "seccomp", "python"])
@pytest.mark.parametrize("writer", ["torch.save", "safetensors.torch.save_file"])
def test_native_writers(machine, kind, writer):
    pytest.importorskip(writer.partition(".")[0])
    at = machine(kind)
    name = at.write(f"""
        import torch, {writer.rpartition(".")[0]}
        {writer}({{"weight": torch.ones(2)}}, "big.bin")
        assert b"weight" in open("big.bin", "rb").read()
        print("saved")
        {writer}({{"weight": torch.ones(2)}}, "{at.elsewhere}/big.bin")
    """)
    [launch] = at.launch([name])
    assert (launch["log"], launch["failure"] is None) == ("saved\n", kind == "overlay")
    assert kind == "overlay" or str(at.elsewhere) in launch["refusal"]


@pytest.mark.slow
def test_try_keeps_files_on_request_and_in_place_changes_the_real_ones(shardcase, tmp_path):
    (tmp_path / "script.py").write_text("open('result', 'w').write('42')")
    done = shardcase("try", "script.py", *OWN_PYTHON, "--out", "kept", "--json")
    assert done.json["protection"] == views.host().protection
    assert (tmp_path / "kept" / "project" / "result").read_text() == "42"
    assert not (tmp_path / "result").exists()
    done = shardcase("try", "script.py", *OWN_PYTHON, "--in-place", "--json")
    assert (done.json["protection"], (tmp_path / "result").read_text()) == ("none", "42")


@pytest.mark.slow
def test_doctor_says_which_protection_applies_and_why(machine):
    done = machine("python").run("doctor", *OWN_PYTHON, "--json")
    [files] = [check for check in done.json["checks"] if check["name"] == "files"]
    assert files["status"] == "warning"
    assert "unshare: Operation not permitted" in files["detail"]


def test_an_unknown_protection_is_bad_input(monkeypatch):
    monkeypatch.setenv(views.CHOICE, "none")
    with pytest.raises(BadInput, match="Choose from: overlay, landlock"):
        views.host()


@pytest.mark.parametrize("kind", ["overlay", pytest.param("landlock", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "ending", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL]
)
def test_an_ended_command_leaves_nothing_once_another_has_run(
    machine, kind, ending, eventually, survivors
):
    at = machine(kind)
    name, before, mounts = at.write(WAITS), at.hash(), Path("/proc/self/mountinfo").read_text()
    with at.start("try", name, *OWN_PYTHON) as process:
        assert process.stdout.readline() == "removed\n"
        below = psutil.Process(process.pid).children(recursive=True)
        assert Path("/proc/self/mountinfo").read_text() == mounts
        process.send_signal(ending)
    eventually(lambda: not survivors(below))
    assert at.hash() == before
    assert bool(list(at.scratch.glob("shardcase-*"))) == (ending == signal.SIGKILL)
    at.launch([at.write("pass")])  # which checks that the scratch space is empty afterwards


@pytest.mark.parametrize("kind", ["overlay", "landlock"])
def test_a_full_disk_is_named_and_harms_nothing(machine, kind):
    if os.geteuid() != 0:
        pytest.skip("making a small disk takes root")
    at = machine(kind)
    name = at.write("for n in range(99): open('big.bin', 'ab').write(bytes(1 << 20))")
    [launch] = at.launch([name], MOUNT=f"tmpfs:{at.scratch}:size=8m")
    assert "No space left on device" in launch["failure"]


@pytest.mark.parametrize("user", ["same", "nobody"])
def test_a_project_with_another_disk_mounted_inside_it(machine, user):
    """As a container's volume is. Only root may lay one overlay over both."""
    if os.geteuid() != 0:
        pytest.skip("mounting takes root")
    at = machine("overlay", user)
    (at.project / "my data,set").mkdir()
    name = at.write("""
        import os
        for path in "a.txt", "new", "sub/b.txt", "my data,set/new":
            open(path, "a").write("!")
            print(open(path).read())
        open("big.bin", "a")
    """)
    options = "mode=755" if user == "same" else f"uid={NOBODY},gid={NOBODY}"
    first, second = at.launch([name], [name], MOUNT=f"tmpfs:{at.project}/my data,set:{options}")
    lines = ["the only copy of a.txt!!", "!!", "the only copy of sub/b.txt!!", "!!"]
    assert second["log"].splitlines() == lines
    assert user == "same" or "big.bin" in first["refusal"]
