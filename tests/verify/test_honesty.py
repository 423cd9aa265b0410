"""What is no fault is not called one, and what was not compared is not called equal."""

import pytest
from planted import RESUME, RESUMED, Layout

from shardcase.reporting.verification import lines

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "habits",
    [
        "unseeded reversed evaluates draws-graph exits",
        "kink",
        "own-rule",
        pytest.param("unseeded global-data", marks=slow),
        pytest.param("entropy global-data", marks=slow),
        "no-modules",
        "subclass convolution",
        pytest.param("entropy", marks=slow),
        pytest.param("encoder", marks=slow),
        pytest.param("reentrant", marks=slow),
        pytest.param("scripted", marks=slow),
        pytest.param("compiled", marks=slow),
    ],
)
def test_a_habit_is_no_fault(bench, habits):
    (run,) = bench.verify(Layout("unusual", "2:", habits))
    assert (run.verdict, run.compared) == ("equal", 1), lines(run)


@pytest.mark.parametrize(
    ("habits", "reason"),
    [
        ("idle", "took no optimizer step"),
        ("shorter", "took 2 steps and the reference 3"),
        ("longer", "took more steps"),
        ("by-hand", "The reference took no optimizer step"),
        ("extra-weight", "could not be found in the reference"),
        ("noise", "draws random numbers"),
        ("nan", "The reference's own gradients are not finite at step 1"),
        ("huge", "more than 500,000,000 parameters"),
    ],
)
def test_it_says_why_it_cannot_tell(bench, habits, reason):
    (run,) = bench.verify(Layout("unusual", "2:", habits))
    assert run.verdict == "could-not-tell"
    assert reason in run.reason


def test_replicas_without_a_common_seed_diverge(bench):
    (run,) = bench.verify(Layout("unusual", "2:", "unseeded no-broadcast"))
    assert (run.first.step, run.first.kind, run.first.ranks) == (0, "replicas", [1])


@pytest.mark.parametrize(
    ("habits", "step", "says"),
    [
        ("nan summed", 0, "Every gradient is 2 times the reference's"),
        ("sharded-nan", 1, "It holds NaN or infinity"),
        ("unscaled-twice", 0, "Every gradient is 1.53e-05 times"),
        ("maximizes", 0, "maximize is True, and the reference's is False"),
        ("skips", 1, "Fewer optimizer steps were taken on rank 1"),
    ],
)
def test_an_unusual_cause_is_named(bench, habits, step, says):
    (run,) = bench.verify(Layout("unusual", "2:", habits))
    assert (run.verdict, run.first.step) == ("diverges", step)
    assert says in " ".join(run.first.explanation)


def test_steps_ends_an_endless_script_and_says_so(bench):
    (run,) = bench.verify(Layout("unusual", "2:", "endless"), steps=2)
    assert (run.verdict, run.steps) == ("equal", 2)
    assert run.not_compared == ["the steps after the first 2."]


@slow
def test_a_long_script_is_stopped_by_itself(bench):
    (run,) = bench.verify(Layout("unusual", "2:", "endless", "2:"))
    assert (run.verdict, run.steps) == ("equal", 10)
    assert run.not_compared == ["the steps after the first 10."]


def test_data_with_no_seed_is_no_fault_on_as_many_ranks(bench):
    (run,) = bench.verify(Layout("unusual", "1:", "entropy global-data"))
    assert run.verdict == "could-not-tell"
    assert "does not repeat" in run.reason


def test_a_resume_that_was_not_reached_is_not_equal(bench):
    (run,) = bench.verify(RESUMED, steps=1)
    assert run.verdict == "could-not-tell"
    assert "the resume was not tested" in run.reason


def test_a_resume_may_go_back_to_an_earlier_checkpoint(bench):
    legs = "1: --stop 3 --save {dir} ; 1: --resume {dir}"
    healthy, faulty = bench.verify(RESUMED, [legs, f"{legs} --fault moments-lost"])
    assert (healthy.verdict, healthy.steps) == ("equal", 4)
    assert (faulty.first.step, faulty.first.kind) == (2, "update")
    (last_step_again,) = bench.verify(RESUMED, [legs], "--steps 3")
    assert (last_step_again.verdict, last_step_again.steps) == ("equal", 3)


@pytest.mark.parametrize("passes", ["forward", "backward"])
def test_a_dry_run_before_the_checkpoint_is_loaded_is_no_fault(bench, passes):
    run = f"{RESUME} --dry {passes}"
    healthy, faulty = bench.verify(RESUMED, [run, f"{run} --fault layer-not-loaded"])
    assert healthy.verdict == "equal"
    assert (faulty.first.kind, faulty.first.names) == ("initial-weights", ["blocks.1.norm2.weight"])


@slow
def test_a_lost_random_state_is_seen_beside_a_reference_on_other_ranks(bench):
    layout = Layout("data_parallel", RESUME, "--dropout 0.1")
    healthy, faulty = bench.verify(layout, [RESUME, f"{RESUME} --fault random-state-lost"])
    assert healthy.verdict == "equal"
    assert (faulty.first.step, faulty.first.names) == (2, ["blocks.0.drop"])


def test_a_crash_names_its_rank_and_line(bench):
    (run,) = bench.verify(Layout("unusual", "2:", "crash"))
    assert (run.verdict, run.error.rank, run.error.type) == ("failed", 1, "ValueError")
    assert 'raise ValueError("planted")' in run.output


def test_a_reference_that_crashes_gives_no_verdict(bench):
    (run,) = bench.verify(Layout("unusual", "1:", "crash", "2:"))
    assert run.verdict == "could-not-tell"
    assert run.reason.startswith("the reference stopped on rank 1")


@slow
def test_a_hang_names_the_rank_that_is_elsewhere(bench):
    (run,) = bench.verify(Layout("unusual", "2:", "hang"), timeout=15)
    assert (run.verdict, run.error.type) == ("failed", "Hang")
    assert "rank 1" in run.output


def test_a_full_disk_is_not_the_script_s_failure(bench):
    (run,) = bench.verify(Layout("unusual", "2:", "small-disk"))
    assert run.verdict == "could-not-tell"
    assert "The disk is full" in run.reason
