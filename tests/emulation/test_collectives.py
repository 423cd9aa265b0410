"""Every collective, with what NCCL takes and gloo does not."""

import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

from shardcase import RankFailure, Ranks


def _collectives(ctx):
    rank, other, found = ctx.rank, 1 - ctx.rank, {}

    def tensor(values, dtype=torch.float):
        return torch.tensor(values, dtype=dtype, device=ctx.device)

    def empty(*shape):
        return torch.zeros(shape, device=ctx.device)

    for name, op in {
        "sum": ReduceOp.SUM,
        "mean": ReduceOp.AVG,
        "max": ReduceOp.MAX,
        "product": ReduceOp.PRODUCT,
        "scaled sum": dist._make_nccl_premul_sum(0.25),
    }.items():
        dist.all_reduce(found.setdefault(name, tensor([2 + rank])), op)
    dist.all_reduce(found.setdefault("bfloat16", tensor([2 + rank], torch.bfloat16)), ReduceOp.AVG)
    dist.all_reduce(found.setdefault("integer mean", tensor([2 + rank], torch.long)), ReduceOp.AVG)
    dist.all_reduce(found.setdefault("bool", tensor([True, rank, False], torch.bool)))
    dist.reduce(found.setdefault("reduce", tensor([2 + rank])), 0)
    dist.broadcast(found.setdefault("broadcast", tensor([rank])), 1)

    dist.all_gather(pieces := [empty(1), empty(1)], tensor([rank]))
    found["all_gather"] = torch.cat(pieces)
    dist.all_gather(pieces := [empty(1), empty(2)], tensor([rank]).repeat(1 + rank))
    found["uneven all_gather"] = torch.cat(pieces)
    dist.all_gather_into_tensor(found.setdefault("stacked", empty(2, 2)), tensor([rank, 5]))
    whole = found["in place"] = tensor([rank, rank])
    dist.all_gather_into_tensor(whole, whole[rank : rank + 1])

    dist.reduce_scatter(found.setdefault("reduce_scatter", empty(1)), [tensor([1]), tensor([2])])
    mine = found["uneven reduce_scatter"] = empty(1 + rank)
    dist.reduce_scatter(mine, [tensor([1]), tensor([2, 3])])
    mine, given = found.setdefault("scattered mean", empty(1)), tensor([[rank], [4]])
    dist.reduce_scatter_tensor(mine, given, ReduceOp.AVG)
    found["its input"] = given

    pieces = [empty(1), empty(1)]
    dist.gather(tensor([3 + rank]), pieces if rank == 0 else None, 0)
    found["gather"] = torch.cat(pieces)
    pieces = [tensor([7]), tensor([8])]
    dist.scatter(found.setdefault("scatter", empty(1)), pieces if rank == 0 else None, 0)
    dist.all_to_all_single(found.setdefault("all_to_all", empty(2)), tensor([rank, 10 + rank]))
    pieces = [empty(1 + rank), empty(1 + rank)]
    dist.all_to_all(pieces, [tensor([rank]), tensor([rank, rank])])
    found["uneven all_to_all"] = torch.cat(pieces)

    # Tags are ignored, so the first to be sent is the first to arrive.
    first, second = found["messages"] = empty(2, 1)
    batch = [dist.P2POp(dist.isend, tensor([10 * rank + n]), other, tag=n) for n in (1, 2)]
    batch += [dist.P2POp(dist.irecv, first, other, tag=2), dist.P2POp(dist.irecv, second, other)]
    (work,) = dist.batch_isend_irecv(batch)
    work.wait()
    own = found["to itself"] = empty(1)
    batch = [dist.P2POp(dist.irecv, own, rank), dist.P2POp(dist.isend, tensor([9]), rank)]
    dist.batch_isend_irecv(batch)[0].wait()

    both = found["coalesced"] = tensor([1, 2])
    with dist._coalescing_manager(device=ctx.device):
        dist.all_reduce(both[:1])
        dist.all_reduce(both[1:])
    found["future"] = dist.all_reduce(tensor([1]), async_op=True).get_future().wait()[0]
    found["functional"] = functional.all_reduce(tensor([4]), "sum", dist.group.WORLD).wait()
    dist.all_reduce(found.setdefault("never waited for", tensor([3])), async_op=True)
    torch.cuda.synchronize()
    dist.barrier()
    assert all(value.device == ctx.device for value in found.values())
    found = {name: value.flatten().tolist() for name, value in found.items()}
    dist.all_gather_object(found.setdefault("objects", [None, None]), str(rank))
    return found


def test_each_gives_nccls_result(gpus):
    same = {
        "sum": [5],
        "mean": [2.5],
        "max": [3],
        "product": [6],
        "scaled sum": [1.25],
        "bfloat16": [2.5],
        "integer mean": [2],
        "bool": [True, True, False],
        "broadcast": [1],
        "all_gather": [0, 1],
        "uneven all_gather": [0, 1, 1],
        "stacked": [0, 5, 1, 5],
        "in place": [0, 1],
        "to itself": [9],
        "coalesced": [2, 4],
        "future": [2],
        "functional": [8],
        "never waited for": [6],
        "objects": ["0", "1"],
    }
    by_rank = {
        "reduce": ([5], [3]),
        "reduce_scatter": ([2], [4]),
        "uneven reduce_scatter": ([2], [4, 6]),
        "scattered mean": ([0.5], [4]),
        "its input": ([0, 4], [1, 4]),
        "gather": ([3, 4], [0, 0]),
        "scatter": ([7], [8]),
        "all_to_all": ([0, 1], [10, 11]),
        "uneven all_to_all": ([0, 1], [0, 0, 1, 1]),
        "messages": ([11, 12], [1, 2]),
    }
    for rank, found in enumerate(gpus.run(_collectives, 2)):
        assert found == same | {name: values[rank] for name, values in by_rank.items()}


def test_an_asynchronous_collective_does_not_hold_the_host(emulated):
    def body(ctx):
        groups = dist.new_group(), dist.new_group()
        values = torch.ones(2, 1, device=ctx.device)
        order = (0, 1) if ctx.rank == 0 else (1, 0)
        for work in [dist.all_reduce(values[n], group=groups[n], async_op=True) for n in order]:
            work.wait()
        return values.flatten().tolist()

    assert emulated.run(body, 2) == [[2, 2], [2, 2]]


def test_a_buffer_that_is_freed_in_flight_is_still_sent(emulated):
    def body(ctx):
        buffer = torch.full((100_000,), 1.0 + ctx.rank, device=ctx.device)
        whole = torch.zeros(200_000, device=ctx.device)
        time.sleep(0.2 * ctx.rank)
        work = dist.all_gather_into_tensor(whole, buffer, async_op=True)
        buffer.untyped_storage().resize_(0)
        torch.full((100_000,), 7.0, device=ctx.device)
        work.wait()
        return whole.unique().tolist()

    assert emulated.run(body, 2) == [[1, 2], [1, 2]]


@pytest.mark.parametrize("backend", [None, "nccl", "gloo", "cpu:gloo,cuda:nccl"])
def test_a_script_chooses_its_own_backend(emulated, backend):
    def body(ctx):
        dist.destroy_process_group()
        meeting = f"file://{ctx.workdir}/meeting-{backend}"
        dist.init_process_group(backend, meeting, rank=ctx.rank, world_size=4, device_id=ctx.device)
        mesh = dist.init_device_mesh("cuda", (2, 2), mesh_dim_names=("data", "tensor"))
        value = torch.tensor([float(ctx.rank)], device=ctx.device)
        dist.all_reduce(value, group=mesh.get_group("data"))
        dist.barrier()
        dist.destroy_process_group()
        return value.item()

    assert emulated.run(body, 4) == [2, 4, 2, 4]


def test_each_rank_has_a_gpu_in_any_layout(emulated):
    def body(ctx):
        value = torch.ones(1, device=ctx.device)
        dist.all_reduce(value)
        return str(ctx.device), torch.cuda.device_count(), value.item()

    assert emulated.run(body, 4, ranks_per_node=2) == [(f"cuda:{n}", 2, 4) for n in (0, 1, 0, 1)]
    assert emulated.run(body, 10) == [(f"cuda:{n % 5}", 5, 10) for n in range(10)]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["spawn", "torchrun"])
def test_every_launcher_has_the_gpus(launcher):
    with Ranks(device="emulated", launcher=launcher) as ranks:
        assert ranks.run(_collectives, 2, timeout=300)[1]["mean"] == [2.5]


def test_ranks_that_disagree_are_named(emulated):
    def body(ctx):
        dist.all_reduce(torch.ones(2 + ctx.rank, device=ctx.device))

    with pytest.raises(RankFailure, match="Detected mismatch between collectives"):
        emulated.run(body, 2, check_collectives=True)
