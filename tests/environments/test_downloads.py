"""What is fetched, what is skipped for its download or its Python, and what a failure costs."""

import os
import sysconfig

import pytest

from shardcase.corpus.loading import load_case
from shardcase.environments import downloads, installer, locks, overrides, pythons, store
from shardcase.environments.spec import Spec
from shardcase.errors import BadInput

HEAVY = {"real-torch.pth": sysconfig.get_path("purelib"), "ballast": os.urandom(3_000_000)}


def needs(lines):
    return [('python = "3.11"', lines)]


def verdicts(done, case):
    return [(r["verdict"], r["reason"]) for r in done.json["results"] if r["case"] == case]


@pytest.fixture
def run_mine(shardcase, write_case):
    """Runs all cases of the test's own, without naming them."""
    tagged = [("kind =", 'tags = ["mine"]\nkind =')]

    def run(cases, *more):
        for name, lines in cases.items():
            write_case(name, toml=[*tagged, *needs(lines)])
        return shardcase("run", "--cases=mine", "--tag=mine", "--device=cpu", "--json", *more)

    return run


def test_a_range_is_inherited_prefers_the_default_and_keeps_its_lock(write_case):
    exact = load_case(write_case()).environments["current"]
    more = '\n[environments.same]\nextends = "current"\n[environments.one]\nextends = "current"\n'
    lines = f'python = ">=3.11,<3.14"{more}python = "3.13"'
    specs = load_case(write_case(toml=needs(lines))).environments
    assert specs["same"].pythons == ("3.11", "3.12", "3.13")
    assert specs["one"].pythons == ("3.13",)
    assert specs["current"].inputs == exact.inputs
    wide = load_case(write_case(toml=needs('python = "<3.13"'))).environments["current"]
    assert (wide.python, wide.pythons) == ("3.10", ("3.11", "3.10", "3.12"))


@pytest.mark.parametrize(("text", "why"), [("new", "neither a version"), ("<3.9", "allows no")])
def test_a_bad_range_is_refused(write_case, text, why):
    with pytest.raises(BadInput, match=f"environments.current.python: .*{why}"):
        load_case(write_case(toml=needs(f'python = "{text}"')))


def test_a_range_is_built_with_another_python_of_this_machine(index, ask):
    newer = pythons.allowed(">=3.12")
    if not (version := next(filter(pythons.find, newer), None)):
        pytest.skip("needs a second Python")
    index.add("alpha", "1.0")
    spec = Spec("alpha", "3.12", ("alpha==1.0",), python_range=">=3.12")
    python = store.ensure(spec)
    assert ask(python, "sysconfig", "get_python_version()") == version
    assert store.folder_of(spec) == python.parents[1]


def test_what_one_case_lacks_costs_that_case_alone(index, run_mine):
    index.add_sdist("alpha", "1.0", "raise SystemExit('no compiler for alpha')")
    index.add("beta", "2.0")
    done = run_mine(
        {
            "a-unbuildable": 'python = "3.11"\nrequirements = ["alpha==1.0"]',
            "b-gone": 'python = "3.11"\nrequirements = ["beta==1.0"]',
            "c-range": 'python = ">=3.98"',
            "d-version": 'python = "3.98"',
            "e-sound": 'python = ">=3.10"',
        },
        "--download",
    )
    assert done.returncode == 3
    for case, verdict, cause in [
        ("a-unbuildable", "environment-error", "no compiler for alpha"),
        ("b-gone", "environment-error", "beta==1.0"),
        ("c-range", "skipped", "it needs Python >=3.98, and this machine has none"),
        ("d-version", "skipped", "it needs Python 3.98, and this machine has none"),
    ]:
        assert [(v, cause in why) for v, why in verdicts(done, case)] == [(verdict, True)] * 2
    assert verdicts(done, "e-sound") == [("reproduced", None), ("passed", None)]


def test_another_torch_is_skipped_with_its_size_until_asked_for(index, run_mine, shardcase):
    index.add("torch", "2.9.0", files=HEAVY)
    cases = {"older": 'python = "3.11"\nrequirements = ["torch==2.9.0"]'}
    need = "it needs torch==2.9.0 for Python 3.11, a download of at least 3 MB. Name it, or add "
    need += "--download"
    assert verdicts(run_mine(cases), "older") == [("skipped", need)] * 2
    assert store.present() == []

    done = shardcase("env", "build", "older", "--cases=mine")
    assert (done.returncode, done.stdout) == (0, "older/current: built\n")
    assert verdicts(run_mine(cases), "older") == [("reproduced", None), ("passed", None)]


def test_a_download_is_announced_once_without_being_made(index):
    for name in ("alpha", "beta"):
        index.add(name, "1.0", files={f"{name}.bin": os.urandom(1_000_000)})
    index.add("torch", "2.9.0", files=HEAVY)
    one = Spec("one", requirements=("alpha==1.0", "torch==2.9.0"))
    two = Spec("two", requirements=("alpha==1.0", "beta==1.0", "torch==2.9.0"))
    for spec in (one, two):
        locks.keep_resolution(locks.resolution_key(spec), spec.requirements)
    said = downloads.announcement([one, two], other_torch=True)
    assert ": 2 environments." in said
    assert said.endswith("torch==2.9.0 for Python 3.11 (3 MB), 2 packages (2 MB).")
    assert not [path for path in index.requests if path.startswith("/files/")]
    assert downloads.announcement([one, two], other_torch=False) is None

    store.ensure(one)
    assert downloads.announcement([one, two], other_torch=False).endswith(": 1 package (1 MB).")
    assert downloads.announcement([one], other_torch=True) is None


def test_asking_about_a_missing_python_does_not_download_it(index, tmp_path, monkeypatch):
    missing = next((each for each in ("3.14", "3.13", "3.12") if not pythons.find(each)), None)
    if not missing:
        pytest.skip("this machine has every recent Python")
    monkeypatch.delenv("UV_PYTHON_DOWNLOADS")
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "pythons"))
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", f"http://{index.address}/pythons")
    index.add("alpha", "1.0")
    spec = Spec("mine", python=missing, requirements=("alpha==1.0",))

    assert overrides.pinned("alpha", missing) == "alpha==1.0"
    assert "alpha==1.0" in locks.pins(spec)
    assert installer.ask("alpha", "--python-version", missing).stdout == "alpha==1.0\n"
    assert not [path for path in index.requests if path.startswith("/pythons/")]
