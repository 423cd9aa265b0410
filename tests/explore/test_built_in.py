"""The five properties, on the real libraries."""

import json
import shutil
from pathlib import Path
from random import Random

import pytest
from hypothesis import find, settings

from shardcase.cases.catalogue import load_catalogue
from shardcase.environments import locks
from shardcase.explore.findings import Ledger
from shardcase.explore.loading import built_in, load_property
from shardcase.explore.trial import attempt
from shardcase.stage import Settings, Stage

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
SIZES = {"heads": 4, "kv_groups": 2, "inner_size": 8}
HEALTHY = {
    "sat-reshard": {**SIZES, "load_degree": 2, "load_bits": 4},
    "colossalai-tensor-parallel": {**SIZES, "model": "llama", "multi_query": True},
    "transformers-tensor-parallel": SIZES,
    "deepspeed-resume": {"stage": 2, "save_ranks": 2, "resume_ranks": 2, "groups": [[8]]},
    "torch-dcp-reshard": {"rows": 4, "load_mesh": [2], "load_layout": ["fsdp"]},
}
SWAPPED_MLP = "lambda model, *_: swap(model.model.layers[0].mlp.up_proj.weight)"
LEFT_WHOLE = "lambda model, ctx, c: _build(c)"
EACH_MOMENT = "lambda _, ctx, engine, c: [{} for s in _adam(engine).state.values()]"
# The function after which a fault is planted, the fault, and what the error must say.
PLANTED = {
    "sat-reshard": [
        ("_convert", "lambda shards, *_: shards[::-1]", "logits: differs"),
        ("_convert", "lambda shards, *_: any(map(swap_nibbles, shards))", "logits: differs"),
    ],
    "colossalai-tensor-parallel": [
        ("_shard", SWAPPED_MLP, "logits: differs"),
        ("_shard", LEFT_WHOLE, "is not sharded"),
    ],
    "transformers-tensor-parallel": [
        ("_load", SWAPPED_MLP, "logits: differs"),
        ("_load", LEFT_WHOLE, "is not sharded"),
    ],
    "deepspeed-resume": [
        ("_load", EACH_MOMENT.format("s['exp_avg'].zero_()"), "weights: g0p0 differs"),
        ("_load", EACH_MOMENT.format("swap(s['exp_avg_sq'])"), "weights: g0p0 differs"),
    ],
    "torch-dcp-reshard": [
        ("_load", "lambda _, x, m, o: [o.state[m.weight]['exp_avg'].zero_()]", "exp_avg differs"),
        ("_load", "lambda _, ctx, model, optimizer: swap(model.weight)", "weight differs"),
    ],
}


@pytest.fixture(params=built_in())
def prop(request):
    return load_property(built_in()[request.param])


def test_planted_faults_are_caught(prop, tmp_path):
    config = prop.parse(json.dumps(HEALTHY[prop.id]), "the test")
    copy = load_property(shutil.copytree(prop.folder, tmp_path / prop.id))
    with Stage(prop.spec, Settings(device="cpu")) as stage:
        assert attempt(stage, copy, config).outcome == "passed"
        for name, fault, message in PLANTED[prop.id]:
            planting = f"after({name!r})({fault})"
            copy.scenario.write_text(f"{prop.scenario.read_text()}{PRELUDE}\n\n{planting}\n")
            trial = attempt(stage, copy, config)
            assert trial.outcome == "wrong", (fault, trial.failure)
            assert message in trial.failure.message
            assert Ledger(prop, 0).add(trial).known is False


def test_the_strategy_reaches_every_label(prop):
    missing = {(axis, label) for axis, labels in prop.file.coverage.items() for label in labels}

    def covers_the_rest(config):
        assert prop.parse(config.brief, "a replay") == config
        missing.difference_update(prop.labels(config).items())
        return not missing

    generate = settings(max_examples=1000, phases=["generate"])
    find(prop.space.configurations(), covers_the_rest, settings=generate, random=Random(0))
    assert not missing


def test_its_lock_is_current(prop):
    assert locks.is_current(prop.spec)


def test_every_known_finding_is_documented_with_its_replay_command(prop):
    page = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    for name in prop.file.known:
        assert f"`{name}`" in page
        assert f"shardcase explore {prop.id} --replay '{prop.minimal(name).brief}'" in page


def test_cases_and_properties_name_each_other():
    cases = load_catalogue().cases
    assert {case.file.property for case in cases.values()} - {None} <= set(built_in())
    assert all(case.file.property for case in cases.values() if "founding" in case.file.tags)
    for prop in map(load_property, built_in().values()):
        assert not prop.file.reported or cases[prop.file.reported.case].file.property == prop.id


@pytest.mark.slow
def test_every_known_finding_still_appears(prop):
    with Stage(prop.spec, Settings(device="cpu")) as stage:
        trials = [attempt(stage, prop, prop.minimal(name)) for name in prop.file.known]
    causes = [Ledger(prop, 0).cause_of(trial) for trial in trials]
    assert [cause and cause[0] for cause in causes] == list(prop.file.known)


@pytest.mark.slow
def test_every_shim_is_needed(prop):
    """Between them, the configurations below and the known findings reach every shimmed call."""
    configs = [prop.parse(json.dumps(HEALTHY[prop.id]), "the test")]
    configs += map(prop.minimal, prop.file.known)
    with Stage(prop.spec, Settings(device="cpu")) as stage:
        outcomes = [attempt(stage, prop, config).outcome for config in configs]
        assert outcomes[0] == "passed"
        for name in prop.shims_on("cpu"):
            without = load_property(prop.folder)
            del without.file.shims[name]
            trials = (attempt(stage, without, config) for config in configs)
            assert any(t.outcome != o for t, o in zip(trials, outcomes, strict=True)), name
