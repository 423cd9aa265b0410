import ctypes
import gc
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

from shardcase import RankFailure, RankHang, Ranks


def raise_after_leaving():
    try:
        raise KeyError("boom")
    finally:
        dist.destroy_process_group()
        time.sleep(0.05)  # long enough for the peers to report their broken connections first


FAULTS = {
    "raises": (lambda: 1 / 0, "ZeroDivisionError"),
    "leaves-and-raises": (raise_after_leaving, "KeyError"),
    "segfaults": (lambda: ctypes.string_at(0), "killed by SIGSEGV"),
    "aborts": (os.abort, "killed by SIGABRT"),
    "is-killed": (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL"),
    "exits-0": (lambda: os._exit(0), "exited with status 0 before"),
    "sys-exits-0": (lambda: sys.exit(0), "SystemExit: 0"),
}


def faulty(ctx, culprit, fault):
    dist.barrier()
    if ctx.rank == culprit:
        fault()
    value = torch.ones(1, device=ctx.device)
    dist.all_reduce(value)
    return int(value)


def healthy(ranks, world_size=2):
    return ranks.run(faulty, world_size, args=(None, None)) == [world_size] * world_size


@pytest.mark.parametrize("culprit", [0, 2])
@pytest.mark.parametrize("name", FAULTS)
def test_the_rank_at_fault_is_blamed_and_the_next_launch_works(ranks, name, culprit):
    fault, message = FAULTS[name]
    with pytest.raises(RankFailure, match=message) as caught:
        ranks.run(faulty, 3, args=(culprit, fault))
    assert caught.value.rank == culprit
    assert not isinstance(caught.value, RankHang)
    assert healthy(ranks)


def test_a_death_outranks_an_error_that_hides_its_broken_connection(ranks):
    def body(ctx):
        try:
            faulty(ctx, 1, os.abort)
        except RuntimeError:
            raise ValueError("the step failed") from None

    with pytest.raises(RankFailure, match=r"rank 1 .*SIGABRT"):
        ranks.run(body, 3)


def test_the_report_has_the_source_line_and_the_exception(ranks):
    def body(ctx):
        raise LookupError("no such layer")

    with pytest.raises(RankFailure) as caught:
        ranks.run(body, 1)
    assert 'raise LookupError("no such layer")' in str(caught.value)
    assert Path(__file__).name in str(caught.value)
    assert isinstance(caught.value.__cause__, LookupError)


def test_pytests_assertion_detail_survives(ranks):
    def body(ctx):
        got = [*range(40), ctx.world_size]
        assert got == [*range(40), 7]

    with pytest.raises(RankFailure, match="At index 40 diff: 2 != 7"):
        ranks.run(body, 2)


def test_a_hang_groups_equal_stacks_and_names_the_last_collective(ranks):
    def dawdle():
        time.sleep(600)

    with pytest.raises(RankHang) as caught:
        ranks.run(faulty, 4, args=(2, dawdle), timeout=2)
    message = str(caught.value)
    assert caught.value.rank == 2
    assert "ranks 0, 1, 3 still running (last collective: #2 gloo:all_reduce(Float[1]))" in message
    assert "rank 2 still running (last collective: #1 gloo:barrier" in message
    assert caught.value.stacks[2].endswith("in dawdle")
    assert caught.value.stacks[0].endswith("in all_reduce")
    assert healthy(ranks)


def test_a_hang_with_the_gil_held_still_gives_a_stack(ranks):
    def hold_the_gil():
        ctypes.PyDLL(None).sleep(600)

    with pytest.raises(RankHang, match="rank 1 did not answer") as caught:
        ranks.run(faulty, 2, args=(1, hold_the_gil), timeout=2)
    assert caught.value.stacks[1].endswith("in hold_the_gil")
    assert healthy(ranks)


def test_a_rank_that_skips_a_collective_is_blamed_for_the_hang(ranks):
    with pytest.raises(RankHang, match="rank 0 returned") as caught:
        ranks.run(lambda ctx: ctx.rank and dist.barrier(), 3, timeout=2)
    assert caught.value.rank == 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda odd: dist.all_reduce(torch.ones(3 if odd else 4)), ["TensorShape=[3]", "[4]"]),
        (
            lambda odd: dist.all_reduce(torch.ones(4).to(torch.int32 if odd else None)),
            ["Int", "Float"],
        ),
        (
            lambda odd: dist.broadcast(torch.ones(4), 0) if odd else dist.all_reduce(torch.ones(4)),
            ["BROADCAST", "ALLREDUCE"],
        ),
    ],
    ids=["shape", "dtype", "operation"],
)
def test_mismatched_collectives_are_named(ranks, call, words):
    with pytest.raises(RankFailure, match="mismatch between collectives") as caught:
        ranks.run(lambda ctx: call(ctx.rank), 2, check_collectives=True)
    assert all(word in str(caught.value) for word in words)


def test_a_flood_of_output_gives_a_bounded_report(ranks, capsys):
    def body(ctx):
        print("first words")
        for _ in range(100):
            print("x" * 1_000_000)
        print("last words")
        raise ValueError("y" * 10_000_000)

    with pytest.raises(RankFailure) as caught:
        ranks.run(body, 1)
    (log,) = caught.value.logs
    assert log.startswith("first words")
    assert log.endswith("last words\n")
    assert max(len(log) // 10, len(str(caught.value)), len(capsys.readouterr().out)) < 25_000
    assert healthy(ranks)


def test_values_that_cannot_travel_are_reported(ranks):
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    with pytest.raises(RankFailure, match=r"rank 1 .* a lock that cannot be pickled"):
        ranks.run(lambda ctx: threading.Lock() if ctx.rank else 0, 2)
    with pytest.raises(RankFailure, match="rank 1 returned a value that cannot be unpickled"):
        ranks.run(lambda ctx: Unloadable() if ctx.rank else 0, 2)
    assert healthy(ranks)


def test_what_a_rank_started_ends_too(survivors):
    def body(ctx):
        return [subprocess.Popen(["sleep", "600"], start_new_session=own).pid for own in (0, 1)]

    with Ranks(reuse=True, device="cpu") as ranks:
        started = [psutil.Process(pid) for pid in ranks.run(body, 1)[0]]
    assert not survivors(started)


def test_a_dead_server_is_replaced(eventually, survivors):
    with Ranks(device="cpu") as ranks:
        server = psutil.Process(ranks.run(lambda ctx: os.getppid(), 1)[0])
        server.kill()
        eventually(lambda: not survivors([server]))
        assert healthy(ranks)


CONTROLLER = """
import sys, time
from shardcase import Ranks
def body(ctx, folder):
    open(f"{folder}/up{ctx.rank}", "w").close()
    time.sleep(600)
Ranks(launcher=sys.argv[1], device="cpu").run(body, 2, args=(sys.argv[2],), timeout=600)
"""


@pytest.mark.parametrize(
    ("launcher", "ending"),
    [("fork", "SIGINT"), ("fork", "SIGKILL"), ("spawn", "SIGKILL"), ("torchrun", "SIGKILL")],
)
def test_nothing_survives_the_controller(launcher, ending, tmp_path_factory, eventually, survivors):
    marks, scratch = tmp_path_factory.mktemp("m"), tmp_path_factory.mktemp("t")
    command = [sys.executable, "-c", CONTROLLER, launcher, marks]
    variables = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL) as controller:
        try:
            eventually(lambda: len(list(marks.iterdir())) == 2)
            below = psutil.Process(controller.pid).children(recursive=True)
        finally:
            controller.send_signal(signal.Signals[ending])
    assert len(below) >= 3
    eventually(lambda: not survivors(below))
    assert not list(scratch.glob("shardcase-*"))


@pytest.mark.parametrize("launches", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_many_launches_blame_rightly_and_leak_nothing(launches, eventually):
    choices = random.Random(0)

    def launch(ranks, with_fault):
        world_size = choices.choice([1, 2, 2, 3, 4, 4, 8])
        if not with_fault:
            assert healthy(ranks, world_size)
            return
        culprit, (fault, message) = (
            choices.randrange(world_size),
            choices.choice([*FAULTS.values()]),
        )
        with pytest.raises(RankFailure, match=message) as caught:
            ranks.run(faulty, world_size, args=(culprit, fault))
        assert caught.value.rank == culprit

    def usage(ranks):
        # A failure waits for its ranks to go, and a new size drops any spare group.
        ((server, folder),) = ranks.run(lambda ctx: (os.getppid(), ctx.workdir.parent), 1)
        server = psutil.Process(server)
        with pytest.raises(RankFailure):
            ranks.run(lambda ctx: 1 / 0, 5)
        eventually(lambda: not server.children())
        with pytest.raises(RankFailure):
            ranks.run(lambda ctx: 1 / 0, 6)
        gc.collect()
        processes = [psutil.Process(), server]
        counts = [p.num_fds() for p in processes] + [len(list(folder.rglob("*")))]
        return counts, [p.memory_info().rss for p in processes]

    with Ranks(device="cpu") as ranks:
        for _ in range(20):
            launch(ranks, True)
        counts, memory = usage(ranks)
        for index in range(launches):
            launch(ranks, index % 10 == 0)
        counts_after, memory_after = usage(ranks)
    growth = [after - before for before, after in zip(memory, memory_after, strict=True)]
    print(f"descriptors and files {counts} -> {counts_after}; bytes of memory gained {growth}")
    assert counts_after == counts
    assert max(growth) < 4 * 2**20
