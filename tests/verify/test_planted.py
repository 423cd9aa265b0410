"""Healthy layouts are equal, and each planted fault is named at its step and its place."""

import pytest
from planted import EARLY, HEALTHY, KEPT, LATE, PACKAGES, SCRIPTS, Layout
from sweep import explained, located

from shardcase.reporting.verification import lines

IN_CI = {
    "data_parallel --tied 2: --accumulate 2",
    "data_parallel 4: --wrap fsdp2 --tp 2",
    "data_parallel --tied --one-group 2: --wrap fsdp1",
    "data_parallel 2: --stop 2 --save {dir} ; 4: --resume {dir}",
    "tensor_parallel --clip 0.1 --tied 2: --tp 2 --sequence",
    "tensor_parallel 2: --tp 2 --own-draws",
    "pipeline --cloned 2:",
    "flat_partitions 4: --each",
    "data_parallel untied",
    "data_parallel not-divided",
    "data_parallel left-out",
    "data_parallel moments-lost",
    "data_parallel data-repeated",
    "data_parallel schedule-lost",
    "data_parallel random-state-lost",
    "data_parallel recompute-random-state",
    "tensor_parallel forward-reduction",
    "tensor_parallel norm-unreduced",
    "pipeline layer-dropped",
    "flat_partitions stale-partition",
    "experts clamped-on-one-rank",
    "keeping --batch-norm --average dict --save {dir} 2: --stop 2 ; 1: --resume {dir}",
    "keeping --sgd 2: --wrap weights",
    "keeping buffers-lost",
    "keeping average-too-often",
    "keeping best-on-one-rank",
    "keeping saved-ungathered",
    "keeping eval-mode",
    "serving 1: --form converted",
    "serving same-columns",
    "serving nibbles-swapped",
}
ALSO_IN_BF16 = {
    "tensor_parallel --clip 0.1 --tied 2: --tp 2 --sequence",
    "tensor_parallel norm-unreduced",
}


def each(items):
    for item in items:
        for precision, quick in (("fp32", IN_CI), ("bf16", ALSO_IN_BF16)):
            marks = () if str(item) in quick else pytest.mark.slow
            yield pytest.param(item, precision, id=f"{item}, {precision}", marks=marks)


def test_the_quick_ones_exist_and_need_no_environment():
    layouts = {
        str(item): getattr(item, "layout", item) for item in [*HEALTHY, *EARLY, *LATE, *KEPT]
    }
    assert not {layouts[name].script for name in IN_CI | ALSO_IN_BF16} & PACKAGES.keys()


@pytest.mark.parametrize(("layout", "precision"), list(each(HEALTHY)))
def test_a_healthy_layout_is_equal(bench, layout, precision):
    (run,) = bench.verify(layout, more=f"--precision {precision}")
    assert (run.verdict, run.compared) == ("equal", 1), lines(run)


@pytest.mark.parametrize(("fault", "precision"), list(each([*EARLY, *LATE, *KEPT])))
def test_a_fault_is_located(bench, fault, precision):
    (run,) = bench.verify(fault.layout, [fault.run], f"--precision {precision}")
    assert located(fault, run), lines(run)
    assert explained(fault, run), lines(run)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "fused"])
def test_loss_scaling_is_seen_through(bench, optimizer):
    layout = Layout("data_parallel", "2:", f"--precision fp16 --optimizer {optimizer}")
    healthy, faulty = bench.verify(layout, ["2:", "2: --fault ignored-by-ddp"])
    assert healthy.verdict == "equal", lines(healthy)
    assert faulty.first.names[0] == "blocks.0.norm2.weight"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "run", "affected", "fixed"),
    [
        ("with_trainer", "1: --accumulate 4", "transformers==4.45.2", "transformers==4.46.1"),
        (
            "with_deepspeed",
            "2: --stage 2 --accumulate 2 --manual",
            "deepspeed==0.19.4",
            "deepspeed==0.20.3",
        ),
    ],
)
def test_a_real_fault_is_found_and_its_fix_is_equal(shardcase, script, run, affected, fixed):
    words = ["verify", SCRIPTS / f"{script}.py", "--run", run, "--json", "--device", "cpu"]
    words += ["--with", "accelerate==1.0.1"] * (script == "with_trainer")
    first = shardcase(*words, "--with", affected).json["runs"][0]["first"]
    assert (first["step"], first["kind"]) == (0, "gradient")
    assert shardcase(*words, "--with", fixed).json["runs"][0]["verdict"] == "equal"
