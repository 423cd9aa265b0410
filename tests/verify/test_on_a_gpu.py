"""The planted layouts on CUDA: all of them on a real GPU, and a few on the emulated one."""

import sys
from pathlib import Path

import pytest
from planted import AVERAGED, EARLY, HEALTHY, KEPT, LATE, PACKAGES, Layout
from sweep import Bench, located

from shardcase.reporting.verification import lines

LAYOUTS = [layout for layout in HEALTHY if layout.script not in PACKAGES]
LAYOUTS.append(Layout("own_data", "2: --accumulate 2", "--loss inside"))
FAULTS = [fault for fault in (*EARLY, *LATE, *KEPT) if fault.layout.script not in PACKAGES]
CONVOLUTION = """
import os, torch, torch.distributed as dist
torch.use_deterministic_algorithms(True, warn_only=False)
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
layers = torch.nn.Conv2d(32, 64, 3), torch.nn.GELU(), torch.nn.Conv2d(64, 32, 3)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for images in torch.randn(3, 8, 32, 16, 16):
    model(images[dist.get_rank() :: dist.get_world_size()].cuda()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def gpu():
    with Bench(device="cuda") as made:
        yield made


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_healthy_layout_is_equal(gpu, layout, precision):
    (run,) = gpu.verify(layout, more=f"--precision {precision}")
    assert (run.verdict, run.compared, run.device) == ("equal", 1, "cuda"), lines(run)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_a_fault_is_located(gpu, fault):
    (run,) = gpu.verify(fault.layout, [fault.run])
    assert located(fault, run), lines(run)


@pytest.mark.parametrize(
    "device",
    [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("emulated", marks=pytest.mark.slow)],
)
def test_cudnn_s_tf32_under_deterministic_algorithms_is_no_fault(shardcase, tmp_path, device):
    """TF32 makes it half precision, so the noise is measured, which must be deterministic too."""
    Path(tmp_path, "train.py").write_text(CONVOLUTION)
    options = ["--ranks", "2", "--device", device, "--python", sys.executable, "--json"]
    done = shardcase("verify", "train.py", *options)
    assert done.json["runs"][0]["verdict"] == "equal", done.json["runs"]
    assert "to measure its noise" in done.stderr


@pytest.mark.slow
def test_what_a_user_keeps_is_compared_on_the_emulated_gpu():
    with Bench(device="emulated") as bench:
        healthy, faulty = bench.verify(AVERAGED, ["2:", "2: --fault saved-stale"])
    assert (healthy.verdict, healthy.device) == ("equal", "emulated"), lines(healthy)
    assert faulty.first.kind == "saved-file"
