import builtins
import shlex
import symtable
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardcase.environments.spec import Spec
from shardcase.preflight import frameworks, scripts, trial
from shardcase.preflight.miniature import Machine, NoMiniature
from shardcase.preflight.release import Release, Releases
from shardcase.preflight.shrinking import Cuts, Degree, shrunk
from shardcase.reporting.preflight import text
from shardcase.verify.sides import Side
from shardcase.worker.places import FIXTURES
from shardcase_fixtures.miniature import Job

PINNED = []
ZERO2 = {
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 4,
    "zero_optimization": {"stage": 2},
}
SGD = {"optimizer": {"type": "SGD", "params": {"lr": 0.5, "momentum": 0.9}}}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


def zero(stage, **more):
    return ZERO2 | {"zero_optimization": {"stage": stage, **more}}


def fsdp(version, grid=(), **keys):
    table = {"version": version, "auto_wrap_policy": "TRANSFORMER_BASED_WRAP", **keys}
    return {
        "distributed_type": "FSDP",
        "mixed_precision": "bf16",
        "num_machines": 8,
        "fsdp_config": {f"fsdp_{name}": value for name, value in table.items()},
        "parallelism_config": {f"parallelism_config_{n}_size": v for n, v in dict(grid).items()},
    }


HEALTHY = {
    "ddp": {"lora_rank": 8},
    "fsdp1": {"accelerate": fsdp(1, offload_params=True)},
    "hybrid": {"accelerate": fsdp(1, sharding_strategy="HYBRID_SHARD")},
    "fsdp2": {"accelerate": fsdp(2, state_dict_type="FULL_STATE_DICT"), "resume_world_size": 32},
    "fsdp2-replicas": {"accelerate": fsdp(2, {"dp_replicate": 8, "dp_shard": 8})},
    "tp": {"tp": 8},
    "ep": {"model": MIXTRAL, "ep": 8},
    "zero3": {"deepspeed": zero(3), "dtype": "bf16", "world_size": 96},
    "hpz": {"deepspeed": zero(3, zero_hpz_partition_size=8), "dtype": "bf16"},
    "universal": {
        "deepspeed": ZERO2 | {"checkpoint": {"load_universal": True}},
        "resume_world_size": 8,
    },
    "autotp": {"deepspeed": zero(1) | {"tensor_parallel": {"autotp_size": 4}}, "tp": 4},
    "deepspeed-pipeline": {"deepspeed": zero(1), "pp": 4},
    "ulysses": {"deepspeed": ZERO2, "sp": 4},
    "megatron-tp": {"framework": "megatron", "tp": 4},
    "megatron-pp": {"framework": "megatron", "pp": 4, "dtype": "bf16"},
    "megatron-ep": {"framework": "megatron", "ep": 8, "model": MIXTRAL},
    "megatron-cp": {"framework": "megatron", "cp": 4},
    "shardformer-tp": {"framework": "shardformer", "tp": 4},
    "shardformer-pp": {"framework": "shardformer", "pp": 4},
}


class AnyRelease(Release):
    """Its source has every word that a miniature looks for."""

    def source(self, *patterns):
        return '"llama" "mixtral" fsdp_size "flops_profiler" "checkpoint"'


class AnyReleases(Releases):
    def __getitem__(self, name):
        return AnyRelease(name, None, FIXTURES)


def shrink(launch):
    return frameworks.engine(launch).miniature(launch, Machine(AnyReleases()))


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

    new = preflight(deepspeed=ZERO2, given=PINNED)
    assert (new.runs[0].verdict, new.runs[0].compared, new.exit_code()) == ("equal", 1, 0)
    assert "deepspeed-accumulation-twice" not in [fault.id for fault in new.known]


@pytest.mark.slow
@pytest.mark.parametrize(("release", "verdict"), [("0.19.4", "diverges"), ("0.20.3", "equal")])
def test_lora_in_bf16_gets_a_verdict(preflight, release, verdict):
    given = [f"deepspeed=={release}"]
    answer = preflight(deepspeed=ZERO2, given=given, lora_rank=8, dtype="bf16")
    assert answer.runs[0].verdict == verdict, text(answer)


def test_a_launch_is_asked_at_its_real_size_and_trained_small(preflight):
    """The one miniature that every pull request runs."""
    answer = preflight(deepspeed=ZERO2, given=PINNED)
    assert answer.exit_code() == 0, text(answer)
    assert (answer.asked.verdict, answer.runs[0].compared) == ("accepted", 1)
    assert answer.memory.parameters == 8_030_261_248


@pytest.mark.slow
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_launch_is_equal(preflight, name):
    """On a GPU where there is one, and on the emulated one otherwise."""
    answer = preflight(given=PINNED, device="auto", **HEALTHY[name])
    assert answer.exit_code() == 0, text(answer)
    assert answer.runs[0].device != "cpu"
    kept = {row.name: row.miniature for row in answer.miniature}
    degrees = f"{kept['tp, pp, ep']}, {kept.get('sp, cp', '1, 1')}".split(", ")
    for degree, tiny in zip(["tp", "pp", "ep", "sp", "cp"], degrees, strict=True):
        assert degree not in HEALTHY[name] or tiny != "1"


@pytest.mark.slow
def test_hybrid_sharding_is_equal_on_a_cpu_too(preflight):
    answer = preflight(given=PINNED, **HEALTHY["hybrid"])
    assert answer.exit_code() == 0, text(answer)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_miniatures_script_stands_alone(launch, name):
    """A framework's functions are copied out of their file, and must bring their imports along."""
    made = launch(**HEALTHY[name])
    question = frameworks.engine(made).question(made)
    sources = [shrink(made).script({})]
    if question:
        sources.append(scripts.assembled(FIXTURES / "real_size.py", {}, question.functions, "pass"))
    for source in sources:
        tables = [symtable.symtable(source, "script.py", "exec")]
        defined = {*tables[0].get_identifiers(), *dir(builtins), "__file__"}
        for table in tables:
            tables += table.get_children()
            assert {s.get_name() for s in table.get_symbols() if s.is_global()} <= defined


def test_only_the_files_own_options_are_tried_without(launch):
    tiny = shrink(launch(**HEALTHY["hybrid"]))
    tried = {name for name, _ in tiny.ablations() if name.startswith("fsdp")}
    assert tried == {"fsdp_sharding_strategy", "fsdp_auto_wrap_policy"}
    defaults = [line.partition(",")[0] for line in tiny.left_out if "on by default" in line]
    assert defaults == ["fsdp_cpu_ram_efficient_loading", "fsdp_sync_module_states"]


def test_every_key_of_deepspeeds_file_is_kept_or_listed(launch):
    zero = {"stage": 3, "overlap_comm": True, "zero_quantized_weights": True}
    zero |= {"reduce_bucket_size": 1e6, "offload_param": {"device": "cpu", "max_in_cpu": 5}}
    config = ZERO2 | SGD | {"zero_optimization": zero, "gradient_clipping": 0.3}
    config |= {"flops_profiler": {"enabled": True}, "checkpoint": {"tag_validation": "Fail"}}
    tiny = shrink(launch(deepspeed=config))
    kept = tiny.settings["deepspeed"]
    assert kept["zero_optimization"]["overlap_comm"]
    assert kept["optimizer"]["params"]["momentum"] == 0.9
    assert "zero_allow_untested_optimizer" not in kept
    dropped = "zero_quantized_weights reduce_bucket_size max_in_cpu gradient_clipping lr"
    for key in [*dropped.split(), "flops_profiler", "tag_validation"]:
        assert key in " ".join(tiny.left_out)


@pytest.mark.parametrize(
    ("message", "devices"),
    [
        ("CUDA error: an illegal memory access was encountered", ["cpu", "emulated"]),
        ("CUDA error: device-side assert triggered", ["cpu", "emulated"]),
        ("CUDA_HOME does not exist, unable to compile CUDA op(s)", ["cpu", "emulated", "cuda"]),
        ("shape '[2, 3]' is invalid for input of size 7", []),
    ],
)
def test_an_error_that_names_cuda_is_the_launchs_own_on_a_gpu(message, devices):
    for device in ("cpu", "emulated", "cuda"):
        excused = any(pattern.search(message) for pattern in trial.machine_failures(device))
        assert excused == (device in devices)


def test_ranks_that_share_a_gpu_take_the_backend_that_works(launch, monkeypatch):
    def bench_with(why_not_nccl):
        backend = "gloo" if why_not_nccl else "nccl"
        placement = SimpleNamespace(backend=backend, why_not_nccl=why_not_nccl)
        pool = SimpleNamespace(place=lambda shape: placement)
        runtime = SimpleNamespace(interpreter=None, device="cuda", pool=pool)
        runner = SimpleNamespace(runtime=lambda spec, script: runtime)
        return trial.Bench(Side(runner, Spec("test")), 1)

    def joined_with(tiny):
        job = Job(tiny.settings, SimpleNamespace(plain=False, save=None, resume=None))
        job.has_cuda, backends = True, []
        monkeypatch.setattr("torch.distributed.init_process_group", backends.append)
        job.join()
        return backends

    sharded, plain = shrink(launch(**HEALTHY["fsdp2"])), shrink(launch())
    bench_with(None).choose_backend(sharded)
    assert joined_with(sharded) == ["cuda:nccl,cpu:gloo"]
    bench_with("its trial failed").choose_backend(plain)
    assert joined_with(plain) == ["gloo"]
    with pytest.raises(NoMiniature, match="it needs NCCL, and its trial failed"):
        bench_with("its trial failed").choose_backend(sharded)


@pytest.mark.slow
def test_rounding_that_the_launch_asks_for_is_no_problem(preflight):
    coarse = {"communication_data_type": "fp16", "data_types": {"grad_accum_dtype": "bf16"}}
    answer = preflight(deepspeed=ZERO2 | coarse, given=PINNED)
    assert answer.exit_code() == 0, text(answer)
    assert sum("to be rounded" in line for line in answer.not_exercised) == 2


@pytest.mark.slow
def test_an_unknown_architecture_gets_its_arithmetic_and_never_a_pass(preflight, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    model = {"model_type": "ours", "auto_map": {"AutoConfig": "own.Config"}}
    answer = preflight(model, ZERO2, given=PINNED)
    assert (answer.exit_code(), answer.runs) == (3, [])
    assert "--trust-remote-code" in answer.not_exercised[0]
    assert not (tmp_path / "ran").exists()
    assert preflight(model, ZERO2, given=PINNED, tp=16).exit_code() == 1
