"""Configurations that look wrong to a careless comparison or prediction, and are right."""

import itertools

import pytest

from shardcase.corpus.catalogue import built_in_properties
from shardcase.corpus.loading import load_property
from shardcase.explore.examples import attempt
from shardcase.running.runner import Runner, Settings

RESUME = load_property(built_in_properties()["deepspeed-resume"])


@pytest.fixture(scope="module")
def resume():
    with Runner(Settings(device="cpu")) as runner:
        yield lambda **config: attempt(runner, RESUME, RESUME.space.Config(**config))


def test_a_rank_that_holds_only_a_new_parameter_may_count_steps_from_zero(resume):
    trial = resume(stage=1, resume_ranks=2, universal=True, groups=((2,),), change="grown", extra=1)
    assert trial.outcome == "passed"


@pytest.mark.parametrize(
    ("stage", "adapter_only", "fails_in_adam"),
    [(1, False, True), (1, True, True), (2, False, False), (2, True, True)],
)
def test_only_stage_2_trips_over_a_newly_frozen_parameter_first(
    resume, stage, adapter_only, fails_in_adam
):
    trial = resume(stage=stage, adapter_only=adapter_only, change="replaced", extra=1)
    assert (trial.outcome, trial.predicted) == (
        "crash" if fails_in_adam else "unclear",
        fails_in_adam,
    )


@pytest.mark.slow
def test_the_prediction_holds_wherever_the_failure_could_appear(resume):
    """A random search seldom comes here: about 2 examples in 300."""
    axes = {
        "stage": [1, 2],
        "change": ["grown", "shrunk", "swapped", "replaced", "reordered"],
        "adapter_only": [False, True],
        "dtype": ["float32", "bfloat16"],
    }
    for ranks, *values in itertools.product([1, 2], *axes.values()):
        config = dict(zip(axes, values, strict=True))
        trial = resume(save_ranks=ranks, resume_ranks=ranks, groups=((3,),), extra=4, **config)
        assert trial.outcome != "mispredicted", trial.config.brief


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {"resume": {"pipeline": 4, "split": "layout"}},
        {
            "train": {"pipeline": 2},
            "microbatches": 4,
            "attention": "grouped",
            "bias": True,
            "tied": True,
        },
    ],
    ids=["a stage with no weights", "a key's bias, whose gradient is rounding"],
)
def test_megatron_resumes(config):
    prop = load_property(built_in_properties()["megatron-parallel"])
    with Runner(Settings(device="cpu")) as runner:
        trial = attempt(runner, prop, prop.parse(config | {"resumes": True}, "the test"))
    assert trial.outcome == "passed"
