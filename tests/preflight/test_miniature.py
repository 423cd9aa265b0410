import shlex

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardcase.preflight.shrinking import Cuts, Degree, shrunk
from shardcase.reporting.preflight import text

NEWEST = ["deepspeed==0.20.3"]
ZERO2 = {
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 4,
    "zero_optimization": {"stage": 2},
}
FSDP = """distributed_type: FSDP
mixed_precision: bf16
fsdp_config:
  fsdp_version: {}
  fsdp_reshard_after_forward: {}
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_state_dict_type: FULL_STATE_DICT
"""


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    kv=st.integers(1, 64),
    queries=st.integers(1, 16),
    vocabulary=st.integers(1000, 1100),
    degrees=st.sampled_from([(2, 2), (8, 2), (3, 3), (6, 3)]),
)
def test_shrinking_keeps_the_ratio_and_what_divides(launch, kv, queries, vocabulary, degrees):
    sizes = {"num_key_value_heads": kv, "num_attention_heads": kv * queries}
    real = launch(sizes | {"vocab_size": vocabulary}).model
    tiny = shrunk(real, Cuts(Degree(*degrees), Degree(*degrees)), every_expert=False)
    large, small = degrees
    assert (tiny.kv_heads % small == 0) == (kv % large == 0)
    assert (tiny.size("vocabulary") % small == 0) == (vocabulary % large == 0)
    assert tiny.size("heads") % tiny.kv_heads == 0
    if kv % large == 0:
        assert tiny.size("heads") == tiny.kv_heads * queries
    assert tiny.parameters().total < 10_000_000


@pytest.mark.slow
def test_accumulation_diverges_on_one_release_and_not_on_another(preflight, shardcase, tmp_path):
    script = tmp_path / "tiny.py"
    old = preflight(deepspeed=ZERO2, given=["deepspeed==0.19.4"], script=script)
    assert (old.runs[0].verdict, old.exit_code()) == ("diverges", 1)
    assert [name for name, verdict in old.ablations.items() if verdict == "equal"] == [
        "accumulation"
    ]
    assert "deepspeed-accumulation-twice" in [fault.id for fault in old.known]
    [line] = [n for n in script.read_text().splitlines() if n.startswith("# shardcase verify")]
    again = shardcase("verify", script, *shlex.split(line)[4:], "--json")
    assert again.json["runs"][0]["first"]["factor"] == pytest.approx(0.5)

    new = preflight(deepspeed=ZERO2, given=NEWEST)
    assert (new.runs[0].verdict, new.runs[0].compared, new.exit_code()) == ("equal", 1, 0)
    assert "deepspeed-accumulation-twice" not in [fault.id for fault in new.known]


@pytest.mark.slow
@pytest.mark.parametrize(("release", "verdict"), [("0.19.4", "diverges"), ("0.20.3", "equal")])
def test_lora_in_bf16_gets_a_verdict(preflight, release, verdict):
    given = [f"deepspeed=={release}"]
    answer = preflight(deepspeed=ZERO2, given=given, lora_rank=8, dtype="bf16")
    assert answer.runs[0].verdict == verdict, text(answer)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"accelerate": FSDP.format(1, "FULL_SHARD")},
        {"accelerate": FSDP.format(2, "true"), "resume_world_size": 32},
        {"lora_rank": 8},
        {"tp": 8},
        {"model": {"model_type": "mixtral", "num_local_experts": 8}, "ep": 8},
        {"deepspeed": ZERO2 | {"checkpoint": {"load_universal": True}}, "resume_world_size": 8},
        {"deepspeed": ZERO2 | {"zero_optimization": {"stage": 3}}, "dtype": "bf16"}
        | {"world_size": 96},
    ],
    ids=["fsdp1", "fsdp2", "ddp", "tp", "ep", "universal", "zero3"],
)
def test_a_healthy_launch_is_equal(preflight, options):
    answer = preflight(given=NEWEST, **options)
    assert answer.exit_code() == 0, text(answer)


@pytest.mark.slow
def test_rounding_that_the_launch_asks_for_is_no_problem(preflight):
    coarse = {"communication_data_type": "fp16", "data_types": {"grad_accum_dtype": "bf16"}}
    answer = preflight(deepspeed=ZERO2 | coarse, given=NEWEST)
    assert answer.exit_code() == 0, text(answer)
    assert sum("to be rounded" in line for line in answer.not_exercised) == 2


@pytest.mark.slow
def test_an_unknown_architecture_gets_its_arithmetic_and_never_a_pass(preflight, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    model = {"model_type": "ours", "auto_map": {"AutoConfig": "own.Config"}}
    answer = preflight(model, ZERO2, given=NEWEST)
    assert (answer.exit_code(), answer.runs) == (3, [])
    assert "--trust-remote-code" in answer.not_exercised[0]
    assert not (tmp_path / "ran").exists()
    assert preflight(model, ZERO2, given=NEWEST, tp=16).exit_code() == 1
