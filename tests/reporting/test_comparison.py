import pytest

from shardcase.reporting.comparison import compare
from shardcase.results.folder import Saved, load
from shardcase.results.verification import Verification

BROKEN = {"verdict": "different-failure", "as_expected": False}
FLAKY = {"verdict": "flaky", "as_expected": False}
SKIPPED = {"verdict": "skipped", "as_expected": False}
COMPARED = {"checks": [{"kind": "matches", "name": "x", "error": 0, "tolerance": 0}]}
UNBUILT = {"verdict": "environment-error", "as_expected": False}


def first_result(changes):
    return lambda run: (
        run["results"].pop(0) if changes is None else run["results"][0].update(changes)
    )


@pytest.mark.parametrize(
    ("before", "after", "kinds", "regression"),
    [
        ({}, {}, [], False),
        ({}, BROKEN, ["broken"], True),
        ({}, UNBUILT, ["broken"], True),
        ({}, {"verdict": "passed", "as_expected": False}, ["broken"], True),
        (None, BROKEN, ["broken"], True),
        (UNBUILT, BROKEN, ["broken"], True),
        (BROKEN, BROKEN, [], False),
        (BROKEN, UNBUILT, ["vanished"], True),
        (BROKEN, {**BROKEN, "verdict": "hung"}, ["broken"], True),
        ({"device": "cuda"}, {"device": "cpu"}, ["vanished"], True),
        ({"device": "emulated"}, {"device": "cpu"}, ["vanished"], True),
        (COMPARED, {"checks": []}, ["vanished"], True),
        ({"checks": []}, COMPARED, [], False),
        (BROKEN, {}, ["fixed"], False),
        ({}, FLAKY, ["flaky"], True),
        (FLAKY, FLAKY, [], False),
        ({}, None, ["vanished"], True),
        ({}, SKIPPED, ["vanished"], True),
        (SKIPPED, None, [], False),
        (None, {}, [], False),
        ({"seconds": 4}, {"seconds": 9}, ["slower"], False),
        ({"seconds": 0.1}, {"seconds": 1}, [], False),
        ({"seconds": 40}, {"seconds": 50}, [], False),
        ({"seconds": 4}, {"seconds": 9, "device": "cuda"}, [], False),
    ],
)
def test_each_kind_of_change(edited_run, before, after, kinds, regression):
    runs = [load(edited_run(n, results=first_result(c))) for n, c in (("a", before), ("b", after))]
    comparison = compare(*runs)
    assert ([change.kind for change in comparison.changes], comparison.regression) == (
        kinds,
        regression,
    )


def test_a_change_comes_with_the_versions_that_changed(edited_run):
    def upgrade(run):
        run["results"][0].update(BROKEN)
        run["environments"][run["results"][0]["environment"]]["packages"].update(
            torch="3.0", new="1"
        )

    (change,) = compare(load(edited_run("a")), load(edited_run("b", results=upgrade))).changes
    assert change.packages == {"new": (None, "1"), "torch": ("2.13.0+cpu", "3.0")}


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("not-affected", "affected", ["broken"]),
        ("affected", "not-affected", ["fixed"]),
        ("affected", "affected", []),
        ("not-affected", "inconclusive", ["vanished"]),
        ("inconclusive", "affected", ["broken"]),
        ("not-applicable", "inconclusive", ["broken"]),
        ("inconclusive", "not-affected", []),
    ],
)
def test_changes_in_the_checked_stack(edited_run, before, after, kinds):
    def status(value):
        return lambda check: check["results"][0].update(status=value)

    runs = load(edited_run("a", check=status(before))), load(edited_run("b", check=status(after)))
    assert [change.kind for change in compare(*runs).changes] == kinds


def test_a_changed_status_names_the_dependency_that_moved(edited_run):
    def checked(status, numpy):
        packages = {"numpy": numpy, "torch": "2.13.0"}
        return lambda check: check["results"][0].update(status=status, packages=packages)

    before = load(edited_run("a", check=checked("not-affected", "2.4.6")))
    after = load(edited_run("b", check=checked("inconclusive", "3.0.0")))
    (change,) = compare(before, after).changes
    assert (change.kind, change.packages) == ("vanished", {"numpy": ("2.4.6", "3.0.0")})


def test_only_a_finding_that_is_new_and_not_known_is_a_regression(edited_run):
    def renamed(known):
        return lambda document: document["properties"][0]["findings"][0].update(id="x", known=known)

    before, new = load(edited_run("a")), load(edited_run("b", explore=renamed(False)))
    assert compare(before, new).regression
    assert not compare(new, new).regression
    assert not compare(before, load(edited_run("c", explore=renamed(True)))).regression


@pytest.mark.parametrize("part", ["results", "check", "explore"])
def test_a_part_of_the_run_that_is_gone_is_a_regression(edited_run, part):
    (edited_run("b") / f"{part}.json").unlink()
    before = edited_run("a")
    whole, short = load(before), load(before.with_name("b"))
    assert {change.kind for change in compare(whole, short).changes} == {"vanished"}
    assert not compare(short, whole).regression


def test_an_interrupted_run_is_a_regression_though_nothing_that_ran_has_changed(edited_run):
    after = edited_run("b", explore=lambda document: document.update(finished=None))
    assert compare(load(edited_run("a")), load(after)).regression


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("equal", "diverges", ["broken"]),
        ("equal", "could-not-tell", ["vanished"]),
        ("equal", None, ["vanished"]),
        ("diverges", "equal", ["fixed"]),
        ("diverges", "diverges", []),
        (None, "equal", []),
    ],
)
def test_changes_in_a_verified_script(tmp_path, before, after, kinds):
    def saved(verdict):
        runs = [{"run": "2:", "verdict": verdict}] if verdict else []
        return Saved(
            tmp_path, None, None, None, Verification(script="a", reference="1:", runs=runs)
        )

    assert [change.kind for change in compare(saved(before), saved(after)).changes] == kinds
