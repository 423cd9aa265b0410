"""Each way in which Megatron keeps the optimizer in files of its own, with those files lost."""

from argparse import Namespace

import pytest

from shardcase.diagnosis.checkpoints.folders import inspect

from . import files

MODEL = "mp_rank_00/model_optim_rng.pt"
GROUPS = {"optimizer": {"optimizer": {"param_groups": []}}}
DISTRIBUTED = {"use_distributed_optimizer": True}
LAYER_WISE = {"use_layer_wise_distributed_optimizer": True, "use_distributed_optimizer": False}
# The arguments, what else the model's files hold, their names, and the optimizer's files.
LAYOUTS = {
    "distributed": (DISTRIBUTED, GROUPS, [MODEL], ["mp_rank_00/distrib_optim.pt"]),
    "told by the arguments alone": (DISTRIBUTED, {}, [MODEL], ["mp_rank_00/distrib_optim.pt"]),
    "told by the state alone": ({}, GROUPS, [MODEL], ["mp_rank_00/distrib_optim.pt"]),
    "a folder for each replica": (
        DISTRIBUTED,
        {},
        ["mp_rank_00/model_rng.pt"],
        ["mp_rank_00_000/optim.pt", "mp_rank_00_001/optim.pt"],
    ),
    "layer-wise": (
        LAYER_WISE,
        GROUPS,
        [MODEL],
        ["mp_rank_00/layer_wise_optimizer_0.pt", "mp_rank_00/layer_wise_optimizer_1.pt"],
    ),
    "layer-wise with experts": (
        LAYER_WISE | {"expert_model_parallel_size": 2},
        GROUPS,
        ["mp_rank_00_000/model_optim_rng.pt", "mp_rank_00_001/model_optim_rng.pt"],
        ["mp_rank_00_000/layer_wise_optimizer_0.pt", "mp_rank_00_001/layer_wise_optimizer_1.pt"],
    ),
}


def write(step, options, state, models, optimizers=()):
    degrees = {"tensor_model_parallel_size": 1, "pipeline_model_parallel_size": 1}
    args = Namespace(data_parallel_size=2, **degrees, **options)
    for name in models:
        files.save({"args": args, "iteration": 7, "model": files.layer(1), **state}, step / name)
    for name in optimizers:
        files.save({}, step / name)
    return step


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_loss_of_one_file_or_of_all_is_a_problem(tmp_path, layout):
    step = write(tmp_path / "iter_0000007", *LAYOUTS[layout])
    assert inspect(step).whole
    for name in LAYOUTS[layout][-1]:
        (step / name).unlink()
        if not any((step / name).parent.iterdir()):
            (step / name).parent.rmdir()
        (problem,) = inspect(step).problems
        assert "optimizer files" in problem
        assert name.partition("/")[0] in problem


@pytest.mark.parametrize(
    ("folder", "options", "state"),
    [
        ("release", DISTRIBUTED, {}),
        ("iter_0000007", DISTRIBUTED | {"no_save_optim": True}, {}),
        ("iter_0000007", {"use_distributed_optimizer": False}, GROUPS),
        ("iter_0000007", {}, {"optimizer": {"optimizer": {"param_groups": [], "state": {}}}}),
    ],
)
def test_a_save_that_wrote_no_such_file_is_whole(tmp_path, folder, options, state):
    assert inspect(write(tmp_path / folder, options, state, [MODEL])).whole


def test_zarr_without_the_optimizers_arrays(tmp_path):
    for name in ("decoder.weight", "optimizer.state.exp_avg.decoder.weight"):
        (tmp_path / name).mkdir()
        (tmp_path / name / ".zarray").write_text('{"shape": [1], "chunks": [1], "dtype": "<f4"}')
        (tmp_path / name / "0").write_bytes(bytes(4))
    (tmp_path / "metadata.json").write_text('{"sharded_backend": "zarr"}')
    files.save(GROUPS, tmp_path / "common.pt")
    assert inspect(tmp_path).problems == []
    (tmp_path / name).rename(tmp_path / "moved")
    assert "every optimizer.* folder is missing" in inspect(tmp_path).problems[0]
