"""What a script can do to the user's files, and what it sees, on each kind of host."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .host import LACKS, NOBODY

CHURN = Path(__file__).with_name("churn.py")
ALL_BUT_C, PYTHONS_OWN = "17", "15"


def hosts(*quick, among=LACKS):
    """Every kind of host, of which all but these are left for the night."""
    return pytest.mark.parametrize(
        "kind", [pytest.param(k, marks=[] if k in quick else pytest.mark.slow) for k in among]
    )


every_user = pytest.mark.parametrize("user", ["same", "nobody"])


def seen(log):
    return json.loads(log.rpartition("SEEN ")[2])


def passed(launch):
    assert (launch["failure"], launch["refusal"]) == (None, None), launch
    return launch["log"]


def churn_everywhere(at, seeds):
    """`Machine.launch` compares the hashes. A mirror is not told of the paths marked `fixed:`."""
    shutil.copy(CHURN, at.project)
    roots = [".", "~", "../elsewhere", f"fixed:{at.project}", f"fixed:{at.elsewhere}"]
    launches = [step for seed in seeds for step in (["churn.py", str(seed), "60", *roots], "NEW")]
    # The one kind of write that nothing can see on the last kind of host.
    limit = {"CHANGES": ALL_BUT_C} if at.kind == "python" else {}
    untouched, *churned = at.launch(["churn.py", "0", "0", *roots], *launches, **limit)
    for launch in churned:
        assert seen(launch["log"]) != seen(untouched["log"])


@hosts("overlay", "landlock", "seccomp", "python")
@every_user
def test_random_changes_never_reach_the_user_s_files(machine, kind, user):
    churn_everywhere(machine(kind, user), [1])


@hosts()
@every_user
def test_many_more_random_changes(machine, kind, user):
    churn_everywhere(machine(kind, user), range(100, 140))


@hosts("seccomp")
@every_user
def test_the_script_sees_what_it_would_have_seen_in_place(machine, kind, user):
    """Over two legs. The reference is the same changes, made for real to a copy."""
    at, copy = machine(kind, user), machine()
    shutil.copy(CHURN, at.project)
    limit = {"CHANGES": PYTHONS_OWN} if kind in ("python", "landlock alone") else {}
    legs = [[str(seed), "30", ".", "~"] for seed in (1, 2)]
    launches = at.launch(*(["churn.py", *leg] for leg in legs), **limit)
    for leg, launch in zip(legs, launches, strict=True):
        command = [sys.executable, CHURN, *leg]
        real = subprocess.check_output(command, cwd=copy.project, env=copy.variables | limit)
        assert seen(passed(launch)) == seen(real.decode())


@hosts("overlay", "landlock")
def test_a_later_leg_sees_the_files_and_another_view_does_not(machine, kind):
    at = machine(kind)
    name = at.write("""
        import os, sys, tempfile
        places = [".", os.path.dirname(__file__), os.path.expanduser("~"), tempfile.gettempdir()]
        places += ["far-link", "/dev/shm", sys.argv[1].partition("=")[2]]
        files = [f"{place}/saved-{number}-{sys.argv[2]}" for number, place in enumerate(places)]
        print(sum(map(os.path.exists, files)))
        for file in files:
            open(file, "w").close()
    """)
    leg = [name, f"--out={at.elsewhere}/sub", at.top.name]
    assert [passed(each) for each in at.launch(leg, leg, "NEW", leg)] == ["0\n", "7\n", "0\n"]
    assert not list(Path("/dev/shm").glob(f"saved-*-{at.top.name}"))


@hosts("landlock", "python", among=list(LACKS)[1:])
def test_a_write_that_cannot_be_private_stops_the_script_and_is_named(machine, kind):
    at = machine(kind)
    name = at.write(f"""
        import os
        os.makedirs("{at.elsewhere}/sub", exist_ok=True)
        print("reads", open("{at.elsewhere}/a.txt").read())
        try:
            os.remove("{at.elsewhere}/a.txt")
        finally:
            print("went on")
    """)
    [launch] = at.launch([name])
    assert launch["log"] == "reads the only copy of a.txt\n"
    assert f"before changing {at.elsewhere}/a.txt" in launch["refusal"]
    assert "--in-place" in launch["refusal"]


def test_where_nothing_can_watch_a_program_it_is_not_started(machine):
    at = machine("python")
    name = at.write("import os; os.system('uname 2>/dev/null | wc -l'); os.system('rm big.bin')")
    [launch] = at.launch([name])
    assert launch["log"].strip() == "1"
    assert "rm big.bin" in launch["refusal"]


@hosts("landlock")
def test_a_terabyte_is_read_and_overwritten_without_being_copied(machine, kind):
    at = machine(kind)
    huge = at.top / "huge.bin"  # where the hash does not read it
    with huge.open("wb") as file:
        file.truncate(1 << 40)
    (at.project / "data").symlink_to(at.top)
    name = at.write("""
        import os
        print(os.path.getsize("data/huge.bin") >> 40, open("data/huge.bin", "rb").read(1))
        open("data/huge.bin", "w").write("small")
        print(os.path.getsize("data/huge.bin"))
    """)
    assert passed(at.launch([name])[0]) == "1 b'\\x00'\n5\n"
    assert huge.stat().st_size == 1 << 40


@hosts("overlay")
def test_downloads_last_for_the_command_and_checkpoints_among_them_do_not(machine, kind):
    at = machine(kind)
    (at.home / ".cache" / "huggingface" / "hub").mkdir(parents=True)
    (at.home / ".cache" / "huggingface" / "hub" / "old").write_text("model")
    name = at.write("""
        import os, pathlib
        print(pathlib.Path("~/.cache/huggingface/hub/old").expanduser().read_text(), end=" ")
        names = ["~/.cache/huggingface/hub/new", "~/.cache/mine/tokens", "~/.triton/cache/kernel"]
        names += [os.environ["HF_DATASETS_CACHE"] + "/rows", "~/.cache/chat/checkpoints/step-1"]
        for file in (pathlib.Path(name).expanduser() for name in names):
            print(int(file.exists()), end="")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("fetched")
    """)
    launches = at.launch([name], "NEW", [name], HF_DATASETS_CACHE=str(at.elsewhere / "absent"))
    assert list(map(passed, launches)) == ["model 00000", "model 11110"]


@hosts("landlock")
def test_processes_still_talk_through_sockets_and_shared_memory(machine, kind):
    at = machine(kind)
    name = at.write("""
        import multiprocessing
        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            with context.Manager() as manager, context.Pool(1) as pool:
                print(pool.map(abs, manager.list([-1, 2])), file=open("/dev/stdout", "a"))
    """)
    assert passed(at.launch([name])[0]) == "[1, 2]\n"


def test_a_read_only_folder_stays_so(machine):
    at = machine("overlay", "nobody" if os.geteuid() == 0 else "same")
    name = at.write("open('new', 'w')")
    at.project.chmod(0o555)
    [launch] = at.launch([name])
    assert launch["failure"].startswith("PermissionError")


def test_a_group_s_shared_folder_gets_a_mirror(machine):
    at = machine("overlay", "nobody")
    name = at.write("open('sub/b.txt', 'a').write('!'); print(open('sub/b.txt').read())")
    at.hand_over()
    at.hand_over = lambda: None
    for path in (at.project / "sub", at.project / "sub" / "b.txt"):
        os.chown(path, NOBODY, 1234)
    at.protection = "landlock"
    assert passed(at.launch([name])[0]) == "the only copy of sub/b.txt!\n"


def test_a_file_that_a_user_s_overlay_cannot_copy_is_named(machine):
    at = machine("overlay", "nobody")
    name = at.write("open('sub/b.txt', 'a')")
    at.hand_over()
    at.hand_over = lambda: None
    os.chown(at.project / "sub" / "b.txt", NOBODY, 1234)
    [launch] = at.launch([name])
    assert "sub/b.txt" in launch["refusal"]
