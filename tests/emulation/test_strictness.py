"""What CUDA refuses and what it allows. `pytest -m gpu` holds the same tables to a real GPU."""

import io
import os
import pickle
import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from shardcase import RankFailure

TWO_DEVICES = r"RuntimeError: Expected all tensors to be on the same device, but found at least two"
ARGUMENT = r"RuntimeError: Expected all tensors to be on the same device, but got {} is on {}"


def gpu(*shape, dtype=None):
    return torch.ones(shape, dtype=dtype, device="cuda")


def cpu(*shape, dtype=None):
    return torch.ones(shape, dtype=dtype)


def step_with_state_on_the_cpu():
    weight = nn.Parameter(gpu(2))
    weight.grad = gpu(2)
    optimizer = torch.optim.Adam([weight], foreach=False)
    optimizer.state[weight] = {"step": cpu(), "exp_avg": cpu(2), "exp_avg_sq": cpu(2)}
    optimizer.step()


def assign(target, index, value):
    target[index] = value


REFUSED = {
    "add": (lambda: gpu(3) + cpu(3), TWO_DEVICES + " devices, cuda:0 and cpu!"),
    "add, the CPU's first": (lambda: cpu(3) + gpu(3), TWO_DEVICES + " devices, cuda:0 and cpu!"),
    "add one element": (lambda: gpu(3) + cpu(1), TWO_DEVICES),
    "add into a CPU scalar": (lambda: cpu().add_(gpu()), TWO_DEVICES),
    "add a GPU scalar": (lambda: cpu(3) + gpu(), TWO_DEVICES),
    "compare": (lambda: gpu(3) == cpu(3), TWO_DEVICES),
    "where": (lambda: torch.where(cpu(3, dtype=torch.bool), gpu(3), gpu(3)), TWO_DEVICES),
    "foreach": (lambda: torch._foreach_add_([gpu(3)], [cpu(3)]), TWO_DEVICES),
    "optimizer state": (step_with_state_on_the_cpu, TWO_DEVICES),
    "mm": (lambda: gpu(2, 2) @ cpu(2, 2), ARGUMENT.format("mat2", "cpu")),
    "linear": (lambda: nn.Linear(2, 2)(gpu(1, 2)), ARGUMENT.format("mat1", "cuda:0")),
    "cat": (lambda: torch.cat([gpu(2), cpu(2)]), ARGUMENT.format("tensors", "cpu")),
    "stack of scalars": (lambda: torch.stack([gpu(), cpu()]), ARGUMENT.format("tensors", "cpu")),
    "equal": (lambda: torch.equal(gpu(2), cpu(2)), ARGUMENT.format("other", "cpu")),
    "embedding": (
        lambda: F.embedding(cpu(2, dtype=torch.long), gpu(3, 2)),
        ARGUMENT.format("index", "cpu"),
    ),
    "loss": (
        lambda: F.cross_entropy(gpu(2, 3), cpu(2, dtype=torch.long)),
        ARGUMENT.format("target", "cpu"),
    ),
    "convolution": (
        lambda: nn.Conv1d(1, 1, 1, bias=False)(gpu(1, 1, 2)),
        r"Input type \(torch.cuda.FloatTensor\) and weight type \(torch.FloatTensor\)",
    ),
    "index a CPU tensor": (
        lambda: cpu(3)[gpu(1, dtype=torch.long)],
        r"RuntimeError: indices should be either on cpu or on the same device .* \(cpu\)",
    ),
    "assign by index": (lambda: assign(gpu(3), gpu(2, dtype=torch.long), cpu(2)), "RuntimeError"),
    "storage": (
        lambda: gpu(2).set_(cpu(2).untyped_storage()),
        "RuntimeError: Attempted to set the storage of a tensor on device",
    ),
    "gradient": (lambda: setattr(gpu(2), "grad", cpu(2)), "RuntimeError: attempting to assign"),
    "numpy": (lambda: gpu(3).numpy(), "TypeError: can't convert cuda:0 device type tensor"),
    "pin": (lambda: gpu(3).pin_memory(), "RuntimeError: cannot pin 'torch.cuda.FloatTensor'"),
    "the CPU's generator": (
        lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
        "RuntimeError: Expected a 'cuda' device type for generator but found 'cpu'",
    ),
    "the GPU's generator": (
        lambda: torch.randperm(3, generator=torch.Generator("cuda")),
        "RuntimeError: Expected a 'cpu' device type for generator but found 'cuda'",
    ),
    "random state on the GPU": (
        lambda: torch.cuda.set_rng_state(torch.cuda.get_rng_state().cuda()),
        "TypeError: RNG state must be a torch.ByteTensor",
    ),
    "the CPU's random state": (
        lambda: torch.cuda.set_rng_state(torch.get_rng_state()),
        "RuntimeError: RNG state is wrong size",
    ),
    "integer product": (
        lambda: gpu(2, 2, dtype=torch.long) @ gpu(2, 2, dtype=torch.long),
        """Error: "addmm_cuda" not implemented for 'Long'""",
    ),
    "float32 norm of bfloat16": (
        lambda: nn.LayerNorm(2).cuda()(gpu(1, 2, dtype=torch.bfloat16)),
        "RuntimeError: expected scalar type BFloat16 but found Float",
    ),
    "an untimed event": (
        lambda: torch.cuda.Event().elapsed_time(torch.cuda.Event()),
        "Error: Both events must be created with argument 'enable_timing=True'",
    ),
    "NCCL, a CPU tensor": (
        lambda: dist.all_reduce(cpu(2)),
        "RuntimeError: No backend type associated with device type cpu",
    ),
    "NCCL, a strided tensor": (
        lambda: dist.all_reduce(gpu(4)[::2]),
        "ValueError: Tensors must be contiguous",
    ),
    "NCCL, a transposed tensor": (
        lambda: dist.broadcast(gpu(2, 3).T, 0),
        "ValueError: Tensors must be contiguous",
    ),
    "NCCL, a strided input to gather": (
        lambda: dist.all_gather([gpu(2)], gpu(4)[::2]),
        "ValueError: Tensors must be contiguous",
    ),
    "NCCL, a strided input to scatter": (
        lambda: dist.reduce_scatter_tensor(gpu(2), gpu(4)[::2]),
        "ValueError: Tensors must be contiguous",
    ),
    "NCCL, a transposed all-to-all": (
        lambda: dist.all_to_all_single(gpu(3, 2), gpu(2, 3).T),
        "ValueError: Tensors must be contiguous",
    ),
    "NCCL, a strided message": (
        lambda: dist.isend(gpu(4)[::2], 0),
        "ValueError: Tensors for P2P must be non-overlapping and dense",
    ),
    "NCCL, a short output": (
        lambda: dist.all_gather_into_tensor(gpu(1), gpu(2)),
        "ValueError: output tensor size must be equal to world_size times input tensor size",
    ),
    "NCCL, another dtype": (
        lambda: dist.all_gather_into_tensor(gpu(2, dtype=torch.half), gpu(2)),
        "TypeError: output tensor must have the same type as input tensor",
    ),
    "NCCL, int16": (
        lambda: dist.all_reduce(gpu(2, dtype=torch.int16)),
        "TypeError: Input tensor data type is not supported for NCCL process group: Short",
    ),
    "NCCL, bitwise": (
        lambda: dist.all_reduce(gpu(2, dtype=torch.int), dist.ReduceOp.BAND),
        "ValueError: Cannot use ReduceOp.BAND with NCCL",
    ),
    "NCCL, any source": (lambda: dist.irecv(gpu(2)), "does not support recvAnysource"),
    "NCCL, a monitored barrier": (dist.monitored_barrier, "only implemented for GLOO"),
    # Last, since CUDA keeps this error for the next call.
    "no such GPU": (lambda: torch.ones(1, device="cuda:100"), "CUDA error: invalid device ordinal"),
}


def saved_and_loaded(tensor, **options):
    torch.save(tensor, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, **options)


def under_autocast(function, dtype):
    with torch.autocast("cuda", torch.float16):
        return function(gpu(2, 2, dtype=dtype))


def on_the_gpu(dtype):
    return f"cuda:0 torch.{dtype}"


FLOAT, HALF = on_the_gpu("float32"), on_the_gpu("float16")
ALLOWED = {
    "add a CPU scalar": (lambda: gpu(3) + cpu(), FLOAT),
    "add to a CPU scalar": (lambda: cpu() + gpu(3), FLOAT),
    "index from the CPU": (lambda: gpu(3)[cpu(2, dtype=torch.long)], FLOAT),
    "mask from the CPU": (lambda: gpu(3)[cpu(3, dtype=torch.bool)], FLOAT),
    "fill from the GPU": (lambda: cpu(3).fill_(gpu()), "cpu torch.float32"),
    "masked fill": (lambda: gpu(3).masked_fill(gpu(3, dtype=torch.bool), cpu()), FLOAT),
    "copy to the GPU": (lambda: gpu(3).copy_(cpu(3)), FLOAT),
    "copy to the CPU": (lambda: cpu(3).copy_(gpu(3)), "cpu torch.float32"),
    "load": (lambda: saved_and_loaded(gpu(3)), FLOAT),
    "load to the CPU": (lambda: saved_and_loaded(gpu(3), map_location="cpu"), "cpu torch.float32"),
    "load to the GPU": (lambda: saved_and_loaded(cpu(3), map_location="cuda"), FLOAT),
    "pickle": (lambda: pickle.loads(pickle.dumps(gpu(3))), FLOAT),
    "a legacy constructor": (lambda: torch.cuda.LongTensor([1, 2]), on_the_gpu("int64")),
    "a legacy type": (lambda: cpu(2).type(torch.cuda.HalfTensor), HALF),
    "a type's name": (lambda: cpu(2).type("torch.cuda.HalfTensor"), HALF),
    "a histogram of integers": (lambda: gpu(3, dtype=torch.int).histc(2), on_the_gpu("int32")),
    "pooling in float16": (lambda: F.avg_pool3d(gpu(1, 2, 2, 2, dtype=torch.half), 2), HALF),
    "new": (lambda: gpu(2).new(3), FLOAT),
    # Autocast's lists for CUDA differ from those for the CPU in the last four.
    "autocast of mm": (lambda: under_autocast(lambda x: x @ x, torch.float), HALF),
    "autocast of relu": (lambda: under_autocast(torch.relu, torch.half), HALF),
    "autocast of exp": (lambda: under_autocast(torch.exp, torch.half), FLOAT),
    "autocast of sum": (lambda: under_autocast(torch.sum, torch.half), FLOAT),
    "autocast of softmax": (lambda: under_autocast(lambda x: x.softmax(0), torch.half), FLOAT),
    "autocast of a norm": (
        lambda: under_autocast(lambda x: F.layer_norm(x, [2]), torch.half),
        FLOAT,
    ),
}


@pytest.fixture(scope="module")
def answers(gpus):
    def try_each(ctx):
        found = {}
        for name, (action, _) in (ALLOWED | REFUSED).items():
            try:
                result = action()
                found[name] = (
                    f"{result.device} {result.dtype}" if torch.is_tensor(result) else "ran"
                )
            except Exception as error:
                found[name] = f"{type(error).__name__}: {error}"
        return found

    return gpus.run(try_each, 1)[0]


@pytest.mark.parametrize("name", REFUSED)
def test_refused(answers, name):
    assert re.search(REFUSED[name][1], answers[name]), answers[name]


@pytest.mark.parametrize("name", ALLOWED)
def test_allowed(answers, name):
    assert answers[name] == ALLOWED[name][1]


def test_two_gpus_do_not_mix(gpus):
    def body(ctx):
        if torch.cuda.device_count() < 2:
            return None
        first, second = (torch.ones(2, device=f"cuda:{index}") for index in (0, 1))
        with pytest.raises(RuntimeError, match="two devices, cuda:0 and cuda:1"):
            first + second
        return str((first.to("cuda:1") + second).device)

    if (found := gpus.run(body, 2)[0]) is None:
        pytest.skip("needs two GPUs")
    assert found == "cuda:1"


def test_nccl_refuses_two_ranks_on_one_gpu(gpus):
    def body(ctx):
        # Ranks that share a real GPU are told that they are hosts of their own.
        os.environ["NCCL_HOSTID"] = "one host"
        value = torch.ones(1, device="cuda:0")
        dist.all_reduce(value)
        return value.item()

    with pytest.raises(RankFailure, match=r"DistBackendError(.|\n)*Duplicate GPU detected"):
        gpus.run(body, 2)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_only_a_spawned_child_can_use_cuda(gpus, start):
    def body(ctx):
        gpu(1)
        with ProcessPoolExecutor(1, get_context(start)) as pool:
            code = "__import__('torch').ones(2, device='cuda').sum().item()"
            return pool.submit(eval, code).result()

    if start == "spawn":
        assert gpus.run(body, 1, timeout=180) == [2.0]
        return
    with pytest.raises(RankFailure, match="Cannot re-initialize CUDA in forked subprocess"):
        gpus.run(body, 1)
