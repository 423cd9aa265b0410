import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from shardcase.corpus.catalogue import load_catalogue, shard
from shardcase.corpus.loading import load_case
from shardcase.environments.spec import Spec
from shardcase.errors import BadInput
from shardcase.launch.gpus import Gpu
from shardcase.results.folder import RunFolder
from shardcase.results.schema import Run
from shardcase.running.runner import Runner, Settings
from shardcase.running.schedule import Scheduler, batches, job_count
from shardcase.running.variants import VariantTask

CASES = load_catalogue().select()


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_shards_cover_every_case_once(parts):
    ids = [case.id for part in range(parts) for case in shard(CASES[::-1], f"{part + 1}/{parts}")]
    assert sorted(ids) == sorted(case.id for case in CASES)


@pytest.mark.parametrize("text", ["3/2", "0/2", "1", "a/b", "1/1000"])
def test_an_impossible_shard_is_refused(text):
    with pytest.raises(BadInput, match="--shard"):
        shard(CASES, text)


@pytest.mark.parametrize(
    ("jobs", "cores", "gibibytes", "lanes"),
    [(8, 2, [], 2), (8, 64, [], 8), (8, 64, [12, 12], 2), (8, 64, [71], 5), (1, 64, [80] * 8, 1)],
)
def test_jobs_stay_within_the_cores_and_gpus(jobs, cores, gibibytes, lanes):
    gpus = [Gpu("Made-up", size << 30, size << 30) for size in gibibytes]
    assert job_count(jobs, cores, gpus, 8) == lanes


def test_a_hang_lends_its_core_while_it_waits(monkeypatch):
    """The tasks end only if all three run at once, on two cores."""
    monkeypatch.setattr("shardcase.running.schedule.usable_cores", lambda: 2)
    monkeypatch.setattr("shardcase.environments.downloads.announcement", lambda *_, **__: None)
    together, ended = threading.Barrier(3, timeout=60), []

    def task(name, waits=False):
        def run(runner, so_far):
            together.wait()
            return name

        return SimpleNamespace(
            name=name, spec=Spec(name, variables={"NAME": name}), waits=waits, run=run
        )

    tasks = [task("first"), task("second"), task("hang", waits=True)]
    Scheduler("cpu", jobs=2).run(tasks, RunFolder(None, Run.begun()), ended.append, Mock())
    assert sorted(ended) == ["first", "hang", "second"]


def test_only_a_variant_that_expects_a_hang_waits():
    case = load_catalogue().get("torchmetrics-uneven-updates-hang")
    waiting = [name for name in case.file.variants if VariantTask(case, name).waits]
    assert waiting == case.with_role("trigger")


def test_variants_are_grouped_by_environment():
    case = load_catalogue().get("glm130b-int4-mp2")
    grouped = batches(
        [VariantTask(case, name) for name in ("tiny", "reported-release", "matching")]
    )
    assert [[task.variant for task in batch] for batch in grouped] == [
        ["tiny", "matching"],
        ["reported-release"],
    ]


def test_a_server_goes_on_to_cases_that_preload_more_and_to_no_others(write_case):
    def task(name, module):
        preload = [('"3.11"', f'"3.11"\npreload = ["{module}"]')]
        loaded = f"assert {module!r} in __import__('sys').modules\n    saved, loaded"
        folder = write_case(name, toml=preload, scenario=[("saved, loaded", loaded)])
        return VariantTask(load_case(folder), "same")

    tasks = [task("a", "torch.utils.flop_counter"), task("b", "torch.nn.utils.prune")]
    more, other = task("c", "wave"), task("d", "colorsys")
    assert batches([more, *tasks, other]) == [[*tasks, more], [other]]
    with Runner(Settings.checked("cpu", python=sys.executable)) as runner:
        servers = set()
        for each in [*tasks, more]:
            assert each.run(runner).result.verdict == "passed"
            servers.add(runner.runtime(each.spec).pool.session)
        assert runner.runtime(other.spec).pool.session not in servers
    assert len(servers) == 1
