import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from shardcase.environments import pythons
from shardcase.environments.releases import Release
from shardcase.triage.bisect import Span, search
from shardcase.triage.journal import Probe


@given(st.data(), st.integers(2, 300), st.permutations(["passed", "failed"]), st.booleans())
def test_the_answer_is_the_narrowest_that_can_be_known(data, count, outcomes, skips):
    flip = data.draw(st.integers(1, count - 1))
    skipped = data.draw(st.sets(st.integers(1, count - 2))) if skips and count > 2 else set()
    asked = []

    def ask(version):
        asked.append(number := int(version))
        outcome = "could-not-tell" if number in skipped else outcomes[number >= flip]
        return Probe(version=version, outcome=outcome)

    found = search([str(number) for number in range(count)], ask)
    assert int(found.before) == max(set(range(flip)) - skipped)
    assert int(found.after) == min(set(range(flip, count)) - skipped)
    assert found.change == ("broken" if outcomes[0] == "passed" else "fixed")
    assert asked[:2] == [0, count - 1]
    assert len(asked) == len(set(asked))
    assert skipped or len(asked) <= math.log2(count) + 3


LOGGED = """
    import alpha
    print(alpha.VERSION, file=open(RAN, "a"), flush=True)
"""


@pytest.fixture
def ran(tmp_path_factory):
    """A log of the probes, which outlasts them only with --in-place."""
    return tmp_path_factory.mktemp("elsewhere") / "ran"


@pytest.fixture
def bisect(index, shardcase, script, ran):
    def run(code, *arguments, between=("1.0", "1.4"), start=False):
        text = f"{LOGGED}    {code}\n".replace("RAN", repr(str(ran)))
        command = ["bisect", script(text), "--package", "Alpha", "--between"]
        return (shardcase.start if start else shardcase)(*command, *between, *arguments)

    for minor in range(5):
        index.add("alpha", f"1.{minor}")
    return run


@pytest.mark.slow
def test_yanked_and_pre_releases_are_searched_only_on_request(index, bisect):
    index.add("alpha", "1.2.1", yanked=True)
    index.add("alpha", "1.3rc1")
    code = "assert alpha.VERSION <= '1.2'"
    done = bisect(code)
    assert done.returncode == 0
    assert "**Broken in alpha 1.3.**" in done.stdout
    assert "not tried: 1.2.1, 1.3rc1" in done.stdout
    found = bisect(code, "--all-releases", "--json").json
    assert (found["before"], found["after"]) == ("1.2", "1.2.1")


def test_releases_that_cannot_be_built_or_judged_widen_the_answer(index, bisect):
    index.add_sdist("alpha", "1.2.5", "raise RuntimeError")
    done = bisect("exit(125 if alpha.VERSION == '1.2' else alpha.VERSION < '1.2')")
    assert "**Fixed between alpha 1.1 and 1.3.**" in done.stdout
    assert "1.2, 1.2.5 could not be judged" in done.stdout


def test_repeat_catches_a_failure_that_does_not_always_come(bisect):
    code = "assert alpha.VERSION < '1.1' or open(RAN).read().split().count(alpha.VERSION) < 2"
    found = bisect(code, "--in-place", "--repeat", "2", "--json", between=("1.0", "1.2")).json
    assert (found["before"], found["after"]) == ("1.0", "1.1")


def test_an_interrupted_search_resumes(bisect, ran, tmp_path, eventually):
    code = (
        "while alpha.VERSION == '1.2' and not __import__('os').path.exists('go'): "
        "__import__('time').sleep(0.05)\n    assert alpha.VERSION < '1.2'"
    )
    with bisect(code, "--in-place", start=True) as process:
        eventually(lambda: ran.exists() and "1.2" in ran.read_text())
        process.terminate()
        assert "the same command resumes" in process.communicate()[1]
    (tmp_path / "go").touch()
    assert bisect(code, "--in-place", "--json").json["after"] == "1.2"
    assert ran.read_text().split() == ["1.0", "1.4", "1.2", "1.2", "1.1"]
    assert not list((tmp_path / "cache" / "bisections").iterdir())


def test_for_a_case_a_different_failure_tells_nothing(index, shardcase, alpha_case, doubling):
    alpha_case()
    for version, state in (("1.0", "broken"), ("1.1", "different"), ("2.0", "fixed")):
        index.add("alpha", version, doubling[state])
    search = ["--package=alpha", "--between", "1.0", "2.0"]
    found = shardcase("bisect", "doubling", "--cases=mine", *search, "--json").json
    assert (found["before"], found["after"], found["skipped"]) == ("1.0", "2.0", ["1.1"])
    assert "KeyError" in found["probes"][-1]["reason"]


@pytest.mark.parametrize(
    ("code", "between", "arguments", "status", "message"),
    [
        ("", ("1.4", "1.0"), [], 2, "Put the older first: 1.0 1.4"),
        ("", ("1.0", "1.0.0"), [], 2, "both ends are 1.0"),
        ("", ("1.0", "newest"), [], 2, "newest"),
        ("", ("1.0", "1.7"), [], 2, "no alpha 1.7. The nearest are 1.3, 1.4"),
        ("", ("1.0", "1.4"), ["--with=alpha==1.1"], 2, "what bisect varies"),
        ("", ("1.0", "1.4"), [], 2, "it passed on both 1.0 and 1.4"),
        ("exit(125)", ("1.0", "1.4"), [], 3, "The end 1.0 cannot be judged"),
    ],
)
def test_what_cannot_be_searched(bisect, code, between, arguments, status, message):
    done = bisect(code, *arguments, between=between)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr.splitlines()[-1]


@pytest.mark.skipif(bool(pythons.find("3.14")), reason="this machine has Python 3.14")
def test_the_newer_end_decides_the_python(bisect, index):
    index.add("alpha", "9.0", python=">=3.14")
    done = bisect("import alpha", between=("1.0", "9.0"))
    assert done.returncode == 3
    assert "it needs Python >=3.14" in done.stderr


def test_an_end_may_be_yanked_though_other_yanked_releases_are_left_out():
    listed = {"0.9": False, "1.0": True, "1.1": True, "1.2": False, "2.0rc1": False, "2.0": False}
    known = [Release(Version(version), yanked) for version, yanked in listed.items()]
    arguments = "alpha", Version("1"), Version("2")
    assert Span(*arguments, everything=False).of(known) == (
        ["1.0", "1.2", "2.0"],
        ["1.1", "2.0rc1"],
    )
    assert Span(*arguments, everything=True).of(known) == (list(listed)[1:], [])


def test_only_the_failing_end_s_own_failure_is_blamed(bisect):
    lines = [
        "if alpha.VERSION == '1.1': import absent",
        "assert alpha.VERSION != '1.2', 'something else'",
        "assert alpha.VERSION < '1.3', f'wrong by {alpha.VERSION}'",
    ]
    found = bisect("\n    ".join(lines), "--json").json
    assert (found["before"], found["after"], found["skipped"]) == ("1.0", "1.3", ["1.1", "1.2"])


def test_each_probe_starts_clean_and_can_read_the_user_s_files(bisect, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "limit").write_text("1.1")
    lines = [
        "import os, tempfile",
        "for at in '.', 'data', tempfile.gettempdir(), os.path.dirname(__file__) + '/data':",
        "    os.mkdir(f'{at}/checkpoint{len(at)}')",
        "assert alpha.VERSION < open('data/limit').read()",
    ]
    assert bisect("\n    ".join(lines), "--json", between=("1.0", "1.1")).json["after"] == "1.1"
    assert not list(tmp_path.glob("checkpoint*"))


def test_kept_probes_go_when_a_module_elsewhere_changes(bisect, ran):
    helper = ran.with_name("helper.py")
    lines = [
        f"import sys; sys.path.append({str(ran.parent)!r}); import helper",
        "exit(125 if alpha.VERSION == '1.4' else alpha.VERSION >= helper.FIRST_BAD)",
    ]
    helper.write_text("FIRST_BAD = '1'")
    assert "same command resumes" in bisect("\n    ".join(lines), between=("1.1", "1.4")).stderr
    helper.write_text("FIRST_BAD = '1.2'")
    assert bisect("\n    ".join(lines), "--json", between=("1.1", "1.2")).json["after"] == "1.2"


def test_a_release_whose_control_fails_is_not_blamed(index, shardcase, alpha_case, doubling):
    alpha_case()
    index.add("alpha", "1.0", doubling["fixed"])
    index.add("alpha", "1.1", "def double(x): return 9")
    index.add("alpha", "2.0", doubling["broken"])
    search = ["--package=alpha", "--between", "1.0", "2.0"]
    found = shardcase("bisect", "doubling", "--cases=mine", *search, "--json").json
    assert (found["after"], found["skipped"]) == ("2.0", ["1.1"])
