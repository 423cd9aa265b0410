"""Every built-in property, on the real libraries."""

import shutil
from pathlib import Path
from random import Random

import pytest
from hypothesis import find, settings

from shardcase.corpus.catalogue import built_in_properties, load_catalogue
from shardcase.corpus.loading import load_property
from shardcase.environments import locks
from shardcase.explore.examples import Findings, attempt
from shardcase.running.runner import Runner, Settings
from shardcase.triage.export import export_finding

PRELUDE = '''

import torch
import torch.distributed as dist


def swap(tensor):
    """Give each rank its neighbour's shard."""
    local = tensor.data.to_local() if hasattr(tensor, "to_local") else tensor.data
    shards = [torch.empty_like(local) for _ in range(dist.get_world_size())]
    dist.all_gather(shards, local.contiguous())
    local.copy_(shards[dist.get_rank() - 1])


def swap_nibbles(state):
    for name in state:
        if state[name].dtype == torch.int8:
            state[name] = (state[name] << 4) | ((state[name] >> 4) & 15)


def after(name):
    """Plant the decorated fault after each call of one of the scenario's functions."""

    def plant(fault):
        healthy = globals()[name]

        def faulty(*args):
            result = healthy(*args)
            return fault(result, *args) or result

        globals()[name] = faulty

    return plant
'''


@pytest.fixture(params=built_in_properties())
def prop(request):
    return load_property(built_in_properties()[request.param])


def _marked(name):
    is_slow = load_property(built_in_properties()[name]).file.slow
    return pytest.param(name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("prop", [*map(_marked, built_in_properties())], indirect=True)
def test_planted_faults_are_caught(prop, tmp_path):
    config = prop.parse(prop.file.healthy, "the test")
    copy = load_property(shutil.copytree(prop.folder, tmp_path / prop.id))
    with Runner(Settings(device="cpu")) as runner:
        assert attempt(runner, copy, config).outcome == "passed"
        assert prop.file.planted
        for planted in prop.file.planted:
            planting = f"after({planted.after!r})({planted.fault})"
            copy.scenario.write_text(f"{prop.scenario.read_text()}{PRELUDE}\n\n{planting}\n")
            trial = attempt(runner, copy, config)
            assert trial.outcome == "wrong", (planted.fault, trial.failure)
            assert planted.message in trial.failure.message
            assert Findings(prop, 0).add(trial).known is False


def test_the_strategy_reaches_every_label(prop):
    missing = {(axis, label) for axis, labels in prop.file.coverage.items() for label in labels}
    if prop.file.table:  # the label of a row that only a later release has
        missing.discard((prop.file.table.rows, "other"))

    def covers_the_rest(config):
        assert prop.parse(config.brief, "a replay") == config
        missing.difference_update(prop.labels(config).items())
        return not missing

    generate = settings(max_examples=max(1000, 25 * len(missing)), phases=["generate"])
    find(prop.space.configurations(), covers_the_rest, settings=generate, random=Random(0))
    assert not missing


def test_its_lock_is_current(prop):
    assert locks.is_current(prop.spec)


def test_every_known_finding_is_documented_with_its_replay_command(prop):
    page = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    for name in prop.file.known:
        assert f"`{name}`" in page
        assert f"shardcase explore {prop.id} --replay '{prop.minimal(name).brief}'" in page


def test_every_known_finding_is_classed(prop):
    cases = load_catalogue().cases
    for name, known in prop.file.known.items():
        assert known.kind, name
        assert known.case is None or known.case in cases, name


def test_every_reproducer_is_short_and_stands_alone(prop):
    for known in prop.file.known.values():
        if known.reproducer:
            code = (prop.folder / known.reproducer.script).read_text()
            assert len(code.splitlines()) < 100
            assert "shardcase" not in code
            assert "--control" in code


@pytest.mark.slow
def test_every_reproducer_shows_its_finding(prop, tmp_path):
    for name, known in prop.file.known.items():
        if known.reproducer:
            export_finding(f"{prop.id}/{name}", tmp_path / name, Settings(), print)
            assert len((tmp_path / name / "README.md").read_text().splitlines()) < 100


def test_cases_and_properties_name_each_other():
    cases = load_catalogue().cases
    assert {case.file.property for case in cases.values()} - {None} <= set(built_in_properties())
    assert all(case.file.property for case in cases.values() if "founding" in case.file.tags)
    for prop in map(load_property, built_in_properties().values()):
        assert not prop.file.reported or cases[prop.file.reported.case].file.property == prop.id


@pytest.mark.slow
def test_every_known_finding_still_appears(prop):
    with Runner(Settings(device="cpu")) as runner:
        trials = [attempt(runner, prop, prop.minimal(name)) for name in prop.file.known]
    with Runner(Settings(device="emulated")) as runner:
        for index, trial in enumerate(trials):
            if trial.outcome == "skipped":
                trials[index] = attempt(runner, prop, trial.config)
    causes = [Findings(prop, 0).cause_of(trial) for trial in trials]
    assert [cause and cause[0] for cause in causes] == list(prop.file.known)


@pytest.mark.slow
def test_every_shim_is_needed(prop):
    """Between them, the configurations below and the known findings reach every shimmed call."""
    configs = [prop.parse(prop.file.healthy, "the test")]
    configs += map(prop.minimal, prop.file.known)
    with Runner(Settings(device="cpu")) as runner:
        outcomes = [attempt(runner, prop, config).outcome for config in configs]
        assert outcomes[0] == "passed"
        for name in [name for name, shim in prop.file.shims.items() if "cpu" in shim.devices]:
            without = load_property(prop.folder)
            del without.file.shims[name]
            trials = (attempt(runner, without, config) for config in configs)
            assert any(t.outcome != o for t, o in zip(trials, outcomes, strict=True)), name


@pytest.mark.slow
@pytest.mark.parametrize("prop", ["architectures"], indirect=True)
def test_an_architecture_that_takes_too_much_memory_costs_only_its_cell(prop, tmp_path):
    copy = load_property(shutil.copytree(prop.folder, tmp_path / prop.id))
    planting = "after('_plain')(lambda _, c: c.model == 'gpt2' and torch.empty(2**30).numel())"
    copy.scenario.write_text(f"{prop.scenario.read_text()}{PRELUDE}\n\n{planting}\n")
    with Runner(Settings(device="cpu")) as runner:
        large, small = (attempt(runner, copy, prop.cell(m, "one-rank")) for m in ("gpt2", "llama"))
    assert "allocate memory" in large.failure.message
    assert small.outcome == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("prop", ["long-sequences"], indirect=True)
def test_a_fused_kernel_s_rounding_passes_and_a_lost_position_does_not(prop, tmp_path):
    ring = {"entry": "attention", "cut": "ring", "degree": 2, "half": True}
    config = prop.parse(ring | {"lengths": [43], "batch": 3}, "the test")
    copy = load_property(shutil.copytree(prop.folder, tmp_path / prop.id))
    planting = "after('_ring_attention')(lambda out, *_: out['query'][:, :, 1].zero_() is None)"
    with Runner(Settings(device="emulated")) as runner:
        assert attempt(runner, copy, config).outcome == "passed"
        copy.scenario.write_text(f"{prop.scenario.read_text()}{PRELUDE}\n\n{planting}\n")
        assert "attention: query differs" in attempt(runner, copy, config).failure.message


@pytest.mark.parametrize("prop", ["data-resume"], indirect=True)
@pytest.mark.parametrize(("step", "dealt"), [("none", "examples"), ("concatenate", "shards")])
def test_a_concatenated_stream_has_the_shards_of_both_sources(prop, step, dealt):
    stream = {"way": "accelerate-stream", "ranks": 3, "shards": 2, "step": step}
    assert prop.labels(prop.parse(stream, "the test"))["dealt"] == dealt


@pytest.mark.slow
@pytest.mark.parametrize("prop", ["megatron-parallel"], indirect=True)
def test_a_parallel_load_passes_where_a_rank_receives_shards_that_it_does_not_need(prop):
    layout = {"data": 4, "expert_tensor": 2}
    fields = {"train": layout, "resumes": True, "resume": layout, "checkpoint": "fully-parallel"}
    config = prop.parse(fields | {"model": "experts", "microbatches": 4}, "the test")
    with Runner(Settings(device="cpu", download=True)) as runner:
        assert attempt(runner, prop, config).outcome == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("prop", ["transformers-tensor-parallel"], indirect=True)
def test_rounding_behind_a_norm_that_stays_in_float32_passes(prop):
    sizes = {"heads": 12, "kv_groups": 6, "inner_size": 4, "vocabulary": 55}
    config = prop.parse(sizes | {"model": "gemma2", "degree": 3, "tied": True}, "the test")
    with Runner(Settings(device="cpu")) as runner:
        assert attempt(runner, prop, config).outcome == "passed"
