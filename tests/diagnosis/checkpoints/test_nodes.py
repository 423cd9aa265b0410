"""A copy that one node saved to its own disk lacks the other nodes' files, and none of its own."""

from argparse import Namespace

import pytest

from shardcase.diagnosis.checkpoints.folders import inspect

from . import files


def trainer(root, held, first, on_each_node=True):
    """Of a run on eight ranks."""
    files.sharded(root)
    for name in ("optimizer.pt", "scheduler.pt", *(f"rng_state_{rank}.pth" for rank in held)):
        files.save({}, root / name)
    process = {"num_processes": 8, "process_index": first}
    arguments = Namespace(save_on_each_node=on_each_node, distributed_state=process)
    files.save(arguments, root / "training_args.bin")
    (root / "trainer_state.json").write_text("{}")
    return inspect(root)


@pytest.mark.parametrize("first", [0, 4])
def test_the_other_nodes_random_state_is_not_checked(tmp_path, first):
    found = trainer(tmp_path, range(first, first + 4), first)
    assert found.problems == []
    assert f"ranks {first} to {first + 3}, of 8" in found.unchecked[-1]


@pytest.mark.parametrize("lost", [4, 5, 7])
def test_a_nodes_own_random_state_is_required(tmp_path, lost):
    found = trainer(tmp_path, {4, 5, 6, 7} - {lost}, first=4)
    assert found.problems == [f"Missing 1 of 4 ranks' files: rng_state_{lost}.pth."]


def test_without_the_option_every_ranks_file_is_required(tmp_path):
    assert "Missing 4 of 8" in trainer(tmp_path, range(4), 0, on_each_node=False).problems[0]


def test_nodes_that_share_a_disk_leave_every_ranks_file(tmp_path):
    found = trainer(tmp_path, range(8), first=4)
    assert found.problems == []
    assert "save_on_each_node" not in " ".join(found.unchecked)


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("node_local", [True, False])
def test_zero_shards_on_the_second_of_two_nodes(tmp_path, stage, node_local):
    step = files.zero(tmp_path, stage, ranks=6, checkpoint={"use_node_local_storage": node_local})
    for shard in step.glob("*zero_pp_rank_[012]_*"):
        shard.unlink()
    found = inspect(tmp_path)
    if not node_local:
        assert "Missing 3 of 6 shards" in found.problems[0]
        return
    assert (found.problems, found.whole, found.world_size) == ([], None, 6)
    (step / "bf16_zero_pp_rank_5_mp_rank_00_optim_states.pt").unlink()
    assert "Missing 1 of 3 shards: bf16_zero_pp_rank_5_" in inspect(tmp_path).problems[0]
