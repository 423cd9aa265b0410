"""A run whose ranks read batches of their own is compared on those, with no arithmetic by hand."""

import pytest
from planted import RESUME, Layout

from shardcase.reporting.verification import lines

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("run", "shared"),
    [
        ("2: --accumulate 2", "--loss inside --save {dir} --counted"),
        ("2:", "--loss global --epochs"),
        ("2:", "--reentrant --loss attribute"),
        pytest.param("2:", "--accumulate 2 --precision bf16", marks=slow),
        pytest.param("2:", "--unseeded --dropout 0.1", marks=slow),
        pytest.param("4: --wrap fsdp2", "--clip 0.1", marks=slow),
        pytest.param("2:", "--compiled", marks=slow),
        pytest.param("2:", "--alike", marks=slow),
    ],
)
def test_batches_of_their_own_are_no_fault(bench, run, shared):
    (verified,) = bench.verify(Layout("own_data", run, shared))
    assert (verified.verdict, verified.compared) == ("equal", 1), lines(verified)
    assert any("outside the model" in note for note in verified.not_compared)


@pytest.mark.parametrize(
    ("run", "step", "kind", "says"),
    [
        ("2: --fault unreduced", 0, "gradient", "a reduction is missing"),
        ("2: --fault same-seed", 0, "input", "the same rows"),
        pytest.param("2: --fault summed", 0, "gradient", "2 times", marks=slow),
        pytest.param("2: --fault logits-shifted", 0, "output", "", marks=slow),
        pytest.param(RESUME, 2, "input", "data is repeated", marks=slow),
    ],
)
def test_a_fault_is_still_found(bench, run, step, kind, says):
    (verified,) = bench.verify(Layout("own_data", run))
    assert verified.first, lines(verified)
    assert (verified.first.step, verified.first.kind) == (step, kind), lines(verified)
    assert says in " ".join(verified.first.explanation)


@slow
@pytest.mark.parametrize(
    ("run", "shared", "reason"),
    [
        ("2:", "--loss penalised", "uses values from inside the model"),
        ("2: --accumulate 2 --fault not-divided", "", "2 times the scale"),
        ("2: --fault rate-doubled", "--epochs", "a schedule that counts epochs"),
    ],
)
def test_what_a_replay_cannot_decide_is_not_called_a_fault(bench, run, shared, reason):
    (verified,) = bench.verify(Layout("own_data", run, shared))
    assert verified.verdict == "could-not-tell", lines(verified)
    assert reason in verified.reason


@slow
@pytest.mark.parametrize("reference", ["1:", "2:"])
def test_a_trainer_s_own_module_may_stand_around_the_model(bench, reference):
    ranks = 2 * int(reference[0])
    layout = Layout("with_lightning", f"{ranks}:", "--per-rank --accumulate 2", reference)
    (verified,) = bench.verify(layout)
    assert (verified.verdict, verified.compared) == ("equal", 1), lines(verified)
