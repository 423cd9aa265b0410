import pytest

from shardcase.preflight import known
from shardcase.results.preflight import GIB

MICRO = {"train_micro_batch_size_per_gpu": 1}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 8, "vocab_size": 32000}
GLM_130B = """{"num_layers": 70, "hidden_size": 12288, "num_attention_heads": 96,
"vocab_size": 150528, "inner_hidden_size": 32768}"""
CHATGLM2 = """{"model_type": "chatglm", "num_layers": 28, "hidden_size": 4096, "kv_channels": 128,
"num_attention_heads": 32, "multi_query_attention": true, "multi_query_group_num": 2,
"ffn_hidden_size": 13696, "padded_vocab_size": 65024}"""


def zero(stage, **more):
    return MICRO | {"zero_optimization": {"stage": stage, **more}, "bf16": {"enabled": True}}


@pytest.mark.parametrize(
    ("options", "numbers", "remedy"),
    [
        (
            {"deepspeed": MICRO | {"train_batch_size": 100, "gradient_accumulation_steps": 2}},
            "100, but micro-batch 1 x accumulation 2 x data-parallel size 64 = 128",
            "batch to 128",
        ),
        ({"deepspeed": {"train_batch_size": 100}}, "100 is not a multiple", "64 or 128"),
        ({"deepspeed": {"train_batch_size": 12}, "tp": 8}, "data-parallel size 8", "8 or 16"),
        ({"deepspeed": {"steps_per_print": 1}}, "neither train_batch_size", "--micro-batch"),
        ({"tp": 8, "pp": 4, "world_size": 48}, "tp 8 x pp 4 = 32", "32 or 64 ranks"),
        ({"tp": 16}, "8 key/value heads do not divide by tp 16", "tp 8."),
        ({"model": {"num_attention_heads": 40}, "tp": 16, "framework": "megatron"}, "40 % 16", "8"),
        ({"pp": 3, "world_size": 48}, "32 % 3 = 2", "pp 2 or 4"),
        ({"deepspeed": zero(2), "pp": 2}, "stage 2 with pp 2", "stage 0 or 1"),
        ({"model": MIXTRAL, "ep": 16}, "8 experts do not divide by ep 16", "ep 8."),
        ({"model": MIXTRAL, "ep": 8, "world_size": 12}, "12 % 8 = 4", "ep 4."),
        ({"ep": 2}, "has no experts", "Leave"),
        (
            {"model": {"intermediate_size": 11008, "quantization_config": {"group_size": 128}}}
            | {"tp": 4},
            "86 quantisation groups of the MLP (11008 / 128)",
            "tp 2.",
        ),
        ({"deepspeed": zero(1) | {"fp16": {"enabled": True}}}, "both enabled", "one of them"),
        ({"deepspeed": MICRO, "micro_batch": 2}, "--micro-batch is 2, and train_micro", "once"),
        ({"deepspeed": zero(2), "resume_world_size": 32}, "each of 64", "ds_to_universal"),
        ({"deepspeed": zero(0), "gpu_memory": 80}, "119.7 GiB", "higher stage"),
    ],
)
def test_a_problem_has_its_numbers_and_the_nearest_that_work(preflight, options, numbers, remedy):
    answer = preflight(**options)
    [problem] = answer.problems
    assert numbers in problem.explanation
    assert remedy in problem.remedy
    assert answer.exit_code() == 1


@pytest.mark.parametrize(
    "options",
    [
        {"deepspeed": dict.fromkeys(["train_batch_size", "gradient_accumulation_steps"], "auto")},
        {"deepspeed": {"train_batch_size": 16} | MICRO, "tp": 4, "pp": 2},
        {"tp": 16, "framework": "megatron"},
        {"model": {"vocab_size": 50257}, "tp": 8},
        {"deepspeed": zero(1), "pp": 3, "world_size": 48},
        {"deepspeed": zero(1) | {"tensor_parallel": {"autotp_size": 3}}, "world_size": 48},
        {"deepspeed": zero(0), "resume_world_size": 32},
        {"deepspeed": zero(3) | {"checkpoint": {"load_universal": True}}, "resume_world_size": 8},
        {"model": MIXTRAL, "ep": 8},
    ],
)
def test_what_the_library_accepts_is_no_problem_and_no_pass_without_a_miniature(preflight, options):
    answer = preflight(**options)
    assert answer.problems == []
    assert answer.exit_code() == 3
    assert answer.not_exercised[0].startswith("No miniature ran")


@pytest.mark.parametrize(
    ("model", "billions"),
    [({}, 8.03), (MIXTRAL, 46.7), (CHATGLM2[:-1] + ', "tie_word_embeddings": false}', 6.24)],
)
def test_the_count_of_parameters(launch, model, billions):
    assert launch(model).model.parameters().total / 1e9 == pytest.approx(billions, rel=0.005)


@pytest.mark.parametrize(
    ("deepspeed", "bytes_each"),
    [
        (zero(0), 16),
        (zero(1), 4 + 12 / 64),
        (zero(2), 2 + 14 / 64),
        (zero(3), 16 / 64),
        (zero(2, offload_optimizer={"device": "cpu"}), 2),
    ],
)
def test_memory_follows_zeros_formula(preflight, deepspeed, bytes_each):
    memory = preflight(deepspeed=deepspeed).memory
    assert memory.on_device / GIB == pytest.approx(8.03e9 * bytes_each / GIB, rel=0.001)


def test_the_int4_checkpoint_at_mp_2_is_foretold(preflight):
    options = {"framework": "sat", "world_size": 2, "tp": 2, "bits": 4}
    degree, packing = preflight(GLM_130B, checkpoint_tp=8, checkpoint_bits=16, **options).problems
    assert "18816 rows of the embedding, and a rank expects 75264" in degree.explanation
    assert "Reshard the checkpoint from 8 to 2" in degree.remedy
    assert "12288 columns in it, and 6144 in the model" in packing.explanation
    assert "then quantise" in packing.remedy
    assert not preflight(GLM_130B, checkpoint_tp=2, checkpoint_bits=4, **options).problems


@pytest.mark.parametrize(
    ("framework", "case"),
    [("shardformer", "colossalai-chatglm-multi-query"), ("colossalai-inference", "chatglm-policy")],
)
def test_chatglm_under_colossalai_is_foretold(preflight, framework, case):
    [problem] = preflight(CHATGLM2, framework=framework, tp=2).problems
    assert case in problem.explanation
    assert "fused" in problem.remedy
    assert not preflight(framework=framework, tp=2).problems


def test_the_resume_with_another_trainable_set_is_foretold(preflight):
    options = {"deepspeed": zero(2), "world_size": 2, "lora_rank": 8, "resume_world_size": 2}
    model = {"model_type": "internlmxcomposer2"}
    [problem] = preflight(model, framework="ms-swift==2.5.1", **options).problems
    assert "Upgrade to ms-swift 3.0.0" in problem.remedy
    assert not preflight(model, framework="ms-swift==3.0.0", **options).problems
    [problem] = preflight(deepspeed=zero(2), freeze=["Plora"], resume_freeze=[]).problems
    assert "freezes Plora, and the resume nothing" in problem.explanation
    assert not preflight(deepspeed=zero(2), freeze=["Plora"], resume_freeze=["Plora"]).problems


@pytest.mark.parametrize(("release", "listed"), [("0.20.3", True), ("0.20.4", False)])
def test_a_mended_finding_is_listed_only_for_earlier_releases(launch, release, listed):
    resized = launch(deepspeed=zero(3), resume_world_size=32)
    ids = [fault.id for fault in known.faults(resized, {"deepspeed": release})]
    assert ("deepspeed-resume/universal-zero3-first-rate" in ids) == listed
