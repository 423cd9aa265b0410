import pytest

from shardcase.corpus.loading import load_property
from shardcase.explore.examples import Findings
from shardcase.explore.search import Search
from shardcase.running.runner import Runner, Runtime, Settings

PROPERTY = """
schema_version = 1
title = "A layer's weights load into its twin"
library = "torch"
set_up = ["_load"]
refusals = ["size mismatch"]
timeout = 60

[environments.current]
python = "3.11"

[coverage]
width = ["narrow", "wide", "unreachable"]
mode = ["plain", "odd", "other"]
"""

SPACE = """
from typing import Literal

from hypothesis import strategies as st

from shardcase.explore.schema import Phase
from shardcase.explore.schema import Configuration


class Config(Configuration):
    width: int = 1
    mode: Literal["plain", "odd", "other"] = "plain"


def configurations():
    modes = st.sampled_from(["plain", "odd", "other"])
    return st.builds(Config, width=st.integers(1, 8), mode=modes)


def invalid(config):
    return "the twin is wider" if config.mode == "other" else None


def labels(config):
    return {"width": "wide" if config.width > 4 else "narrow", "mode": config.mode}


def phases(config):
    return [Phase()]


def predicts(config, release):
    return config.mode == "other"
"""

SCENARIO = """
import os
import threading

import torch

from shardcase_fixtures.reference import assert_matches, assert_sharded


def _load(layer, state):
    layer.load_state_dict(state)


def run(ctx, width, mode):
    saved, loaded = torch.nn.Linear(width, 2), torch.nn.Linear(width + (mode == "other"), 2)
    _load(loaded, saved.state_dict())
    # FAULT
    assert_sharded(loaded.weight.shape, saved.weight.shape, parts=ctx.world_size, name="weight")
    assert_matches(loaded.state_dict(), saved.state_dict(), name="weights")
"""


@pytest.fixture
def write_property(tmp_path):
    """Writes a small property about torch itself. `fault` is lines that run after the load."""

    def write(*fault, toml="", changes=()):
        folder = tmp_path / "twins"
        folder.mkdir(exist_ok=True)
        scenario = SCENARIO.replace("# FAULT", "\n    ".join(fault))
        files = {"property.toml": PROPERTY + toml, "space.py": SPACE, "scenario.py": scenario}
        for old, _ in changes:
            assert any(old in text for text in files.values())
        for name, text in files.items():
            for old, new in changes:
                text = text.replace(old, new)
            (folder / name).write_text(text)
        return folder

    return write


@pytest.fixture(scope="session")
def runtimes():
    """Makes runtimes that outlive their runners, so that tests share one server."""
    made = {}

    class Kept(Runtime):
        def close(self):
            pass

    def runtime(spec, *_, **__):
        if spec.identity not in made:
            made[spec.identity] = Kept(spec, Settings(device="cpu"))
        return made[spec.identity]

    yield runtime
    for each in made.values():
        Runtime.close(each)


@pytest.fixture
def search_of(write_property, runtimes, monkeypatch):
    monkeypatch.setattr("shardcase.running.runner.Runtime", runtimes)

    def make(*fault, seed=0, **options):
        prop = load_property(write_property(*fault, **options))
        search = Search(prop, Runner(Settings(device="cpu")), Findings(prop, seed))
        search.Config = prop.space.Config
        return search

    return make
