"""The arithmetic and the keys, against what the real libraries accept and refuse."""

import contextlib
import json
import subprocess

import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from shardcase.corpus.catalogue import load_catalogue, select_properties
from shardcase.environments.variables import rank_variables
from shardcase.preflight import arithmetic, release
from shardcase.results.preflight import Problem
from shardcase.running.runner import Runtime, Settings
from shardcase.worker.places import FIXTURES

ANSWERING = """
import json, sys
for line in sys.stdin:
    try:
        attempt(**json.loads(line))
        print("answer: accepted", flush=True)
    except Exception as error:
        print("answer: refused", repr(error), flush=True)
"""
DEEPSPEED = """
import sys, types
import deepspeed, torch
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=0, world_size=1)
deepspeed.ops.__compatible_ops__ = __import__("collections").defaultdict(bool)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
def attempt(config, dp):
    grid = types.SimpleNamespace(get_data_parallel_world_size=lambda: dp)
    deepspeed.runtime.config.DeepSpeedConfig(config, mpu=grid)
"""
MEGATRON = """
import torch
from torch.testing._internal.distributed.fake_pg import FakeStore
from megatron.core import parallel_state as state, tensor_parallel
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.transformer import TransformerConfig
from shardcase_fixtures.shims import megatron
megatron.cpu_for_cuda()
def attempt(ranks, **sizes):
    torch.distributed.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    try:
        plain = dict(use_cpu_initialization=True, add_bias_linear=False, pipeline_dtype=torch.float)
        config = TransformerConfig(**sizes, **plain)
        degrees = {name: size for name, size in sizes.items() if "parallel" in name}
        state.initialize_model_parallel(**degrees, create_gloo_process_groups=False)
        tensor_parallel.model_parallel_cuda_manual_seed(0, force_reset_rng=True)
        layer = gpt_layer_specs.get_gpt_layer_local_spec(num_experts=config.num_moe_experts)
        GPTModel(config, layer, 24, 8)
    finally:
        state.destroy_model_parallel()
        torch.distributed.destroy_process_group()
"""
many = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
small = st.integers(1, 4)


@contextlib.contextmanager
def library(spec, code, folder):
    """The environment, and a function that asks the library in it."""
    interpreter = Runtime(spec, Settings("cpu")).interpreter
    with subprocess.Popen(
        [interpreter.path, "-c", code + ANSWERING, folder / "store"],
        env=rank_variables(interpreter, "cpu", built=True, script=True)
        | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(FIXTURES.parent)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def ask(**question):
            print(json.dumps(question), file=process.stdin, flush=True)
            return next(line for line in process.stdout if line.startswith("answer: "))

        yield interpreter, ask


@pytest.fixture(scope="module")
def deepspeed(tmp_path_factory):
    spec = select_properties(["deepspeed-resume"])[0].spec
    with library(spec, DEEPSPEED, tmp_path_factory.mktemp("ranks")) as made:
        yield made


def assert_agree(findings, answer):
    problems = [finding for finding in findings if isinstance(finding, Problem)]
    event(answer.split()[1])
    assert bool(problems) == ("answer: refused" in answer), (problems, answer)


@many
@given(
    config=st.fixed_dictionaries(
        {
            "zero_optimization": st.fixed_dictionaries(
                {"stage": st.sampled_from([0, 1, 2, 3] * 3 + [4])}
            )
        },
        optional={
            "train_batch_size": st.integers(1, 16) | st.sampled_from([12, 24, 48]),
            "train_micro_batch_size_per_gpu": small,
            "gradient_accumulation_steps": small,
            "fp16": st.fixed_dictionaries({"enabled": st.booleans()}),
            "bf16": st.fixed_dictionaries({"enabled": st.booleans()}),
        },
    ),
    dp=small,
    tp=st.sampled_from([1, 2]),
)
def test_the_batch_agrees_with_deepspeed(deepspeed, launch, config, dp, tp):
    found = arithmetic.check(launch(deepspeed=config, world_size=dp * tp, tp=tp))
    assert_agree(found, deepspeed[1](config=config, dp=dp))


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"zero_optimization": {"stage": 3, "stage3_max_live_parameters": 1e9}}, None),
        ({"zero_optimization": {"stage": 2, "cpu_offload": True}, "_comment": "ours"}, None),
        ({"optimizer": {"type": "Own", "params": {"anything": 1}}}, None),
        ({"zero_optimization": {"overlap_com": True}}, "Did you mean overlap_comm?"),
        ({"zero_optimization": {"offload_param": {"pin_memroy": True}}}, "mean pin_memory?"),
        ({"bf16": {"enable": True}}, "Did you mean enabled?"),
        (
            {"gradient_cliping": 1},
            "ignores the unknown key gradient_cliping. Did you mean gradient_clipping?",
        ),
        ({"zero_optimisation": {"stage": 2}}, "Did you mean zero_optimization?"),
        ({"overlap_comm": True}, "belongs in zero_optimization"),
        ({"amp": {"enabled": False}}, "has removed amp"),
    ],
)
def test_the_keys_agree_with_deepspeed(deepspeed, launch, more, words):
    interpreter, ask = deepspeed
    config = {"train_batch_size": 4} | more
    found = list(release.check(launch(deepspeed=config), interpreter))
    assert [words in str(finding) for finding in found] == [True] * bool(words), found
    refused = "answer: refused" in ask(config=config, dp=1)
    assert any(isinstance(finding, Problem) for finding in found) == refused


@pytest.fixture(scope="module")
def megatron(tmp_path_factory):
    spec = load_catalogue().get("megatron-gathered-logits-loss").spec_of("gathered")
    with library(spec, MEGATRON, tmp_path_factory.mktemp("ranks")) as made:
        yield made


@settings(many, max_examples=200)
@given(
    tp=small,
    pp=st.sampled_from([1, 1, 2, 3]),
    ep=st.sampled_from([1, 1, 2, 3]),
    replicas=st.sampled_from([1, 2, 6]),
    spare=st.sampled_from([0] * 7 + [1]),
    layers=st.sampled_from([6, 6, 2, 3]),
    heads=st.sampled_from([(12, 12), (12, 12), (12, 4), (12, 2), (12, 1), (4, 2), (6, 3)]),
    inner=st.sampled_from([24, 24, 8, 6]),
    fine_grained=st.booleans(),
    experts=st.sampled_from([6, 6, 4, 3, None]),
)
def test_the_degrees_agree_with_megatron(
    megatron, launch, tp, pp, ep, replicas, spare, layers, heads, inner, fine_grained, experts
):
    ranks, hidden = tp * pp * replicas + spare, 12 * heads[0]
    model = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": inner}
    model |= {"num_attention_heads": heads[0], "num_key_value_heads": heads[1]}
    model |= {"num_local_experts": experts}
    if experts and fine_grained:
        model |= {"intermediate_size": 24, "moe_intermediate_size": inner}
    made = launch(model, world_size=ranks, tp=tp, pp=pp, ep=ep, framework="megatron")
    answer = megatron[1](
        ranks=ranks,
        tensor_model_parallel_size=tp,
        pipeline_model_parallel_size=pp,
        expert_model_parallel_size=ep,
        num_layers=layers,
        hidden_size=hidden,
        ffn_hidden_size=inner,
        num_attention_heads=heads[0],
        num_query_groups=heads[1],
        num_moe_experts=experts,
    )
    assert_agree(arithmetic.check(made), answer)
