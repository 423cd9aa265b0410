import json
import sys

import pytest

from shardcase.corpus.loading import load_case
from shardcase.environments import store
from shardcase.environments.interpreter import Interpreter
from shardcase.environments.spec import TORCH, Spec
from shardcase.reporting.report import render
from shardcase.results.folder import load
from shardcase.results.schema import Checked, Entry, ErrorRecord, Result
from shardcase.running.check import active_python, entry, plan
from shardcase.running.variants import Finished

from ..environments.index import write_project

STACK = Interpreter(path="python", python="3.11.0", packages={"alpha": "1.0"})


def statuses(done):
    return {each["case"]: each["status"] for each in done.json["results"]}


def test_a_checkout_flips_once_it_is_fixed(index, shardcase, alpha_case, doubling, tmp_path):
    alpha_case()
    checkout = write_project(tmp_path / "my checkout", "alpha", "1.1", doubling["broken"])
    command = ["check", "doubling", "--cases", "mine", "--with", "./my checkout"]
    done = shardcase(*command, "--out", "saved")
    assert done.returncode == 1
    for fact in ("It squares.", "Anyone who doubles 3.", "2.0", "https://example.com/report"):
        assert fact in done.stdout
    (saved,) = json.loads((tmp_path / "saved" / "check.json").read_text())["results"]
    assert (saved["status"], saved["library"], saved["version"]) == ("affected", "alpha", "1.1")

    (checkout / "alpha" / "__init__.py").write_text(doubling["fixed"])
    done = shardcase(*command, "--json")
    assert (done.returncode, statuses(done)) == (0, {"doubling": "not-affected"})


def test_newest_is_a_fresh_install_of_each_library(index, shardcase, alpha_case, doubling):
    # Only beta 2.0 is right: the case pins 1.0, and the newest alpha caps it below 3.0.
    for version, code in (("1.0", "broken"), ("2.0", "fixed"), ("3.0", "broken")):
        index.add("beta", version, doubling[code])
    index.add("alpha", "1.0", doubling["broken"])
    index.add("alpha", "1.1", "from beta import double", requires=["beta<3"])
    file = alpha_case() / "case.toml"
    file.write_text(file.read_text().replace('"alpha==1.0"', '"alpha==1.0", "beta==1.0"'))
    alpha_case("of-beta", library="beta")
    done = shardcase("check", "doubling", "of-beta", "--cases=mine", "--newest", "--json")
    found = {each["case"]: (each["status"], each["version"]) for each in done.json["results"]}
    assert found == {"doubling": ("not-affected", "1.1"), "of-beta": ("affected", "3.0")}


def test_a_release_that_dropped_the_case_s_python_runs_on_a_later_one(index, alpha_case):
    index.add("alpha", "1.0")
    index.add("alpha", "2.0", python=">=3.12")
    index.add("alpha", "3.0", python=">=3.13")
    case = load_case(alpha_case())
    for given, newest, version, pythons in (
        ([], True, "3.0", ">=3.13"),
        (["alpha"], False, "3.0", ">=3.13"),
        (["alpha<3"], True, "2.0", ">=3.12"),
        (["alpha==2.0"], False, "2.0", ">=3.12"),
        (["alpha<2"], False, "1.0", None),
    ):
        planned = plan(case, None, given, newest=newest)
        assert (planned.version, planned.tasks[0].spec.python_range) == (version, pythons)


def test_newest_keeps_torch_and_yields_to_with(index, alpha_case):
    for version in ("1.0", "1.1", "1.2"):
        index.add("alpha", version)
    case = load_case(alpha_case())
    for given, version in (([], "1.2"), (["alpha<1.2"], "1.1")):
        planned = plan(case, None, given, newest=True)
        assert planned.version == version
        assert planned.tasks[0].spec.forced == (f"alpha=={version}", TORCH)


def test_an_interpreter_is_run_and_left_unchanged(index, shardcase, alpha_case, doubling):
    # The version says that it is fixed, and the code says that it is not.
    index.add("alpha", "2.0", doubling["broken"])
    venv = store.ensure(Spec("theirs", requirements=("alpha==2.0", TORCH))).parents[1]
    expected = {"doubling": "affected", "absent": "not-applicable", "misused": "not-applicable"}
    alpha_case()
    alpha_case("absent", library="beta")
    alpha_case("misused", kind="misuse")

    def contents():
        return {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}

    before = contents()
    done = shardcase("check", *expected, "--cases=mine", "--json", env={"VIRTUAL_ENV": str(venv)})
    assert (done.returncode, statuses(done)) == (1, expected)
    assert contents() == before


def test_one_broken_environment_stops_no_other_case(index, shardcase, alpha_case, doubling):
    index.add("alpha", "2.0", doubling["fixed"])
    index.add_sdist("beta", "2.0", "raise RuntimeError('no compiler')")
    alpha_case("a-broken", library="beta")
    alpha_case()
    given = ["--with", "alpha==2.0", "--with", "beta==2.0"]
    for name in ("alpha", "beta"):
        index.add(name, "1.0")
    done = shardcase("check", "a-broken", "doubling", "--cases=mine", *given, "-j2", "--json")
    assert statuses(done) == {"a-broken": "inconclusive", "doubling": "not-affected"}
    assert "cannot be built" in done.json["results"][0]["reason"]
    assert done.returncode == 3


@pytest.mark.parametrize("metadata", [True, False])
def test_the_version_named_is_the_copy_that_was_imported(
    shardcase, alpha_case, doubling, tmp_path, metadata
):
    alpha_case()
    for name, version, state in (("src", "1.0", "broken"), ("site", "2.0", "fixed")):
        (folder := tmp_path / name).mkdir()
        (folder / "alpha.py").write_text(f"__version__ = {version!r}\n{doubling[state]}")
        if metadata or name == "site":
            (info := folder / f"alpha-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: alpha\nVersion: {version}\n")
    words = ["check", "doubling", "--cases=mine", "--python", sys.executable, "--json"]
    (entry,) = shardcase(*words, env={"PYTHONPATH": f"src:{tmp_path}/site"}).json["results"]
    assert (entry["status"], entry["version"]) == ("affected", "1.0")


def test_an_interrupted_check_is_not_green(shardcase, write_case, tmp_path, eventually):
    defect, started = [('"misuse"', '"defect"'), ("width = 3", "width = 2")], tmp_path / "started"
    write_case("a", toml=defect)
    stall = f"open({str(started)!r}, 'w'); import time; time.sleep(100)\n    saved, loaded"
    write_case("b", toml=defect, scenario=[("saved, loaded", stall)])
    words = ["check", "a", "b", "--cases=mine", "--python", sys.executable, "--out=out"]
    with shardcase.start(*words) as process:
        eventually(started.exists)
        eventually(lambda: len(load(tmp_path / "out").check.missing) == 2)  # saves are put off
        process.kill()
    saved = load(tmp_path / "out")
    assert saved.check.missing == ["b/wider", "b/same"]
    assert saved.check.exit_code() == 3
    assert "b/wider" in render([saved], "md")


def test_judging_nothing_is_not_success(index, shardcase, alpha_case):
    index.add("alpha", "1.0")
    index.add("beta", "1.0")
    alpha_case()
    done = shardcase("check", "doubling", "--cases=mine", "--with", "beta")
    assert done.returncode == 3
    assert "says nothing about the stack" in done.stdout
    assert "--with beta: no chosen defect" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--python", "absent"], "no interpreter at absent"),
        (["--python", "./ancient"], "ranks need 3.10"),
        (["--python", "bare"], "has no torch"),
        (["--python", sys.executable, "--with", "alpha==9"], "Could not resolve --with alpha==9"),
        (["--accept", "deepspeed-warmup-group-lr"], "give a case and a reason"),
        (["--accept", "deepspeed-warmup-group=unused"], "Did you mean deepspeed-warmup-group-lr"),
        (["--python", sys.executable, "--newest"], "--newest cannot change it"),
        (["--with", "alpha==9"], "Could not resolve --with alpha==9"),
        (["--out", "ancient"], "is a file"),
    ],
)
def test_bad_input(index, shardcase, tmp_path, arguments, message):
    (tmp_path / "ancient").write_text("#!/bin/sh\necho Python 3.8.1\n")
    (tmp_path / "ancient").chmod(0o755)
    if "bare" in arguments:
        index.add("alpha", "1.0")
        bare = store.ensure(Spec("bare", requirements=("alpha",))).parents[1]
        (tmp_path / "bare").symlink_to(bare)
    done = shardcase("check", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("trigger", "control", "status", "reason"),
    [
        ("reproduced", "passed", "affected", "Mismatch: double"),
        ("passed", "passed", "not-affected", "matches"),
        ("reproduced", "different-failure", "inconclusive", "control 'two' fails: why"),
        ("passed", "hung", "inconclusive", "control 'two' fails: why"),
        ("different-failure", "passed", "inconclusive", "in another way: why"),
        ("reproduced", "skipped", "inconclusive", "no control could run"),
        ("hung", "passed", "inconclusive", "in another way: why"),
        ("environment-error", "environment-error", "inconclusive", "why"),
        ("skipped", "passed", "not-applicable", "why"),
    ],
)
def test_status(alpha_case, trigger, control, status, reason):
    error = ErrorRecord(type="Mismatch", message="double", rank=0, frames=[])
    common = {"case": "doubling", "as_expected": False, "reason": "why", "error": error}
    finished = [
        Finished(Result(variant="three", role="trigger", verdict=trigger, **common)),
        Finished(Result(variant="two", role="control", verdict=control, **common)),
    ]
    judged = entry(plan(load_case(alpha_case()), STACK, []), finished)
    assert judged.status == status
    assert reason in judged.reason
    codes = {"affected": 1, "not-affected": 0}
    assert Checked(results=[judged]).exit_code() == codes.get(status, 3)


def test_a_control_that_is_healthy_only_by_its_release_is_not_run(alpha_case):
    file = alpha_case() / "case.toml"
    older = '[environments.older]\nextends = "affected"\nrequirements = ["alpha==0.9"]\n'
    control = '[variants.older]\nrole = "control"\nabout = "Older."\nenvironment = "older"\n'
    file.write_text(file.read_text() + older + control + "params = { value = 3 }\n")
    tasks = plan(load_case(file.parent), STACK, []).tasks
    assert [task.variant for task in tasks] == ["three", "two"]


def test_silent_faults_come_first():
    rows = [
        ("a", "not-affected", "silent"),
        ("b", "inconclusive", "silent"),
        ("c", "affected", "error"),
        ("d", "affected", "silent"),
    ]
    entries = [
        Entry(case=case, status=status, symptom=symptom, reason="", library="x", version=None)
        for case, status, symptom in rows
    ]
    assert [each.case for each in sorted(entries, key=lambda each: each.urgency)] == [
        "d",
        "c",
        "b",
        "a",
    ]


def test_without_an_activated_environment_it_checks_its_own(monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    assert active_python() == sys.executable
