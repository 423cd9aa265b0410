"""Each rule that is a copy of a library's, on both sides of its edge."""

import json

import pytest
import torch

from shardcase.preflight import command, frameworks
from shardcase.preflight.findings import Refusal, Remark
from shardcase.preflight.release import Releases
from shardcase.reporting.preflight import text
from shardcase.results.preflight import GIB, Asked, Problem

MICRO = {"train_micro_batch_size_per_gpu": 1}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 8}
FINE_GRAINED = {"num_experts": 128, "moe_intermediate_size": 1536, "intermediate_size": 12288}
BLOCKS = {"quantization_config": {"weight_block_size": [128, 128]}}
SGD = {"optimizer": {"type": "SGD", "params": {"lr": 0.1}}}


def zero(stage, **more):
    return MICRO | {"zero_optimization": {"stage": stage, **more}}


def autotp(size, **more):
    return zero(1) | {"tensor_parallel": {"autotp_size": size}} | more


def accelerate(kind, grid=(), **more):
    sizes = {f"parallelism_config_{name}_size": size for name, size in dict(grid).items()}
    return {"distributed_type": kind, "parallelism_config": sizes} | more


def fsdp(version, grid=(), nodes=8, **keys):
    table = {f"fsdp_{name}": value for name, value in keys.items()} | {"fsdp_version": version}
    return {"accelerate": accelerate("FSDP", grid, fsdp_config=table, num_machines=nodes)}


def megatron(**keys):
    table = {f"megatron_lm_{name}": value for name, value in keys.items()}
    return {"accelerate": accelerate("MEGATRON_LM", megatron_lm_config=table), "world_size": 8}


def named(file, section=(), **more):
    outer = accelerate("DEEPSPEED", deepspeed_config=dict(section), **more)
    return {"deepspeed": file, "accelerate": outer}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"deepspeed": autotp(2, train_batch_size=32, gradient_accumulation_steps=1)},
            "AutoTP's too, 64 = 64",
        ),
        ({"deepspeed": autotp(4, train_batch_size=16)}, "16 is not a multiple"),
        (named(zero(2), {"zero_stage": 2}), "refuses zero_stage in its own file"),
        (named(zero(2), {"gradient_clipping": 1.0}), "refuses gradient_clipping"),
        (named(zero(2), mixed_precision="bf16"), "refuses mixed_precision"),
        (named(MICRO), "without zero_optimization"),
        (named(json.dumps(zero(2))[:-1] + ",}"), "strict JSON"),
        (named(zero(3, sub_group_size="auto")), 'cannot fill in "auto"'),
        (named(zero(2) | {"train_batch_size": 128}), "accumulation 1 x data-parallel size 64"),
        ({"deepspeed": zero(1) | SGD}, "ZeRO refuses SGD"),
        ({"deepspeed": zero(3) | {"optimizer": {"type": "Lamb"}}}, "ZeRO refuses Lamb"),
        ({"deepspeed": zero(0) | {"optimizer": {"type": "sgd"}}}, "no optimizer 'sgd'"),
        ({"deepspeed": zero(3, zero_hpz_partition_size=8), "world_size": 12}, "12 % 8 = 4"),
        ({"deepspeed": zero(2), "sp": 3, "world_size": 12, "model": {"num_key_value_heads": 32}},
         "32 % 3 = 2"),
        ({"deepspeed": zero(2) | {"sequence_parallel_size": 4}, "world_size": 8}
         | {"model": {"num_attention_heads": 24, "num_key_value_heads": 6}}, "6 % 4 = 2"),
        ({"deepspeed": zero(2, elastic_checkpoint=True), "resume_world_size": 4}, "each of 64"),
        (fsdp(1, sync_module_states=False), "which is on by default"),
        (fsdp(2, cpu_ram_efficient_loading=True, sync_module_states=False), "sync_module_states"),
        (fsdp(2, {"dp_replicate": 8, "cp": 8}), "over replicas alone"),
        (fsdp(1, {"dp_shard": 8, "cp": 8}), "with FSDP1"),
        (fsdp(2, {"dp_shard": 8}), "= 8 ranks, and the world size is 64"),
        (fsdp(2, reshard_after_forward="FULL_SHARD"), "refuses 'FULL_SHARD'"),
        (fsdp(1, sharding_strategy="ZERO3"), "refuses 'ZERO3'"),
        ({"accelerate": "distributed_type: fsdp"}, "refuses 'fsdp' for distributed_type"),
        ({"accelerate": "distributed_type: MULTI_GPU\nmixed_precision: no"}, "YAML reads"),
        ({"accelerate": accelerate("MULTI_GPU", mixed_precision="bfloat16")}, "'bfloat16'"),
        (megatron(context_parallel_size=3), "context 3 = 3"),
        ({"framework": "megatron", "cp": 3}, "context 3 = 3"),
        ({"framework": "megatron", "tp": 3, "world_size": 3, "model": {"head_dim": 64}
          | {"num_attention_heads": 12, "num_key_value_heads": 1, "intermediate_size": 24}},
         "896 rows of the fused QKV"),
        (megatron(tp_degree=2, expert_model_parallel_size=8) | {"model": MIXTRAL}, "4 % 8"),
        ({"framework": "megatron", "etp": 5, "world_size": 40, "model": MIXTRAL}, "by etp 5"),
        ({"model": FINE_GRAINED | BLOCKS, "tp": 8}, "12 quantisation groups of an expert"),
        ({"model": BLOCKS | {"head_dim": 80}, "tp": 8}, "groups of attention's output (2560"),
        ({"model": FINE_GRAINED | BLOCKS | {"n_shared_experts": 1}, "tp": 8, "ep": 8},
         "groups of the shared expert"),
    ],
)  # fmt: skip
def test_what_the_library_refuses_is_one_problem(launch, options, words):
    found = command.rules(launch(**options), None, Releases())
    [problem] = [each for each in found if isinstance(each, Problem)]
    assert words in problem.explanation


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"deepspeed": autotp(2, train_batch_size=64, gradient_accumulation_steps=1)}, None),
        ({"deepspeed": autotp(16)}, "AutoTP gives 8 ranks none"),
        (named(zero(2), {"zero3_init_flag": False}), None),
        ({"deepspeed": zero(0) | SGD}, None),
        ({"deepspeed": zero(2) | SGD | {"zero_allow_untested_optimizer": True}}, None),
        ({"deepspeed": zero(3, zero_hpz_partition_size=16), "world_size": 12}, None),
        ({"deepspeed": zero(2, zero_hpz_partition_size=8), "world_size": 12}, "does nothing"),
        ({"deepspeed": zero(2), "sp": 16}, None),
        (fsdp(1, cpu_ram_efficient_loading=False, sync_module_states=False), None),
        (fsdp(2, {"dp_replicate": 4, "dp_shard": 2, "cp": 8}), None),
        (fsdp(1, reshard_after_forward="HYBRID_SHARD"), "FSDP1 ignores HYBRID_SHARD"),
        (fsdp(1) | {"accumulation": 4}, "29.9 GiB more"),
        (megatron(tp_degree=2, expert_model_parallel_size=8, expert_tensor_parallel_size=1)
         | {"model": MIXTRAL}, None),
        ({"framework": "megatron", "tp": 2, "ep": 8, "etp": 1, "world_size": 8, "model": MIXTRAL},
         None),
        ({"model": FINE_GRAINED | BLOCKS, "tp": 4}, None),
        ({"model": FINE_GRAINED | BLOCKS, "tp": 8, "ep": 8}, None),
        ({"model": FINE_GRAINED | {"intermediate_size": 1001}, "tp": 8}, None),
        ({"accelerate": accelerate("MULTI_GPU", fsdp_config={"fsdp_version": 2})}, "is ignored"),
    ],
)  # fmt: skip
def test_what_the_library_accepts_is_at_most_a_warning(launch, options, warning):
    found = list(command.rules(launch(**options), None, Releases()))
    assert [isinstance(each, Remark) and warning in each for each in found] == (
        [True] if warning else []
    ), found


def test_the_installed_release_overrules_only_its_own_rules():
    theirs = Refusal(explanation="a", remedy="", library="deepspeed")
    others = Refusal(explanation="b", remedy="", library="accelerate")
    accepted = Asked(verdict="accepted", libraries=["deepspeed"])
    warning, kept = command.settled([theirs, others], accepted)
    assert isinstance(warning, Remark)
    assert kept == others
    assert list(command.settled([theirs], Asked(verdict="unanswered", libraries=[]))) == [theirs]


def saved(root, stage):
    """A checkpoint of one weight on two ranks, laid out as DeepSpeed does."""

    def save(value, name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(value, root / name)

    state = {"module": {"w": torch.ones(8)}, "ds_version": "0.20.3", "ds_config": zero(stage)}
    state |= {"dp_world_size": 2, "mp_world_size": 1}
    if stage:
        state["param_shapes"] = [{"w": torch.Size([8])}]
    save(state, "global_step1/mp_rank_00_model_states.pt")
    for rank in range(2 if stage else 0):
        part = {"single_partition_of_fp32_groups": [torch.ones(4)], "partition_count": [2]}
        name = f"global_step1/zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"
        save({"optimizer_state_dict": {"zero_stage": stage, **part}}, name)
    (root / "latest").write_text("global_step1")
    return save, state


@pytest.mark.parametrize(
    ("before", "after", "resumes"),
    [(0, 0, True), (2, 1, True), (2, 0, False), (0, 2, False), (0, 3, False), (2, 3, False)],
)
def test_a_change_of_stage(preflight, tmp_path, before, after, resumes):
    saved(tmp_path / "run", before)
    problems = preflight(deepspeed=zero(after), world_size=2, checkpoint=tmp_path / "run").problems
    wanted = [] if resumes else [f"Use stage {before}"]
    assert [problem.remedy.partition(",")[0] for problem in problems] == wanted


def test_the_launch_chooses_the_tracker_of_a_converted_checkpoint(preflight, tmp_path):
    root = tmp_path / "run"
    save, state = saved(root, 2)
    universal = {"deepspeed": zero(2) | {"checkpoint": {"load_universal": True}}}
    [problem] = preflight(**universal, world_size=4, checkpoint=root).problems
    assert "is not a universal checkpoint" in problem.explanation
    save(state, "global_step1_universal/mp_rank_00_model_states.pt")
    save({"zero_stage": 2}, "global_step1_universal/zero/optimizer_state.pt")
    for name in ("fp32", "exp_avg", "exp_avg_sq"):
        save({"param": torch.ones(8)}, f"global_step1_universal/zero/w/{name}.pt")
    save(torch.tensor(1.0), "global_step1_universal/zero/w/step.pt")
    (root / "latest_universal").write_text("global_step1_universal\n")
    assert not preflight(**universal, world_size=4, checkpoint=root).problems
    [problem] = preflight(deepspeed=zero(2), world_size=4, checkpoint=root).problems
    assert "partitions for 2 data-parallel ranks" in problem.explanation
    (root / "global_step1_universal/zero/w/fp32.pt").unlink()
    assert not preflight(deepspeed=zero(2), world_size=2, checkpoint=root).problems
    assert preflight(**universal, world_size=4, checkpoint=root).problems


@pytest.mark.parametrize(
    ("options", "bytes_each"),
    [
        (fsdp(1), 16 / 64),
        (fsdp(1, sharding_strategy="HYBRID_SHARD"), 16 / 8),
        (fsdp(1, nodes=16, sharding_strategy=4), 16 / 4),
        (fsdp(1, sharding_strategy="HYBRID_SHARD_ZERO2"), 16 / 8 + 4),
        (fsdp(2, {"dp_replicate": 4, "dp_shard": 16}), 16 / 16),
        (fsdp(2, {"dp_replicate": 4, "dp_shard": 8, "cp": 2}), 16 / 16),
        ({"deepspeed": zero(3, zero_hpz_partition_size=8), "dtype": "bf16"}, 16 / 64 + 2 / 8),
        ({"framework": "megatron", "dtype": "bf16", "tp": 8}, 18 / 8),
        ({"framework": "megatron", "dtype": "bf16", "distributed_optimizer": True}, 6 + 12 / 64),
    ],
)
def test_memory_is_divided_by_the_ranks_that_share_one_copy(preflight, options, bytes_each):
    memory = preflight(**options).memory
    assert memory.on_device / GIB == pytest.approx(8.03e9 * bytes_each / GIB, rel=0.001)


@pytest.mark.parametrize(
    ("given", "name"),
    [("megatron-core==0.16.1", "megatron"), ("SwissArmyTransformer", "sat"), ("colossalai",) * 2],
)
def test_a_framework_is_found_by_its_name_or_its_package(launch, given, name):
    assert frameworks.engine(launch(framework=given)).name == name


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["ddp"]),
        ({"tp": 2}, ["transformers"]),
        (fsdp(2), ["accelerate", "fsdp"]),
        ({"framework": "ms-swift", "deepspeed": MICRO}, ["ms-swift", "deepspeed"]),
        ({"framework": "sat", "deepspeed": MICRO}, ["deepspeed", "sat"]),
    ],
)
def test_the_engine_is_the_last_framework_that_takes_part(launch, options, names):
    assert [framework.name for framework in frameworks.of(launch(**options))] == names


def test_the_table_of_architectures_is_told_for_the_use_that_the_launch_makes(preflight):
    def used(answer):
        return {use.name: use.outcome for use in answer.architecture.uses if use.in_launch}

    apertus, zero3 = {"model_type": "apertus"}, {"zero_optimization": {"stage": 3}}
    answer = preflight(apertus, tp=2, world_size=2)
    assert used(answer) == {"tensor-parallel": "silently wrong"}
    assert """--replay '{"model":"apertus","use":"tensor-parallel"}'""" in text(answer)
    assert used(preflight(apertus, zero3)) == {"zero3": "right"}
    assert preflight({"model_type": "made-up"}, tp=2).architecture is None
