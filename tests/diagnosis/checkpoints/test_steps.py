"""The step that `inspect` describes is the one that the library would resume from."""

import shutil
from argparse import Namespace

import pytest

from shardcase.diagnosis.checkpoints.folders import inspect
from shardcase.errors import BadInput

from . import files

MEGATRON = "latest_checkpointed_iteration.txt"


def problems(root):
    return "\n".join(inspect(root).problems)


def with_fsdp(step):
    """What Trainer saves on two ranks under FSDP's sharded state dict."""
    files.distributed(step / "pytorch_model_fsdp_0")
    files.distributed(step / "optimizer_0")
    for name in ("scheduler.pt", "rng_state_0.pth", "rng_state_1.pth"):
        files.save({}, step / name)
    files.save(Namespace(distributed_state={"num_processes": 2}), step / "training_args.bin")
    (step / "trainer_state.json").write_text("{}")


def hub(step):
    step.mkdir(parents=True)
    files.sharded(step)


@pytest.mark.parametrize("tracker", ["latest", "latest_universal"])
def test_deepspeed_takes_a_trackers_text_as_the_folders_name(tmp_path, tracker):
    files.zero(tmp_path)
    (tmp_path / tracker).write_text("1")
    assert problems(tmp_path) == (
        f"`{tracker}` names '1', but there is no such folder beside it. DeepSpeed needs the "
        "folder's whole name, global_step1."
    )


def test_a_number_in_latest_does_not_stand_for_megatrons_folder(tmp_path):
    files.megatron(tmp_path)
    (tmp_path / MEGATRON).rename(tmp_path / "latest")
    assert "`latest` names '7'" in problems(tmp_path)


@pytest.mark.parametrize("tag", ["global_step1\n", "global_step1/", "./global_step1\r\n"])
def test_latest_may_be_any_path_that_deepspeed_would_follow(tmp_path, tag):
    step = files.zero(tmp_path)
    (tmp_path / "latest").write_text(tag)
    found = inspect(tmp_path)
    assert (found.path, found.whole, found.notes) == (step, True, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tracker_from_windows_is_followed_with_a_note(tmp_path, encoding):
    step = files.sat(tmp_path)
    (tmp_path / "latest").write_bytes("7\r\n".encode(encoding))
    found = inspect(tmp_path)
    assert (found.path, found.whole) == (step, True)
    assert "byte order mark" in found.notes[0]


@pytest.mark.parametrize(("tag", "whole"), [("7\n", True), ("000000007", True), ("8", False)])
def test_megatron_reads_a_number(tmp_path, tag, whole):
    files.megatron(tmp_path)
    (tmp_path / MEGATRON).write_text(tag)
    assert inspect(tmp_path).whole is whole


def test_megatron_does_not_read_a_folders_name(tmp_path):
    (tmp_path / MEGATRON).write_text(files.megatron(tmp_path).name)
    assert "Megatron reads only a number or 'release'" in problems(tmp_path)


def test_megatrons_tracker_does_not_replace_deepspeeds(tmp_path):
    files.zero(tmp_path)
    (tmp_path / MEGATRON).write_text("1")
    (tmp_path / "latest").unlink()
    assert problems(tmp_path) == "There is no `latest` file to point a loader at global_step1."


@pytest.mark.parametrize("write", [with_fsdp, hub, files.zero, files.distributed])
@pytest.mark.parametrize("step", ["checkpoint-5", "checkpoints/checkpoint_0", "checkpoint/step-5"])
def test_a_runs_folder_stands_for_its_only_step(tmp_path, write, step):
    write(tmp_path / step)
    (tmp_path / "runs").mkdir()
    (tmp_path / "trainer_state.json").write_text("{}")
    assert inspect(tmp_path) == inspect(tmp_path / step)
    assert inspect(tmp_path).problems == []


def test_the_newest_of_several_steps_is_judged_even_if_an_older_one_is_whole(tmp_path):
    with_fsdp(tmp_path / "checkpoint-9")
    with_fsdp(tmp_path / "checkpoint-10")
    found = inspect(tmp_path)
    assert (found.path.name, found.whole) == ("checkpoint-10", True)
    assert "checkpoint-9" in found.notes[0]
    shutil.rmtree(tmp_path / "checkpoint-10/optimizer_0")
    assert "optimizer.pt, or the folder that stands for it" in problems(tmp_path)
    (tmp_path / "checkpoint-11").mkdir()
    assert problems(tmp_path) == "The latest step, checkpoint-11, holds no checkpoint files."


def test_a_final_model_beside_the_steps_is_what_is_described(tmp_path):
    with_fsdp(files.sharded(tmp_path) / "checkpoint-5")
    files.save({}, tmp_path / "training_args.bin")
    found = inspect(tmp_path)
    assert (found.path, found.problems) == (tmp_path, [])
    assert "checkpoint-5" in found.notes[0]
    for file in tmp_path.glob("model*"):
        file.unlink()
    assert "The weights are missing" in problems(tmp_path)


def test_a_configuration_beside_the_steps_is_no_proof_of_a_lost_model(tmp_path):
    with_fsdp(tmp_path / "checkpoint-5")
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    found = inspect(tmp_path)
    assert (found.path.name, found.whole) == ("checkpoint-5", None)


def test_a_folder_of_runs_names_them(tmp_path):
    files.sat(tmp_path / "first")
    with_fsdp(tmp_path / "second/checkpoint-5")
    with pytest.raises(BadInput, match=r"sub-folders: .*first, .*second"):
        inspect(tmp_path)
