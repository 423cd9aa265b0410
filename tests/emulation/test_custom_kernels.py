"""A custom kernel is a need that is not met, and never a failure. A few have stand-ins."""

import sys

import pytest
import torch
from torch.nn import functional as F

from shardcase import RankFailure
from shardcase._support import paths
from shardcase.corpus.catalogue import load_catalogue
from shardcase.emulation import limits
from shardcase.emulation.stand_ins import flash_attention, fused_adam
from shardcase.environments import store
from shardcase.errors import UnmetNeed

CACHE = paths.cache()


def _launch_an_extension(ctx):
    from torch.utils.cpp_extension import load_inline

    module = load_inline("rotary", "", "__global__ void rotate() {}", build_directory=ctx.workdir)
    rotate = module.rotate  # building and importing are no launch
    rotate(torch.ones(1, device=ctx.device))


def _launch_a_triton_kernel(ctx):
    import triton

    def double(pointer):
        pass

    tuned = triton.autotune([triton.Config({}), triton.Config({})], key=[])(triton.jit(double))
    tuned[(1,)](torch.ones(1, device=ctx.device))


def _capture_a_graph(ctx):
    torch.cuda.CUDAGraph()


def _call_cudnn(ctx):
    ones = torch.ones(1, 1, 1, 1, device=ctx.device)
    torch.cudnn_convolution(ones, ones, [0, 0], [1, 1], [1, 1], 1, False, False, False)


def _call_another_part_of_flash_attention(ctx):
    from flash_attn.layers.rotary import apply_rotary_emb

    apply_rotary_emb(torch.ones(1, device=ctx.device))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (_launch_an_extension, "the kernel rotary.rotate"),
        (_launch_a_triton_kernel, "(the Triton kernel double|Triton, which only a CUDA build)"),
        (_capture_a_graph, "a CUDA graph"),
        (_call_cudnn, "the CUDA kernel aten::cudnn_convolution"),
        (_call_another_part_of_flash_attention, "the kernel flash_attn.layers.rotary.apply_rotary"),
    ],
)
def test_a_kernel_that_cannot_run_is_named(emulated, body, named):
    with pytest.raises(UnmetNeed, match=f"it needs {named}"):
        emulated.run(body, 1)


def test_an_error_of_the_programs_own_stays_a_failure(emulated):
    with pytest.raises(RankFailure, match="same device"):
        emulated.run(lambda ctx: torch.ones(2, device=ctx.device) + torch.ones(2), 1)


@pytest.mark.parametrize(
    ("error", "named"),
    [
        ("ImportError: libcudart.so.12: cannot open shared object file", "libcudart.so.12"),
        ("ImportError: libc10_cuda.so: cannot open shared object file", "libc10_cuda.so"),
        ("ImportError: a.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "linked against CUDA"),
        ("ModuleNotFoundError: No module named 'triton'", "Triton"),
        ("ImportError: libmpi.so.40: cannot open shared object file", None),
        ("RuntimeError: CUDA error: invalid device ordinal", None),
    ],
)
def test_a_prebuilt_extension_is_told_from_other_errors(error, named):
    need = limits.unmet_need(error)
    assert named in need if named else need is None


def test_a_case_is_skipped_for_a_kernel_and_lists_a_stand_in(shardcase, write_case):
    code = """
        import torch
        from flash_attn import flash_attn_func

        from shardcase_fixtures.reference import assert_matches

        def run(ctx, width):
            ones = torch.ones(1, 2, 1, 8, device=ctx.device)
            output = flash_attn_func(ones, ones, ones, softcap=width - 2)
            assert_matches(output, ones, name="attention")
    """
    options = ["--python", sys.executable, "--device", "emulated", "--json"]
    done = shardcase("run", "widths", "--cases", write_case(code=code), *options)
    trigger, control = done.json["results"]
    assert trigger["verdict"] == "skipped"
    assert "flash-attention with softcap" in trigger["reason"]
    assert (control["verdict"], control["device"]) == ("passed", "emulated")
    assert control["shims"] == ["emulated.flash_attention"]


DEEPSPEED = """
import deepspeed, torch

torch.manual_seed(0)
config = {"train_batch_size": 2, "optimizer": {"type": "AdamW"}, "zero_optimization": {"stage": 2}}
engine, *_ = deepspeed.initialize(model=torch.nn.Linear(4, 4), config=config)
for _ in range(2):
    batch = torch.randn(2, 4).chunk(engine.world_size)[engine.global_rank].to(engine.device)
    engine.backward(engine(batch).square().mean())
    engine.step()
"""


@pytest.mark.slow
def test_deepspeed_gets_the_stand_in_for_its_own_adam(shardcase, tmp_path):
    (tmp_path / "train.py").write_text(DEEPSPEED)
    python = store.ensure(
        load_catalogue().cases["deepspeed-stage0-extra-step"].environments["current"]
    )
    done = shardcase("verify", "train.py", "--ranks=2", "--device=emulated", f"--python={python}")
    assert done.returncode == 0, done.stdout
    assert "emulated.fused_adam" in done.stdout


def test_pytest_skips_a_test_that_needs_a_kernel(pytester, monkeypatch):
    monkeypatch.setenv("SHARDCASE_CACHE", str(CACHE))  # pytester has a home of its own
    pytester.makepyfile("""
        def test_device(ranks):
            assert ranks.run(lambda ctx: (str(ctx.device), ctx.emulated), 2)[1] == ("cuda:1", True)

        def test_graph(ranks):
            ranks.run(lambda ctx: __import__("torch").cuda.CUDAGraph(), 1)
    """)
    result = pytester.runpytest("--shardcase-device=emulated", "-rs")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*GPUs are emulated*", "*it needs a CUDA graph*"])


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW])
def test_the_stand_in_for_fused_adam_is_adam(optimizer):
    weight = torch.nn.Parameter(torch.linspace(-1, 1, 9))
    mine, mean, square = weight.detach().clone(), torch.zeros(9), torch.zeros(9)
    reference = optimizer([weight], lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.2)
    for step in (1, 2, 3):
        weight.grad = torch.arange(9.0).mul(step).sin()
        settings = 0.1, 0.8, 0.9, 1e-3, step, optimizer is torch.optim.AdamW, 1, 0.2
        fused_adam.multi_tensor_adam(0, None, [[weight.grad], [mine], [mean], [square]], *settings)
        reference.step()
    torch.testing.assert_close(mine, weight.detach())


def test_the_stand_in_for_flash_attention_keeps_its_conventions():
    q, k, v = torch.randn(1, 6, 4, 8), torch.randn(1, 6, 2, 8), torch.randn(1, 6, 2, 8)

    def plain(rows):
        heads = [each[:, rows].transpose(1, 2) for each in (q, k, v)]
        output = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        return output.transpose(1, 2)

    attend, whole = flash_attention.flash_attn_func, plain(slice(6))
    torch.testing.assert_close(attend(q, k, v, causal=True), whole)
    torch.testing.assert_close(attend(q[:, -2:], k, v, causal=True), whole[:, -2:])
    windowed = attend(q, k, v, causal=True, window_size=(2, 0))
    torch.testing.assert_close(windowed[:, -1], plain(slice(3, 6))[:, -1])
    bounds = torch.tensor([0, 2, 6])
    packed = flash_attention.flash_attn_varlen_func(
        q[0], k[0], v[0], bounds, bounds, 4, 4, causal=True
    )
    torch.testing.assert_close(packed, torch.cat([plain(slice(2)), plain(slice(2, 6))], 1)[0])
