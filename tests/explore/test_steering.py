"""The search's choices, on a property whose examples are a function in this process."""

from types import SimpleNamespace

import pytest
from rich.console import Console

from shardcase.corpus.loading import load_property
from shardcase.explore.examples import Example, Findings
from shardcase.explore.search import Limits, Search
from shardcase.launch.outcome import Failure
from shardcase.reporting.report import render
from shardcase.reporting.terminal import print_exploration
from shardcase.results.folder import load
from shardcase.results.schema import Exploration

PROPERTY = """
schema_version = 1
title = "Options work together"
library = "torch"

[environments.current]
python = "3.11"

[coverage]
model = ["a", "b", "c"]
entry = ["plain", "lazy", "boosted"]
tied = ["no", "yes"]
bias = ["no", "yes"]
saved = ["no", "yes"]
divided = ["yes", "no"]

[known.b-fails]
cause = "Model b does not work."
when = { model = "b" }
type = "ValueError"
message = "b fails"
minimal = { model = "b" }
"""

SPACE = """
from hypothesis import strategies as st

from shardcase.explore.schema import Configuration, Phase


class Config(Configuration):
    model: str = "a"
    entry: str = "plain"
    tied: str = "no"
    bias: str = "no"
    saved: str = "no"
    divided: str = "yes"
    width: int = 1


@st.composite
def configurations(draw):
    rarely = st.sampled_from(["no", "no", "no", "no", "yes"])
    model = draw(st.sampled_from(["a", "b", "b", "c"]))
    return Config(
        model=model,
        entry=draw(st.sampled_from(["plain", "lazy", "boosted"][: 2 if model == "c" else 3])),
        tied=draw(rarely),
        bias=draw(rarely),
        saved=draw(rarely),
        divided=draw(st.sampled_from(["yes", "yes", "no"])),
        width=draw(st.integers(1, 50)),
    )


def invalid(config):
    return "it is undivided" if config.divided == "no" else None


def labels(config):
    return config.model_dump(exclude={"width"})


def phases(config):
    return [Phase()]
"""


def b_fails(config):
    if config.model == "b":
        return "b fails"
    return None


@pytest.fixture
def search(tmp_path, monkeypatch):
    """Searches a library that is a function from a configuration to its error, or None."""
    folder = tmp_path / "options"
    folder.mkdir()
    (folder / "property.toml").write_text(PROPERTY)
    (folder / "space.py").write_text(SPACE)
    (folder / "scenario.py").write_text("def run(ctx, **config): ...")

    def run(library, examples=40, ending="crash"):
        def attempt(_, prop, config):
            outcome, failure = "passed", None
            if message := library(config):
                outcome, failure = ending, Failure("exception", 0, "ValueError", message)
            elif prop.space.invalid(config):
                outcome = "refused"
            trial = SimpleNamespace(environment=None, outcomes=[])
            return Example(config, prop.labels(config), trial, outcome, failure)

        monkeypatch.setattr("shardcase.explore.search.attempt", attempt)
        prop = load_property(folder)
        findings = Findings(prop, seed=0)
        findings.record.version = "1.0"
        Search(prop, None, findings).run(Limits(examples))
        return findings.record

    return run


def test_a_known_finding_is_confirmed_and_then_rationed(search):
    """Half of what the strategy draws has it."""
    (finding,) = search(b_fails).findings
    assert (finding.id, finding.shrunk) == ("b-fails", True)
    assert 1 < finding.examples <= 5


def test_a_known_hang_is_confirmed_and_not_repeated(search):
    (finding,) = search(b_fails, ending="hang").findings
    assert (finding.id, finding.examples) == ("b-fails", 1)


def test_another_fault_under_a_known_finding_s_labels_is_found_and_shrunk(search):
    def library(config):
        if (config.model, config.entry, config.tied) == ("b", "lazy", "yes"):
            return "another fault"
        return b_fails(config)

    replays = [each.replay for each in search(library, 100).new_findings if each.shrunk]
    assert any(line.endswith("""'{"model":"b","entry":"lazy","tied":"yes"}'""") for line in replays)


@pytest.mark.parametrize(
    "rare",
    [
        {"model": "c", "tied": "yes", "saved": "yes", "divided": "yes"},
        {"entry": "boosted", "bias": "yes", "divided": "no"},
    ],
    ids=["valid", "invalid"],
)
def test_rare_options_meet_and_their_finding_is_rationed_too(search, rare):
    def library(config):
        if rare.items() <= config.model_dump().items():
            return "rare"
        return b_fails(config)

    (new,) = search(library).new_findings
    assert rare.items() <= new.config.items()
    assert new.examples <= 5


def test_a_known_finding_that_is_absent_is_said_and_not_avoided(search):
    record = search(lambda _: None)
    assert record.absent == ["b-fails"]
    assert record.pairs.left == []
    # 81 declared pairs less the one that is never drawn, and the reason with each of 13 labels.
    assert record.pairs.covered == 80 + 13
    assert record.pairs.never_drawn == [{"model": "c", "entry": "boosted"}]


def test_a_refusal_covers_no_pair_that_a_valid_configuration_has(search):
    def library(config):
        if (config.model, config.divided) == ("c", "yes"):
            return "c fails"
        return None

    left = [pair.labels for pair in search(library).pairs.left]
    assert {"model": "c", "entry": "lazy"} in left
    assert {"model": "c", "divided": "no"} not in left


def test_the_pairs_that_are_left_are_shown_with_their_reason(search, tmp_path):
    record = search(b_fails)
    assert {pair.labels["model"] for pair in record.pairs.left} == {"b"}
    exploration = Exploration.begun(properties=[record])
    console = Console(record=True, width=200)
    print_exploration(console, exploration)
    (tmp_path / "explore.json").write_text(exploration.model_dump_json())
    saved = load(tmp_path)
    assert saved.properties[0].pairs == record.pairs
    for text in console.export_text(), render([saved], "html"):
        assert "81 of 93" in text
        assert "hidden by b-fails:" in text
        assert "model b with entry plain" in text
    assert "| 12 of 93 |" in render([saved], "md")
