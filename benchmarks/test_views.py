"""What a private view of the files adds to a launch: making it, entering it and removing it.

Run `pytest benchmarks/test_views.py -s`. Launches with and without a view take turns, so that a
busy machine slows both alike.
"""

import os
import statistics
import sys
import time
from contextlib import nullcontext
from dataclasses import replace

import pytest

from shardcase._support import ownership
from shardcase.corpus.schema import Phase
from shardcase.environments.spec import Spec
from shardcase.errors import CouldNotRun
from shardcase.launch.views import CHOICE, Views
from shardcase.running.judge import Subject
from shardcase.running.runner import Runner, Settings

ROUNDS = 9
PROJECTS = {
    "10 files": (1, 10),
    "2,000 files in 20 folders": (20, 100),
    "a million files in 10,000 folders": (10_000, 100),
}


@pytest.fixture(scope="module", params=PROJECTS)
def project(request):
    folders, files = PROJECTS[request.param]
    with ownership.scratch() as top:
        (top / "train.py").write_text("open('checkpoint', 'w').write('weights')")
        for folder in (top / "data" / str(number) for number in range(folders)):
            folder.mkdir(parents=True)
            (folder / "0").write_text("a row")
            for number in range(1, files):
                os.link(folder / "0", folder / str(number))
        yield request.param, top


@pytest.fixture(scope="module")
def runner():
    with Runner(Settings.checked("cpu", python=sys.executable)) as made:
        yield made


@pytest.mark.parametrize("protection", ["overlay", "landlock", "seccomp", "python"])
def test_time_added_to_a_launch(project, protection, runner, monkeypatch):
    name, top = project
    monkeypatch.chdir(top)
    monkeypatch.setenv(CHOICE, protection)
    subject = Subject(
        Spec("views"), top / "train.py", [Phase(world_size=2)], 60, "script", proofs=()
    )

    def launch(views):
        began = time.perf_counter()
        with views.new() if views else nullcontext() as view:
            trial = runner.run(replace(subject, view=view))
        assert trial.verdict == "passed", trial.reason
        return 1000 * (time.perf_counter() - began)

    began = time.perf_counter()
    try:
        views = Views()
    except CouldNotRun as error:
        pytest.skip(str(error))
    trial = 1000 * (time.perf_counter() - began)
    with views:
        launch(None)
        pairs = [(launch(None), launch(views)) for _ in range(ROUNDS)]
    plain, private = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"\n{protection}, {name}: adds {private - plain:.0f} ms to a launch of {plain:.0f} ms. "
        f"Choosing the protection, once for a command, takes {trial:.0f} ms."
    )
