import json
import shlex
import shutil
import signal

import pytest
from typer.testing import CliRunner

from shardcase.cli import _pytest_items as pytest_items
from shardcase.cli import build_app
from shardcase.corpus.catalogue import built_in_properties
from shardcase.errors import BadInput, CouldNotRun
from shardcase.results.schema import Exploration

WRONG = 'if width > 2 and mode == "odd": loaded.bias.data += 1'
CRASH = 'if mode == "odd": loaded(torch.ones(1, 99))'
KNOWN = """
[known.odd-bias]
cause = "The bias is off."
when = { mode = "odd" }
type = "Mismatch"
minimal = { width = 3, mode = "odd" }
"""


@pytest.fixture
def explore(runtimes, monkeypatch):
    """The command in this process, on the shared server."""
    monkeypatch.setattr("shardcase.running.runner.Runtime", runtimes)

    def invoke(*words):
        arguments = ["explore", *map(str, words)]
        return CliRunner().invoke(build_app("explore"), arguments, catch_exceptions=False)

    return invoke


def test_a_new_finding_exits_1_and_its_replay_command_shows_it_again(explore, write_property):
    done = explore(write_property(WRONG), "--seed", 0)
    assert done.exit_code == 1
    assert "not covered: unreachable" in done.stdout
    (line,) = (line for line in done.stdout.splitlines() if "--replay" in line)
    assert line.endswith("""--replay '{"width":3,"mode":"odd"}'""")

    again = explore(*shlex.split(line)[2:], "--json")
    (explored,) = json.loads(again.stdout)["properties"]
    assert (again.exit_code, explored["examples"]) == (1, 1)
    assert set(explored["findings"][0]["error"]) == {"type", "message", "rank", "frames"}


def test_a_known_finding_is_listed_and_exits_0(explore, write_property, tmp_path):
    folder = write_property(WRONG, toml=KNOWN)
    done = explore(folder, "--json", "--out", tmp_path / "out")
    saved = (tmp_path / "out" / "explore.json").read_text()
    assert json.loads(saved) == json.loads(done.stdout)
    assert str(tmp_path) not in saved
    exploration = Exploration.model_validate_json(saved)
    assert done.exit_code == 0
    assert exploration.finished
    assert [(f.id, f.known) for f in exploration.properties[0].findings] == [("odd-bias", True)]
    assert explore(folder, "--ignore-known").exit_code == 1


def test_an_interrupted_search_keeps_what_it_found(shardcase, write_property, eventually, tmp_path):
    stall = 'if width > 2 or mode != "plain": threading.Event().wait()'
    saved = tmp_path / "out" / "explore.json"
    healthy = [("timeout = 60", "timeout = 60\nhealthy = { width = 2 }")]
    folder = write_property(stall, "loaded.bias.data += width == 1", changes=healthy)
    with shardcase.start("explore", folder, "--out", saved.parent) as process:
        eventually(lambda: saved.exists() and '"outcome": "wrong"' in saved.read_text())
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate()
    assert process.returncode == 130, err
    assert "--replay '{}'" in out
    kept = Exploration.model_validate_json(saved.read_text())
    assert (kept.finished, kept.missing) == (None, ["twins"])


@pytest.mark.parametrize("handling", ["pass", "raise IndexError from None"])
def test_an_interrupt_that_is_lost_in_hypothesis_ends_the_search(
    shardcase, write_property, handling
):
    loses_it = f"""
def lose(config):
    import signal
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        {handling}
    return config


def configurations():"""
    changes = [("def configurations():", loses_it), ("mode=modes)", "mode=modes).map(lose)")]
    done = shardcase("explore", write_property(changes=changes), "--json")
    assert done.returncode == 130
    assert done.json["finished"] is None
    assert done.json["properties"][0]["examples"] == 0


@pytest.mark.parametrize("fault", [WRONG, CRASH], ids=["silent", "error"])
def test_a_finding_becomes_a_case_that_runs(explore, shardcase, write_property, tmp_path, fault):
    folder = tmp_path / "cases" / "found"
    config = '{"width": 3, "mode": "odd"}'
    assert explore(write_property(fault), "--replay", config, "--to-case", folder).exit_code == 0
    assert (folder / "locks" / "current.txt").exists()
    results = shardcase("run", "found", "--cases", folder, "--json").json["results"]
    assert [(r["role"], r["verdict"]) for r in results] == [
        ("trigger", "reproduced"),
        ("control", "passed"),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--replay", "{"], "--replay: Invalid JSON"),
        (["--replay", "[]"], "twins takes a JSON object with any of: width, mode"),
        (["--replay", '{"depth": 1}'], "depth: is not a known key"),
        (["--replay", '{"width": "3"}'], "width: should be a valid integer"),
        (["sat-reshard", "--replay", "{}"], "name the one property"),
        (["sat"], "There is no property 'sat'. Did you mean sat-reshard"),
        (["--budget", "nan"], "not a positive number"),
        (["--with", "numpy", "--python", "python"], "--python builds none"),
        (["--to-case", "new"], "which has --replay"),
        (["--replay", "{}", "--to-case", "New Case"], "becomes the case id"),
        (["--replay", "{}", "--to-case", "twins"], "exists already"),
        (["--replay", "{}", "--to-case", "new"], r"is no finding \(passed\)"),
        (["--out", "twins/space.py"], "is a file"),
    ],
)
def test_bad_input_names_its_cause(explore, write_property, monkeypatch, tmp_path, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=message):
        explore(write_property(), *words)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("timeout = 60", "timeot = 60"), "timeot: is not a known key"),
        (("timeout = 60", 'group_by = ["model"]'), "'model' is not an axis"),
        (("def phases", "def stages"), "does not define phases"),
        (("import Phase", "import Phrase"), "space.py: ImportError"),
        (('set_up = ["_load"]', 'set_up = ["_lode"]'), "set_up names _lode"),
    ],
)
def test_a_broken_property_names_its_fault(explore, write_property, change, message):
    with pytest.raises(BadInput, match=message):
        explore(write_property(changes=[change]))


@pytest.mark.slow
def test_with_chooses_the_properties_of_its_library(explore, monkeypatch):
    def unbuilt(spec, *_, **__):
        raise CouldNotRun(" ".join(spec.requirements))

    monkeypatch.setattr("shardcase.running.runner.Runtime", unbuilt)
    done = explore("--with", "deepspeed==0.19.6", "--json")
    (explored,) = json.loads(done.stdout)["properties"]
    assert (done.exit_code, explored["id"]) == (3, "deepspeed-resume")
    assert "deepspeed==0.19.6" in explored["problem"].split()
    with pytest.raises(BadInput, match="name a property, or give one of their libraries"):
        explore("--with", "numpy==2.4.6")


def test_env_covers_properties(shardcase):
    everything = {row["name"] for row in shardcase("env", "list", "--json").json["environments"]}
    assert {f"{name}/current" for name in built_in_properties()} < everything
    (row,) = shardcase("env", "list", "sat-reshard", "--json").json["environments"]
    assert row["name"] == "sat-reshard/current"


def test_a_property_is_a_pytest_item(pytester, write_property, runtimes, monkeypatch, tmp_path):
    monkeypatch.setattr("shardcase.running.runner.Runtime", runtimes)
    monkeypatch.setattr(pytest_items, "_LONG_SEARCH", 24)
    pytester.runpytest(write_property(WRONG, toml=KNOWN)).assert_outcomes(passed=1)
    database = tmp_path / "database"
    done = pytester.runpytest(write_property(WRONG), f"--shardcase-database={database}")
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["*examples 24 *", '*--replay \'{"width":3,"mode":"odd"}\''])
    assert any(database.iterdir())


def test_a_slow_property_is_marked_unless_the_search_is_long(pytester, write_property, tmp_path):
    pytester.makeini("[pytest]\nmarkers = slow")
    folder = write_property(changes=[("timeout = 60", "slow = true")])
    words = [folder, "--collect-only", "-m", "not slow", "-c", pytester.path / "tox.ini"]
    pytester.runpytest(*words).assert_outcomes(deselected=1)
    long = pytester.runpytest(*words, f"--shardcase-database={tmp_path / 'database'}")
    long.stdout.fnmatch_lines(["*1 test collected*"])


def test_properties_side_by_side_give_the_same_examples(shardcase, write_property, tmp_path):
    other = shutil.copytree(
        write_property(WRONG, changes=[('"3.11"', '"3.11"\npreload = ["json"]')]),
        tmp_path / "other",
    )
    words = ["explore", write_property(), other, "--seed=3", "--examples=8", "--json"]
    alone, together = (shardcase(*words, "-j", jobs).json["properties"] for jobs in (1, 2))
    assert [(p["id"], p["examples"]) for p in together] == [("twins", 8), ("other", 8)]
    assert [p["tried"] for p in alone] == [p["tried"] for p in together]
