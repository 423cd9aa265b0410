"""Our rules against the libraries' own: both must refuse the same launches.

A launch is drawn, put to the library at its real size, and put to the rules. Pull requests draw a
few on the pinned releases. At night `-m slow` draws 1,000 for each library, and with
SHARDCASE_NEWEST=1 it asks the newest releases, so that drift shows.
"""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st

from shardcase.preflight import command, frameworks
from shardcase.results.preflight import Problem


def mostly(usual, *others):
    """One wrong value is enough for a refusal, so most of them have to be right."""
    return st.sampled_from([*usual] * (12 * len(others) // len(usual) + 1) + [*others])


def some_of(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def prefixed(prefix, table):
    return table.map(lambda drawn: {prefix + key: value for key, value in drawn.items()})


def model(heads, **more):
    queries, kv = heads
    sizes = {"num_hidden_layers": 2, "hidden_size": 64 * queries, "intermediate_size": 1536}
    return sizes | {"num_attention_heads": queries, "num_key_value_heads": kv} | more


FLAG = st.booleans()
HEADS = st.sampled_from([(12, 12), (12, 4), (12, 2), (12, 1), (8, 8), (8, 2), (6, 3)])
ZERO = some_of(
    {"stage": mostly([0, 1, 2, 3], 4)},
    overlap_comm=mostly([True, False, "true"], "maybe"),
    reduce_scatter=FLAG,
    reduce_bucket_size=mostly([5e8, 1000, "auto"], 0.5),
    allgather_bucket_size=mostly([5e8, 1000], 1001),
    zero_hpz_partition_size=mostly([1, 2], 4),
    offload_optimizer=some_of({"device": mostly(["cpu", "none"], "CPU")}, ratio=mostly([1], 0.5)),
    offload_param=some_of({"device": mostly(["cpu", "none"], "gpu")}, pin_memory=FLAG),
)
DEEPSPEED = some_of(
    {"zero_optimization": ZERO, "train_micro_batch_size_per_gpu": mostly([1, 2, "auto"], "2")},
    gradient_accumulation_steps=st.sampled_from([1, 2, "auto"]),
    fp16=some_of({"enabled": mostly([False, "auto"], True)}, loss_scale=st.sampled_from([0, 8])),
    bf16=some_of({"enabled": st.sampled_from([False, True, "auto"])}),
    optimizer=some_of(
        {"type": mostly(["Adam", "adamw", "Adagrad", "Lion", "SGD"], "Lamb", "sgd", "OneBitAdam")},
        params=mostly([{"lr": 0.1}, {"lr": "auto"}], {"max_grad_norm": 1}),
    ),
    zero_allow_untested_optimizer=mostly([True], False),
    scheduler=mostly(
        [
            {"type": "WarmupLR", "params": {"warmup_max_lr": "auto"}},
            {"type": "WarmupDecayLR", "params": {"total_num_steps": 5000}},
        ],
        {"type": "WarmupCosineLR", "params": {"total_num_steps": 5000, "warmup_min_lr": 0}},
        {"type": "WarmupDecayLR", "params": {}},
        {"type": "cosine", "params": {}},
    ),
    prescale_gradients=mostly([False], True),
    communication_data_type=mostly(["fp32", "bf16"], "float32"),
    data_types=some_of(grad_accum_dtype=mostly(["fp32"], "bf16", "fp64")),
)


@st.composite
def of_deepspeed(draw):
    config = draw(DEEPSPEED)
    degree, replicas = draw(st.sampled_from([2, 3, 4])), draw(st.sampled_from([1, 2, 3, 4]))
    layout = draw(st.sampled_from(["plain", "plain", "autotp", "tp", "pp", "sp"]))
    options = {"model": model(draw(HEADS), num_hidden_layers=4), "world_size": degree * replicas}
    if layout == "autotp":
        config["tensor_parallel"] = {"autotp_size": degree}
    elif layout != "plain":
        options[layout] = degree
    if layout == "tp":  # the script cuts the model, so the library has no say in its sizes
        options["model"] = model((12, 12))
    if draw(st.integers(0, 2)) == 0:
        batches = ["auto", replicas, 2 * replicas, degree * replicas, 2 * degree * replicas]
        config["train_batch_size"] = draw(st.sampled_from(batches))
    if draw(mostly([False], True)):
        del config["train_micro_batch_size_per_gpu"]
    return options | {"deepspeed": config}


FSDP = some_of(
    version=st.sampled_from([1, 2, 2]),
    sharding_strategy=mostly(["FULL_SHARD", "hybrid_shard", 2, "NO_SHARD"], "ZERO3"),
    reshard_after_forward=mostly([True, False], "FULL_SHARD"),
    auto_wrap_policy=mostly(["TRANSFORMER_BASED_WRAP", "SIZE_BASED_WRAP", "NO_WRAP"], "BY_LAYER"),
    min_num_params=mostly([1000], "1e8"),
    backward_prefetch=mostly(["BACKWARD_PRE", "NO_PREFETCH"], "PRE"),
    state_dict_type=mostly(["FULL_STATE_DICT", "SHARDED_STATE_DICT"], "LOCAL_STATE_DICT", "FULL"),
    cpu_ram_efficient_loading=FLAG,
    sync_module_states=mostly([True], False),
    offload_params=mostly([True, False], "cpu"),
    activation_checkpointing=FLAG,
    activation_checkpointing_offload=mostly([False], True),
)
IN_ITS_OWN_FILE = some_of(
    zero_stage=mostly([0, 1, 2, 3], 4),
    gradient_accumulation_steps=mostly([1, 4], "auto"),
    gradient_clipping=mostly([1.0, "auto"], "none"),
    offload_optimizer_device=mostly(["none", "cpu"], "disk"),
    zero3_init_flag=FLAG,
)
NAMED_FILE = mostly(
    [{"train_micro_batch_size_per_gpu": "auto", "zero_optimization": {"stage": 2}}],
    {"train_micro_batch_size_per_gpu": 1},
    '{"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 2},}',
    {"train_batch_size": "auto", "zero_optimization": {"stage": 3, "sub_group_size": "auto"}},
    {"train_batch_size": 48, "train_micro_batch_size_per_gpu": 2, "zero_optimization": {}},
)
SIZE = st.sampled_from([1, 1, 1, 2, 2, 3])


@st.composite
def of_accelerate(draw):
    kind = draw(mostly(["FSDP", "FSDP", "DEEPSPEED", "DEEPSPEED", "MULTI_GPU"], "fsdp"))
    file = draw(
        some_of(
            {"distributed_type": st.just(kind)},
            mixed_precision=mostly(["no", "bf16", "FP16"], False, "float16"),
            dynamo_backend=mostly(["NO"], False),
            gpu_ids=mostly(["all", "0,1"], "0", 0),
            downcast_bf16=st.just("no"),
        )
    )
    options = {"model": model(draw(HEADS)), "world_size": draw(st.sampled_from([2, 4, 12]))}
    if draw(mostly([False], True)):
        file["use_ipex"] = False
    if kind == "FSDP":
        file["fsdp_config"] = draw(prefixed("fsdp_", FSDP))
    elif kind == "DEEPSPEED" and draw(FLAG):
        options["deepspeed"] = draw(NAMED_FILE)
        file["deepspeed_config"] = draw(mostly([{}, {"zero3_init_flag": True}], {"zero_stage": 2}))
    elif kind == "DEEPSPEED":
        file["deepspeed_config"] = draw(IN_ITS_OWN_FILE)
    if draw(st.integers(0, 2)) == 0:
        names = ["dp_replicate", "dp_shard", "cp", "sp"]
        if kind == "FSDP":
            names.append("tp")
            options["model"] = model((12, 12))
        sizes = {name: draw(SIZE) for name in names}
        file["parallelism_config"] = {f"parallelism_config_{k}_size": v for k, v in sizes.items()}
        options["world_size"] = draw(mostly([1], 2))
        for size in sizes.values():
            options["world_size"] *= size
    return options | {"accelerate": file}


@st.composite
def of_megatron(draw):
    degrees = {name: draw(SIZE) for name in ("tp", "pp", "cp")}
    degrees["tp"] = draw(st.sampled_from([1, 2, 2, 3, 4]))
    ranks = degrees["tp"] * degrees["pp"] * degrees["cp"] * draw(st.sampled_from([1, 2, 6, 12]))
    sizes = {"num_hidden_layers": draw(mostly([6], 2, 3))}
    sizes["intermediate_size"] = draw(mostly([24], 8, 6))
    if draw(FLAG):
        sizes["num_local_experts"] = draw(mostly([6], 4, 3))
        sizes |= draw(
            some_of(
                moe_intermediate_size=mostly([24], 8, 6),
                first_k_dense_replace=st.just(1),
                n_shared_experts=st.just(1),
            )
        )
        degrees |= draw(some_of({"ep": SIZE}, etp=st.sampled_from([1, 2, 3])))
    else:
        degrees["ep"] = draw(mostly([1], 2))
    options = {"model": model(draw(HEADS), **sizes), "world_size": ranks + draw(mostly([0], 1))}
    return options | degrees | {"framework": "megatron"}


LAUNCHES = {"deepspeed": of_deepspeed(), "accelerate": of_accelerate(), "megatron": of_megatron()}


def both_answers(made, bench):
    found = list(command.rules(made, None, bench.machine.releases))
    return found, bench.ask(made, frameworks.engine(made).question(made)).asked


@pytest.mark.parametrize("examples", [12, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("library", LAUNCHES)
def test_the_rules_refuse_what_the_library_refuses(launch, bench_for, library, examples):
    verdicts, disagreements, seen = Counter(), [], set()

    @seed(int(os.environ.get("SHARDCASE_SEED", 0)))
    @settings(
        max_examples=examples,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(LAUNCHES[library])
    def compare(options):
        assume(str(options) not in seen)
        seen.add(str(options))
        made = launch(**options)
        found, asked = both_answers(made, bench_for(made))
        problems = [finding.explanation for finding in found if isinstance(finding, Problem)]
        verdicts[asked.verdict] += 1
        if asked.verdict != ("refused" if problems else "accepted"):
            disagreements.append(f"{options}\n  ours: {problems}\n  theirs: {asked}")
            print(disagreements[-1], flush=True)

    compare()
    print(library, dict(verdicts), f"{len(disagreements)} disagreements")
    assert not disagreements
    assert verdicts["accepted"] >= examples / 6
    assert verdicts["refused"] >= examples / 6


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"zero_optimization": {"stage": 3, "stage3_max_live_parameters": 1e9}}, None),
        ({"zero_optimization": {"stage": 2, "cpu_offload": True}, "_comment": "ours"}, None),
        ({"zero_optimization": {"overlap_com": True}}, "Did you mean overlap_comm?"),
        ({"zero_optimization": {"offload_param": {"pin_memroy": True}}}, "mean pin_memory?"),
        ({"bf16": {"enable": True}}, "Did you mean enabled?"),
        ({"gradient_cliping": 1}, "ignores the unknown key gradient_cliping. Did you mean"),
        ({"zero_optimisation": {"stage": 2}}, "Did you mean zero_optimization?"),
        ({"overlap_comm": True}, "belongs in zero_optimization"),
        ({"amp": {"enabled": False}}, "has removed amp"),
    ],
)
def test_the_keys_agree_with_deepspeed(launch, bench_for, more, words):
    made = launch(model((8, 8)), {"train_batch_size": 4} | more, world_size=4)
    found, asked = both_answers(made, bench_for(made))
    assert [words in str(finding) for finding in found] == ([True] if words else []), found
    refused = any(isinstance(finding, Problem) for finding in found)
    assert asked.verdict == ("refused" if refused else "accepted"), asked


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {"deepspeed": {"train_batch_size": 512, "fp16": {"loss_scale": -1}}},
            "loss_scale must be >= 0",
        ),
        (
            {
                "accelerate": "distributed_type: FSDP\nfsdp_config:\n"
                "  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP\n"
                "  fsdp_transformer_layer_cls_to_wrap: Qwen2DecoderLayer\n"
            },
            "Could not find the transformer layer class Qwen2DecoderLayer",
        ),
    ],
)
def test_the_library_refuses_what_no_rule_knows(launch, bench_for, files, words):
    made = launch(world_size=512, **files)
    found, asked = both_answers(made, bench_for(made))
    assert found == []
    [problem] = command.settled(found, asked)
    assert words in problem.explanation


def test_asking_counts_the_real_model_and_writes_nothing(launch, bench_for, tmp_path):
    nvme = {"device": "nvme", "nvme_path": str(tmp_path / "swap")}
    config = {
        "train_batch_size": 512,
        "zero_optimization": {"stage": 3, "offload_optimizer": nvme, "offload_param": nvme},
        "csv_monitor": {"enabled": True, "output_path": str(tmp_path / "csv")},
    }
    made = launch(deepspeed=config, world_size=512, freeze=["embed_tokens"])
    reply = bench_for(made).ask(made, frameworks.engine(made).question(made))
    assert reply.asked.verdict == "accepted", reply
    assert reply.parameters.total == 8_030_261_248
    assert reply.parameters.trainable == 8_030_261_248 - 128256 * 4096
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "ds.json"]
