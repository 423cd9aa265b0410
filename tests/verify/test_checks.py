"""The checks, the tolerance and the judge, on traces that are written by hand."""

import re

import handmade
import pytest
from handmade import NAMES, compared, off_by, times

from shardcase.results.schema import ErrorRecord
from shardcase.tracing import storage
from shardcase.tracing.trace import (
    OVERFLOW,
    Counterpart,
    Difference,
    Layout,
    Measurement,
    ProbeInfo,
    Resemblance,
    Settings,
    StepRecord,
    WeightDifference,
)
from shardcase.verify import comparison, summary
from shardcase.verify.checks import initial, tensors
from shardcase.verify.findings import Crash, Doubt, diverged
from shardcase.verify.judge import Coverage, judge
from shardcase.verify.tolerance import Tolerance

EVERY = range(len(NAMES))


@pytest.fixture
def reference():
    return handmade.reference()


@pytest.fixture
def leg():
    return handmade.run()


def findings(reference, *legs, tolerance=None):
    return comparison.compare(reference, legs, tolerance or Tolerance()).findings


def where(found):
    return found.step, found.kind, found.names, found.ranks


def measure(leg, step, rank, name, error, **more):
    leg.at(step)[rank].measurements.append(Measurement("buffer", name, off_by(error), **more))


def test_a_trace_comes_back_from_disk_as_it_was_written(reference, leg, tmp_path):
    measure(leg, 1, 0, "moving", 0.5)
    for trace in (reference, leg):
        rank = trace.ranks[0]
        storage.write(tmp_path / "layout.json", rank.layout)
        storage.write(tmp_path / "1.json", rank.steps[1])
        assert storage.read(tmp_path / "layout.json", Layout) == rank.layout
        assert storage.read(tmp_path / "1.json", StepRecord) == rank.steps[1]


def test_a_run_that_agrees_has_no_finding(reference, leg):
    result = comparison.compare(reference, [leg], Tolerance())
    assert result.findings == []
    assert comparison.coverage(reference, [leg], result) == Coverage(1.0)


def test_wrong_gradients_are_named_in_the_order_of_the_backward_pass(reference, leg):
    for number in (0, 2):
        leg.at(1)[1].compared[number].gradient = off_by(0.5)
    (found,) = findings(reference, leg)
    assert where(found) == (1, "gradient", ["2.weight", "0.weight"], [1])


def test_a_factor_on_every_gradient_is_explained(reference, leg):
    for update in compared(leg, 0, EVERY):
        update.gradient = times(2)
    (found,) = findings(reference, leg)
    assert found.factor == pytest.approx(2)
    assert "2 is the world size" in found.explanation[0]


def test_when_most_gradients_are_halved_the_sound_one_is_not_blamed(reference, leg):
    for update in compared(leg, 0, [0, 1, 2]):
        update.gradient = times(0.5)
    (found,) = findings(reference, leg)
    assert (sorted(found.names), found.factor) == (NAMES[:3], pytest.approx(0.5))


def test_when_clipping_spreads_one_wrong_gradient_that_one_is_blamed(reference, leg):
    for update in compared(leg, 0, [0, 1, 2]):
        update.gradient = times(0.9)
    for update in compared(leg, 0, [3]):
        update.gradient = times(1.8)
    (found,) = findings(reference, leg)
    assert (found.names, found.factor) == (["3.weight"], pytest.approx(2))


def test_clipping_does_not_hide_a_factor(reference, leg):
    reference.at(0)[0].clipped = [0.5]
    for record in leg.at(0).values():
        record.clipped = [0.25]
    (found,) = findings(reference, leg)
    assert (found.kind, found.factor) == ("gradient", 2)


@pytest.mark.parametrize(("error", "is_found"), [(0.9e-2, False), (1.1e-2, True)])
def test_the_tolerance_is_ten_times_the_twin_s_error(reference, leg, error, is_found):
    twin, tolerance = handmade.run(1), Tolerance()
    for step in range(handmade.STEPS):
        for update in compared(twin, step, EVERY):
            update.gradient = off_by(1e-3)
    tolerance.learn(reference, twin)
    for update in compared(leg, 1, [1]):
        update.gradient = off_by(error)
    assert bool(findings(reference, leg, tolerance=tolerance)) is is_found


def test_gradients_that_are_mostly_noise_are_a_doubt(reference, leg):
    twin, tolerance = handmade.run(1), Tolerance()
    for update in compared(twin, 0, EVERY):
        update.gradient = off_by(0.1)
    tolerance.learn(reference, twin)
    (doubt,) = findings(reference, leg, tolerance=tolerance)
    assert "beyond recognition" in doubt.reason


def test_a_reference_that_is_not_finite_is_a_doubt(reference, leg):
    leg.at(2)[0].compared[0].gradient = Difference(OVERFLOW, 0, OVERFLOW)
    assert findings(reference, leg) == [
        Doubt("The reference's own gradients are not finite at step 2.")
    ]


def test_a_difference_in_a_weight_whose_place_was_guessed_is_a_doubt(reference, leg):
    for rank in leg.ranks.values():
        rank.layout.pieces[1].certain = False
        rank.steps[0].compared[1].gradient = off_by(1)
    (doubt,) = findings(reference, leg)
    assert doubt.reason.startswith("Where 1.weight belong in the reference is not known")


def test_lost_optimizer_state_is_named(reference):
    first, second = handmade.run(stop=2), handmade.run(start=2)
    for update in compared(second, 2, EVERY):
        update.update = off_by(1)
        update.settings, update.their_settings = Settings(), Settings(step=2, has_state=True)
    (found,) = findings(reference, first, second)
    assert (found.step, found.kind) == (2, "update")
    assert found.explanation[1] == "The optimizer's state was lost in the resume."


def test_a_weight_that_no_optimizer_steps_is_named(reference, leg):
    for record in leg.at(0).values():
        del record.compared[2]
    (found,) = findings(reference, leg)
    assert where(found) == (0, "update", ["2.weight"], [0, 1])


def test_a_stale_weight_is_blamed_on_the_step_before_and_on_its_rank(reference, leg):
    leg.at(2)[1].weight_differences.append(WeightDifference(3, "all", off_by(0.01)))
    (found,) = findings(reference, leg)
    assert where(found) == (1, "replicas", ["3.weight"], [1])


@pytest.mark.parametrize(
    ("ours", "theirs", "says"),
    [
        (Settings({"weight_decay": 0.01}), Settings({"weight_decay": 0.1}), "decay is 0.01"),
        (Settings({"betas": [0.9, 0.999]}), Settings({"betas": [0.9, 0.95]}), "betas is"),
        (Settings(dtype="bfloat16"), Settings(dtype="float32"), "keeps the weights in bfloat16"),
        (Settings({"lr": 0.1}), Settings({"lr": 0.1 + 1e-9}), None),
        (Settings({"lr": 0.1, "bias_correction": True}), Settings({"lr": 0.1}), None),
        (Settings(dtype="float32"), Settings(dtype="float64"), None),
    ],
)
def test_a_setting_counts_before_its_effect_does(reference, leg, ours, theirs, says):
    update = leg.at(0)[1].compared[2]
    update.settings, update.their_settings = ours, theirs
    found = findings(reference, leg)
    assert [where(one) for one in found] == ([(0, "setting", ["2.weight"], [1])] if says else [])
    assert all(says in one.explanation[0] for one in found)


def test_a_module_left_in_eval_mode_is_named_as_the_reference_names_it(reference, leg):
    reference.at(1)[0].modes = {"blocks.2.drop": True}
    leg.ranks[1].layout.counterparts["0.drop"] = Counterpart("blocks.2.drop")
    leg.at(1)[1].modes = {"0.drop": False}
    (found,) = findings(reference, leg)
    assert where(found) == (1, "setting", ["blocks.2.drop"], [1])


def test_a_tensor_is_blamed_on_the_step_that_left_it(reference, leg):
    measure(leg, 3, 0, "moving", 0)
    measure(leg, 3, 1, "moving", 0.1)
    (found,) = findings(reference, leg)
    assert where(found) == (2, "buffer", ["moving"], [1])


@pytest.mark.parametrize(("afterwards", "expected"), [(0.0, []), (0.5, [2])])
def test_a_tensor_lost_in_a_resume_counts_unless_the_step_overwrites_it(
    reference, afterwards, expected
):
    first, second = handmade.run(stop=2), handmade.run(start=2)
    measure(second, 2, 0, "moving", 1.0)
    measure(second, 3, 0, "moving", afterwards)
    assert [found.step for found in findings(reference, first, second)] == expected


@pytest.mark.parametrize(("other", "is_found"), [(0.0, False), (0.1, True)])
def test_a_spare_copy_may_be_left_behind_only_while_another_agrees(reference, leg, other, is_found):
    measure(leg, 2, 0, "moving", other, spare=True)
    measure(leg, 2, 1, "moving", 0.1, spare=True)
    assert bool(findings(reference, leg)) is is_found


@pytest.mark.parametrize(("name", "is_found"), [("fixed", False), ("moving", True)])
def test_only_a_constant_may_describe_a_rank_s_part(reference, leg, name, is_found):
    measure(leg, 2, 1, name, 1.0, certain=False)
    assert bool(findings(reference, leg)) is is_found


@pytest.mark.parametrize(
    ("keeper", "other", "is_found"),
    [
        ("load evaluate", "", False),
        ("evaluate load save", "evaluate", False),
        ("save", "", False),
        ("load", "", True),
        ("save load evaluate save", "evaluate", True),
    ],
)
def test_only_a_rank_that_goes_on_alone_may_choose_other_weights(
    reference, leg, keeper, other, is_found
):
    reference.layouts[0].probes["final-weights"] = ProbeInfo("final weight")
    for rank, (acts, error) in enumerate([(keeper, 0.0), (other, 0.1)]):
        leg.ranks[rank].layout.last_acts = acts.split()
        measured = Measurement("final-weights", "0.weight", off_by(error), spare=True)
        leg.at(3)[rank].measurements.append(measured)
    assert bool(findings(reference, leg)) is is_found


def test_a_tensor_that_was_not_found_is_a_doubt_if_training_changes_it(reference, leg):
    (doubt,), notes = tensors.unmatched(reference, [leg])
    assert "moving" in doubt.reason
    assert notes == []
    measure(leg, 1, 0, "moving", 0)
    doubts, (note,) = tensors.unmatched(reference, [leg])
    assert doubts == []
    assert note.endswith("fixed.")


@pytest.mark.parametrize(
    ("resemblance", "is_a_draw"),
    [
        (Resemblance(10_000, 1.01, 1.0), True),
        (Resemblance(10_000, 1.41, 1.0), False),
        (Resemblance(10_000, 1.0, 1.0, shift=0.5), False),
        (Resemblance(10_000, 1.0, 1.0, correlation=0.9), False),
        (Resemblance(8, 0.0, 0.0, shift=-1.0), False),
    ],
)
def test_only_a_draw_from_the_same_distribution_is_replaced(reference, leg, resemblance, is_a_draw):
    for _, _, weight in leg.weights():
        weight.found, weight.resemblance = False, Resemblance(10_000, 1.0, 1.0)
    leg.ranks[0].layout.weights["1.weight"].resemblance = resemblance
    assert initial.drawn_anew(reference, leg) is is_a_draw


@pytest.mark.parametrize(
    ("checksums", "kind"),
    [([7, 8, 7, 8], None), ([7, 7, 7, 7], "initial-weights"), ([7, 8, 9, 10], "replicas")],
)
def test_shards_must_differ_and_their_replicas_agree(reference, checksums, kind):
    leg = handmade.run(4)
    for rank, checksum in enumerate(checksums):
        weight = leg.ranks[rank].layout.weights["1.weight"]
        weight.shape, weight.checksum = [5, 10], checksum
    found = initial.wrongly_shared(reference, leg)
    assert (found and found.kind) == kind


def test_zero_gradients_are_not_equal(reference, leg):
    for record in reference.records():
        for update in record.recorded:
            update.has_gradient = False
    result = comparison.compare(reference, [leg], Tolerance())
    judgement = judge(result.findings, comparison.coverage(reference, [leg], result))
    assert judgement.verdict == "could-not-tell"
    assert "Every gradient of the reference is zero" in judgement.reason
    # Mending anything else first would be in vain.
    assert judge([Doubt("Fewer steps.")], Coverage(1.0, "All zero.")).reason == "All zero."


def crash(role, message="planted"):
    error = ErrorRecord.model_construct(message=message)
    return Crash(role, "it stopped", error, "")


DIVERGENCE = diverged(0, "gradient", ["w"], [0], 1.0, 0.1)


@pytest.mark.parametrize(
    ("found", "share", "verdict"),
    [
        ([], 1.0, "equal"),
        ([], 0.0, "could-not-tell"),
        ([DIVERGENCE, Doubt("later")], 1.0, "diverges"),
        ([Doubt("earlier"), DIVERGENCE], 1.0, "could-not-tell"),
        ([crash("run")], 0.0, "failed"),
        ([crash("reference")], 0.0, "could-not-tell"),
        ([crash("run", "no kernel image")], 0.0, "could-not-tell"),
    ],
)
def test_the_earliest_finding_decides(found, share, verdict):
    assert judge(found, Coverage(share), [re.compile("no kernel")]).verdict == verdict


@pytest.mark.parametrize(
    ("spans", "blocks"),
    [
        ([[0, 20]], [(0, 2, 0, 10)]),
        ([[5, 10], [15, 20], [25, 30]], [(0, 3, 5, 10)]),
        ([[7, 33]], [(0, 1, 7, 10), (1, 3, 0, 10), (3, 4, 0, 3)]),
    ],
)
def test_a_rank_s_elements_are_drawn_as_rectangles(spans, blocks):
    assert summary._blocks(spans, 10) == blocks
