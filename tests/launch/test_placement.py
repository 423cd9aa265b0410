from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardcase.errors import CouldNotRun
from shardcase.launch.placement import RANK_MEMORY, Card, place, visible_cards


def cards(*room):
    return [Card(str(index), fits * RANK_MEMORY) for index, fits in enumerate(room)]


def physical(seat):
    return seat.variables["CUDA_VISIBLE_DEVICES"].split(",")[int(seat.device.removeprefix("cuda:"))]


def test_cpu_ranks_use_gloo_and_see_no_gpu():
    placement = place(2)
    assert (placement.backend, placement.shares_gpus) == ("gloo", False)
    assert [(s.device, s.variables["CUDA_VISIBLE_DEVICES"]) for s in placement.seats] == [
        ("cpu", "")
    ] * 2


def test_a_gpu_for_each_rank_means_nccl():
    placement = place(2, gpus=cards(80, 80, 80))
    assert (placement.backend, placement.shares_gpus) == ("nccl", False)
    assert [seat.device for seat in placement.seats] == ["cuda:0", "cuda:1"]


def test_ranks_that_share_a_gpu_use_gloo():
    placement = place(3, gpus=cards(80, 80))
    assert (placement.backend, placement.shares_gpus) == ("gloo", True)
    assert [physical(seat) for seat in placement.seats] == ["0", "1", "0"]


def test_a_full_gpu_is_passed_over():
    assert [physical(seat) for seat in place(2, gpus=cards(0, 8, 8)).seats] == ["1", "2"]


def test_too_little_memory_is_refused_with_the_arithmetic():
    with pytest.raises(CouldNotRun, match=r"4 ranks need 1 GiB .* 1\.0 \+ 2\.0 GiB .* hold 3"):
        place(4, gpus=cards(1, 2))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8).filter(sum), st.data())
def test_no_gpu_is_oversubscribed_and_local_rank_is_its_index(room, data):
    placement = place(data.draw(st.integers(1, sum(room))), gpus=cards(*room))
    load = Counter(map(physical, placement.seats))
    assert all(count <= room[int(name)] for name, count in load.items())
    assert (placement.backend == "nccl") == (max(load.values()) == 1)
    assert all(seat.device == f"cuda:{seat.variables['LOCAL_RANK']}" for seat in placement.seats)


def test_each_node_sees_only_its_own_gpus():
    seats = place(4, ranks_per_node=2, gpus=cards(8, 8, 8, 8)).seats
    assert [s.variables["CUDA_VISIBLE_DEVICES"] for s in seats] == ["0,1", "0,1", "2,3", "2,3"]


def test_gpus_keep_the_names_that_the_user_gave(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-ab, 5")
    assert visible_cards([1, 2]) == [Card("GPU-ab", 1), Card("5", 2)]
