"""What `verify` changes in a run hides no fault, and what it measures raises no false alarm."""

import pytest
from planted import Layout

from shardcase.reporting.verification import lines

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("habit", "kind", "says"),
    [
        ("own-shards", "initial-weights", "copies of one another"),
        ("pretrained", "initial-weights", "from a state dict, and the run does not"),
        pytest.param("copied-in", "initial-weights", "does not draw 2 parameters", marks=slow),
        pytest.param("fan-in", "initial-weights", "its standard deviation is", marks=slow),
        pytest.param("compiled", "gradient", "only under torch.compile", marks=slow),
        pytest.param("set-order", "gradient", "differ", marks=slow),
        pytest.param("muon", "update", "The gradients agree", marks=slow),
        pytest.param("masters", "setting", "keeps the weights in bfloat16", marks=slow),
        pytest.param("clipped-in-parts", "gradient", "before clipping", marks=slow),
        pytest.param("container", "update", "The learning rate is 0.02", marks=slow),
        pytest.param("decoupled", "gradient", "2 times", marks=slow),
        pytest.param("padded", "output", "", marks=slow),
    ],
)
def test_the_fault_is_found_and_its_twin_is_equal(bench, habit, kind, says):
    sound, faulty = bench.verify(Layout("helped", "2:", habit), ["2:", "2: faulty"])
    assert sound.verdict == "equal", lines(sound)
    assert faulty.first, lines(faulty)
    assert (faulty.first.step, faulty.first.kind) == (0, kind), lines(faulty)
    assert says in " ".join(faulty.first.explanation), lines(faulty)


def test_a_pipeline_that_draws_its_own_weights_is_matched_by_their_order(bench):
    runs = ["2:", "2: --fault stages-alike", "2: --fault tied-unreduced"]
    sound, alike, unreduced = bench.verify(Layout("pipeline", "2:", "--drawn --tied"), runs)
    assert (sound.verdict, sound.compared) == ("equal", 1), lines(sound)
    assert "start as copies of one another" in " ".join(alike.first.explanation)
    assert (unreduced.first.kind, unreduced.first.names) == ("gradient", ["embed.weight"])


@pytest.mark.parametrize("wrap", ["fsdp1", pytest.param("fsdp1-original", marks=slow)])
def test_weights_that_fsdp1_has_cut_are_handed_over(bench, wrap):
    (run,) = bench.verify(Layout("data_parallel", f"2: --wrap {wrap} --drawn", "--one-group"))
    assert (run.verdict, run.compared) == ("equal", 1), lines(run)
    assert any("drew others" in note for note in run.not_compared)


@slow
def test_a_draw_that_shares_some_rows_with_the_reference_is_only_a_draw(bench):
    runs = ["2: --fault half-redrawn", "2: --fault half-zeroed"]
    redrawn, zeroed = bench.verify(Layout("data_parallel", "2:"), runs)
    assert (redrawn.verdict, redrawn.compared) == ("equal", 1), lines(redrawn)
    assert zeroed.first.kind == "initial-weights", lines(zeroed)


def test_gradients_that_are_all_zero_prove_nothing(bench):
    (run,) = bench.verify(Layout("helped", "2:", "one-class"))
    assert run.verdict == "could-not-tell"
    assert "Every gradient of the reference is zero" in run.reason


@slow
def test_outputs_that_are_all_zero_prove_nothing(bench):
    (run,) = bench.verify(Layout("serving", "2:", "--fault zeros"))
    assert run.verdict == "could-not-tell"
    assert "returns one value throughout" in run.reason


@slow
def test_a_file_that_cannot_be_read_is_named(bench):
    (run,) = bench.verify(Layout("helped", "2:", "pickled {dir}"))
    assert run.verdict == "equal"
    assert run.not_compared == ["{dir}/model.pkl, which could not be read."]
