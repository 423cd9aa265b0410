import psutil
import pytest

from shardcase.errors import BadInput
from shardcase.running.scripts import script_spec


@pytest.mark.parametrize(
    ("code", "status", "outcome", "reason"),
    [
        ("print('fine')", 0, "passed", None),
        ("raise KeyError('x')", 1, "failed", "KeyError: 'x'"),
        ("raise SystemExit(3)", 1, "failed", "it exited with status 3"),
        ("import os; os.kill(os.getpid(), 9)", 1, "failed", "SIGKILL: it was killed"),
        ("import atexit, os; atexit.register(os.abort)", 1, "failed", "SIGABRT: it was killed"),
        ("raise ImportError('no')", 3, "could-not-tell", "an import failed: ImportError: no"),
        ("raise SystemExit(125)", 3, "could-not-tell", "the script exited with status 125"),
    ],
)
def test_the_exit_status_decides(index, shardcase, script, code, status, outcome, reason):
    done = shardcase("try", script(code), "--json")
    assert (done.returncode, done.json["outcome"], done.json["reason"]) == (status, outcome, reason)


def test_the_block_and_with_and_a_date_make_the_environment(index, shardcase, script):
    index.add("torch", "9.0")
    for name in ("alpha", "beta"):
        index.add(name, "1.0", day="2024-01-01")
        index.add(name, "2.0", day="2024-06-01")
    name = script("""
        # /// script
        # dependencies = ["alpha==1.0", "beta", "torch"]
        # ///
        import os, alpha, beta
        print("seen", alpha.VERSION, beta.VERSION, os.environ.get("RANK"), os.path.isdir("cache"))
    """)
    done = shardcase("try", name, "--with=alpha==2.0", "--as-of=2024-01-01", env={"RANK": "5"})
    assert done.returncode == 0
    assert "seen 2.0 1.0 None True" in done.stdout
    assert "passed with alpha==2.0 beta==1.0 torch==2.13.0" in done.stdout


@pytest.mark.parametrize(("release", "why"), [("1.0", "cannot be built"), ("9", "no version")])
def test_an_environment_that_cannot_be_made_is_not_a_failure(
    index, shardcase, script, release, why
):
    index.add_sdist("alpha", "1.0", "raise RuntimeError")
    done = shardcase("try", script("raise SystemExit(1)"), "--with", f"alpha=={release}")
    assert done.returncode == 3
    assert why in done.stdout


@pytest.mark.slow
def test_a_deadline_shows_the_stack_and_ends_what_the_script_started(
    index, shardcase, script, tmp_path, eventually, survivors
):
    name = script("""
        import pathlib, subprocess, time
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        pathlib.Path("pid").write_text(str(child.pid))
        def wait_for_ever(): time.sleep(600)
        wait_for_ever()
    """)
    pid = tmp_path / "pid"
    with shardcase.start("try", name, "--timeout", "4", "--in-place") as process:
        child = psutil.Process(int(eventually(lambda: pid.exists() and pid.read_text())))
        out, _ = process.communicate()
    assert process.returncode == 1
    assert "in wait_for_ever" in out
    assert "Hang: it did not finish" in out
    eventually(lambda: not survivors([child]))


def test_ranks_make_their_own_group_on_loopback(index, shardcase, script):
    name = script("""
        import os, psutil, torch, torch.distributed as dist
        assert __name__ == "__main__" and not dist.is_initialized()
        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        doors = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        print(int(total), {door.ip for door in doors})
        print(int(os.environ["MASTER_PORT"]) in [door.port for door in doors])
        dist.barrier()
        os._exit(0)
    """)
    done = shardcase("try", name, "--ranks", "2", "--device", "cpu")
    assert done.returncode == 0, done.stdout
    assert "[rank0]: 3 {'127.0.0.1'}\n[rank0]: True" in done.stdout
    assert "[rank1]: 3 {'127.0.0.1'}\n[rank1]: False" in done.stdout


@pytest.mark.parametrize(
    ("action", "status", "said"),
    [
        ("raise KeyError('x')", 1, "KeyError: 'x' (rank 1)"),
        pytest.param("exit(125)", 3, "status 125", marks=pytest.mark.slow),
    ],
)
def test_the_rank_at_fault_is_named(index, shardcase, script, action, status, said):
    name = script(f"""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 1:
            {action}
        dist.barrier()
    """)
    done = shardcase("try", name, "--ranks", "2", "--device", "cpu")
    assert done.returncode == status
    assert said in done.stdout


def test_a_missing_script_is_bad_input(shardcase):
    done = shardcase("try", "absent.py")
    assert (done.returncode, done.stderr) == (2, "error: There is no script absent.py.\n")


@pytest.mark.parametrize(
    ("block", "day", "message"),
    [
        ("", "last tuesday", "is not a date"),
        ("", "2024-02-30", "is not a date"),
        ("", "2999-01-01", "in the future"),
        ("dependencies = [", None, "cannot be read"),
        ("dependencies = 'alpha'", None, "a list of strings"),
        ("dependencies = ['-e .']", None, "cannot be read"),
        ("dependencies = ['alpha==9']", None, "alpha==9"),
        ("requires-python = '<3.9'", None, "ranks need 3.10"),
    ],
)
def test_bad_input(index, script, tmp_path, block, day, message):
    with pytest.raises(BadInput, match=message):
        script_spec(tmp_path / script(f"# /// script\n# {block}\n# ///\n"), [], day)


def test_any_error_while_a_library_is_imported_tells_nothing(index, shardcase, script):
    index.add("alpha", "1.0", "import os; os.dropped")
    done = shardcase("try", script("import alpha"), "--with=alpha==1.0", "--json")
    assert done.returncode == 3
    assert done.json["reason"].startswith("an import failed: AttributeError")


def test_a_script_on_ranks_runs_to_its_real_exit(index, shardcase, script):
    name = script("import atexit, os; atexit.register(os.abort)")
    assert shardcase("try", name, "--ranks=2", "--json").json["reason"].startswith("SIGABRT")


def test_nothing_outlives_a_command_that_is_killed(
    index, shardcase, script, tmp_path, eventually, survivors
):
    code = """
        import subprocess, time
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("started", "w")
        time.sleep(600)
    """
    with shardcase.start("try", script(code), "--in-place") as process:
        eventually((tmp_path / "started").exists)
        below = psutil.Process(process.pid).children(recursive=True)
        assert "sleep" in [each.name() for each in below]
        process.kill()
    eventually(lambda: not survivors(below))
