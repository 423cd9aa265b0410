import errno
import json
import shutil
from pathlib import Path

import pytest
import torch

from shardcase.diagnosis.checkpoints.folders import inspect
from shardcase.errors import BadInput

from . import files

WRITERS = {
    "sat": files.sat,
    "megatron": files.megatron,
    "megatron without stages": lambda root: files.megatron(root, stages=1),
    "zero 2": files.zero,
    "zero 3": lambda root: files.zero(root, stage=3),
    "safetensors": files.sharded,
    "bin": files.sharded_bin,
    "distributed": files.distributed,
}


def problems(root):
    return "\n".join(inspect(root).problems)


@pytest.mark.parametrize(("bits", "packing"), [(16, None), (8, "int8"), (4, "int4")])
def test_sat(tmp_path, bits, packing):
    step = files.sat(tmp_path, bits=bits)
    found = inspect(tmp_path)
    assert (found.format, found.world_size, found.dtype) == ("sat", 4, "float16")
    assert (found.packing, found.problems) == (packing, [])
    assert inspect(step) == found


def test_megatron(tmp_path):
    files.megatron(tmp_path, degree=2, stages=3)
    found = inspect(tmp_path)
    assert (found.format, found.world_size, found.tensor_parallel) == ("megatron", 6, 2)
    assert (found.writer, found.problems) == ("megatron checkpoint 3.0", [])


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("ranks", [1, 3, 7])
def test_zero_with_uneven_partitions_is_healthy(tmp_path, stage, ranks):
    files.zero(tmp_path, stage, ranks)
    found = inspect(tmp_path)
    assert (found.zero_stage, found.world_size, found.trainable_elements) == (stage, ranks, 140)
    assert (found.dtype, found.writer, found.problems) == ("bfloat16", "deepspeed 0.15.3", [])


@pytest.mark.parametrize(("writer", "named"), [("safetensors", "safetensors"), ("bin", "pytorch")])
def test_a_sharded_model(tmp_path, writer, named):
    found = inspect(WRITERS[writer](tmp_path))
    assert (found.format, found.dtype, found.problems) == (named, "bfloat16", [])
    assert found.writer == "transformers 4.45.2"


def test_safetensors_are_preferred_as_the_loaders_prefer_them(tmp_path):
    files.pickled(files.sharded(tmp_path) / "pytorch_model.bin", {"w": [0]})
    found = inspect(tmp_path)
    assert (found.format, found.problems) == ("safetensors", [])


@pytest.mark.parametrize("use_collectives", [True, False])
def test_what_fsdp2_saves_on_real_ranks(ranks, tmp_path, use_collectives):
    def save(ctx):
        import torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint.state_dict import get_state_dict
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        model = fully_shard(torch.nn.Linear(5, 7), mesh=init_device_mesh("cpu", (3,)))
        weights, moments = get_state_dict(model, torch.optim.Adam(model.parameters()))
        state = {"model": {n: t.bfloat16() for n, t in weights.items()}, "optimizer": moments}
        dcp.save(state, checkpoint_id=tmp_path, use_collectives=use_collectives)

    ranks.run(save, world_size=3)
    found = inspect(tmp_path)
    assert (found.format, found.world_size, found.dtype) == ("torch-distributed", 3, "bfloat16")
    assert found.problems == []


def test_a_distributed_checkpoint_without_its_index_is_unfinished(tmp_path):
    (files.distributed(tmp_path) / ".metadata").unlink()
    assert "There is no .metadata" in problems(tmp_path)


@pytest.mark.parametrize(
    ("file", "write", "named"),
    [
        ("adapter_model.safetensors", files.safetensors, "safetensors-adapter"),
        ("adapter_model.bin", files.pickled, "pytorch-adapter"),
    ],
)
def test_an_adapter_is_checked_against_its_configuration(tmp_path, file, write, named):
    shapes = {"q.lora_A.weight": [4, 16], "q.lora_B.weight": [16, 4]}
    write(tmp_path / file, shapes)
    assert "adapter_config.json is missing" in problems(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"r": 8}')
    assert "says r=8, but the tensors have rank 4" in problems(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"r": 4}')
    found = inspect(tmp_path)
    assert (found.format, found.trainable_elements) == (named, 128)
    assert found.problems == []


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("damage", ["lost", "cut", "emptied", "pointer", "broken link"])
def test_damage_to_any_one_shard_is_named(tmp_path, writer, damage):
    step = WRITERS[writer](tmp_path)
    patterns = ("*.pt", "*.safetensors", "pytorch_model*.bin", "*.distcp")
    shards = [shard for pattern in patterns for shard in step.rglob(pattern)]
    assert len(shards) > 1
    for shard in shards:
        whole = shard.read_bytes()
        shard.unlink()
        if damage == "broken link":
            shard.symlink_to("nowhere")
        elif damage != "lost":
            pointer = b"version https://git-lfs.github.com/spec/v1\n"
            shard.write_bytes({"cut": whole[:-9], "emptied": b"", "pointer": pointer}[damage])
        (problem,) = inspect(tmp_path).problems
        assert shard.relative_to(step).parts[0] in problem
        shard.unlink(missing_ok=True)
        shard.write_bytes(whole)


def test_a_lost_last_pipeline_stage_is_noticed(tmp_path):
    for folder in files.megatron(tmp_path).glob("*_001"):
        shutil.rmtree(folder)
    assert "Missing 2 of 4 shards" in problems(tmp_path)


def test_shards_of_another_degree_disagree(tmp_path):
    files.save({"module": files.layer(2)}, files.sat(tmp_path) / "mp_rank_03_model_states.pt")
    assert "mp_rank_03_model_states.pt disagrees with mp_rank_00" in problems(tmp_path)


@pytest.mark.parametrize("stage", [2, 3])
def test_a_zero_shard_of_other_parameters_disagrees(tmp_path, stage):
    step = files.zero(tmp_path / "a", stage)
    other = files.zero(tmp_path / "b", stage, groups=((91, 60), (13, 3)))
    shutil.copy(other / "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt", step)
    assert "The optimizer shard of rank 1 holds" in problems(step)


def test_a_save_on_fewer_ranks_over_an_older_one_is_noticed(tmp_path):
    files.zero(tmp_path, ranks=4)
    files.zero(tmp_path, ranks=2)
    assert "Left by a save on more ranks" in problems(tmp_path)


@pytest.mark.parametrize(
    ("file", "write"),
    [("model.safetensors", files.safetensors), ("pytorch_model.bin", files.pickled)],
)
def test_placeholders_beside_a_healthy_zero_step_are_reported(tmp_path, file, write):
    files.zero(tmp_path, stage=3)
    write(tmp_path / file, {"fc.weight": [0], "norm.weight": [4]})
    (problem,) = inspect(tmp_path).problems
    assert "1 of 2 tensors are [0] placeholders" in problem


@pytest.mark.parametrize("tag", ["8", "../elsewhere", "a\0b"])
def test_a_dangling_latest_is_reported_with_the_newest_step(tmp_path, tag):
    step = files.sat(tmp_path / "root")
    files.sat(tmp_path).rename(tmp_path / "elsewhere")
    (step.parent / "latest").write_text(tag)
    found = inspect(step.parent)
    assert (found.path, len(found.problems)) == (step, 1)
    assert "`latest` names" in found.problems[0]


def test_nothing_is_written(tmp_path):
    files.zero(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    inspect(tmp_path)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_shapes_are_read_without_the_data(tmp_path):
    vast = torch.zeros(1).half().expand(10**6, 10**6)
    files.save({"module": {"w": vast}}, tmp_path / "mp_rank_00_model_states.pt")
    found = inspect(tmp_path)
    assert (found.dtype, found.problems) == ("float16", [])


@pytest.mark.parametrize(
    ("name", "write"), [("a.safetensors", files.safetensors), ("last.ckpt", files.pickled)]
)
def test_a_single_file(tmp_path, name, write):
    file = write(tmp_path / name, {"w": [2, 2]})
    assert (inspect(file).dtype, inspect(file).whole) == ("bfloat16", True)
    assert (inspect(tmp_path).dtype, inspect(tmp_path).whole) == ("bfloat16", None)
    file.write_bytes(file.read_bytes()[:-1])
    assert problems(file).startswith(f"{name} is truncated")
    assert problems(tmp_path) == problems(file)


def test_one_shard_alone_is_not_called_whole(tmp_path):
    found = inspect(files.sharded(tmp_path) / "model-00002-of-00003.safetensors")
    assert (found.problems, found.whole) == ([], None)


def test_a_file_that_is_not_weights_is_bad_input(tmp_path):
    (tmp_path / "train.log").write_text("loss 1.0")
    with pytest.raises(BadInput, match="Give the folder"):
        inspect(tmp_path / "train.log")


def test_a_file_under_the_other_formats_name(tmp_path):
    assert "is a safetensors file" in problems(files.safetensors(tmp_path / "a.bin", {"w": [2]}))
    assert "not a safetensors file" in problems(files.pickled(tmp_path / "a.safetensors", {}))


def test_a_file_that_was_reserved_and_never_written(tmp_path):
    shard = max(files.distributed(tmp_path).glob("*.distcp"))
    shard.write_bytes(bytes(shard.stat().st_size))
    assert f"{shard.name} starts with zeros" in problems(tmp_path)


def test_a_shard_of_full_length_that_was_written_in_part(tmp_path):
    shard = max(files.distributed(tmp_path).glob("*.distcp"))
    shard.write_bytes(shard.read_bytes()[:100].ljust(shard.stat().st_size, b"\0"))
    assert f"{shard.name} ends with zeros" in problems(tmp_path)


@pytest.mark.parametrize("writer", WRITERS)
def test_an_unreadable_file_is_a_named_problem(tmp_path, monkeypatch, writer):
    step = WRITERS[writer](tmp_path)
    shard = max((p for p in step.rglob("*") if p.is_file()), key=lambda p: "01" in p.name)
    real = Path.open

    # Permissions would not stop root.
    def refusing(path, *args, **kwargs):
        if path == shard:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", refusing)
    assert f"{shard.name} cannot be read (Permission denied)" in problems(tmp_path)


def test_shards_that_do_not_state_their_degree_are_not_called_whole(tmp_path):
    files.pickled(tmp_path / "mp_rank_00_model_states.pt", {"w": [2]})
    found = inspect(tmp_path)
    assert (found.problems, found.whole) == ([], None)
    assert "mp_rank_01" in found.unchecked[0]


def test_experts_that_are_not_sliced_leave_only_some_pairs_of_ranks(tmp_path):
    step = files.megatron(tmp_path, stages=1, experts=2, expert_tensor_parallel_size=1)
    assert "Left by a save on more ranks: mp_rank_00_001, mp_rank_01_000" in problems(tmp_path)
    for name in ("mp_rank_00_001", "mp_rank_01_000"):
        shutil.rmtree(step / name)
    assert (inspect(tmp_path).world_size, inspect(tmp_path).whole) == (2, True)


@pytest.mark.parametrize("lost", ["common.pt", "metadata.json", ".metadata"])
def test_megatrons_distributed_format_needs_its_own_files(tmp_path, lost):
    files.save({"iteration": 7}, files.distributed(tmp_path) / "common.pt")
    (tmp_path / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    assert (inspect(tmp_path).writer, inspect(tmp_path).whole) == ("megatron torch_dist", True)
    (tmp_path / lost).unlink()
    (problem,) = inspect(tmp_path).problems
    assert lost in problem


def test_a_variant_is_not_taken_for_a_loose_file(tmp_path):
    files.sharded(tmp_path)
    files.safetensors(tmp_path / "model.fp16-00001-of-00002.safetensors", {"w1": [4, 4]})
    assert "model.fp16-*.safetensors have no .index.json" in problems(tmp_path)
    assert "Missing shards: model.fp16-00002-of-00002.safetensors" in problems(tmp_path)


@pytest.mark.parametrize("own_code", [False, True])
def test_a_model_with_its_own_code_may_mean_its_sizes_otherwise(tmp_path, own_code):
    files.safetensors(tmp_path / "model.safetensors", {"transformer.wte.weight": [8, 4]})
    config = {"vocab_size": 7} | ({"auto_map": {}} if own_code else {})
    (tmp_path / "config.json").write_text(json.dumps(config))
    found = inspect(tmp_path)
    assert "vocab_size=7" in (found.unchecked if own_code else found.problems)[-1]
    assert found.whole is (None if own_code else False)


def test_a_large_tokenizer_is_judged_by_its_end(tmp_path):
    file = files.sharded(tmp_path) / "tokenizer.json"
    text = json.dumps({"vocab": {f"token {n}": {"id": n} for n in range(40_000)}}, indent=2)
    file.write_text(text)
    assert problems(tmp_path) == ""
    file.write_text(text[:-2])
    assert problems(tmp_path) == "tokenizer.json is truncated."


def test_a_half_precision_pipeline_is_held_against_its_flat_weights(tmp_path):
    state = {
        "module": None,
        "mp_world_size": 1,
        "optimizer": {"fp32_groups_flat": [torch.ones(18)]},
    }
    files.save(state, tmp_path / "mp_rank_00_model_states.pt")
    for index in range(3):
        last = files.pickled(tmp_path / f"layer_0{index}-model_states.pt", {"w": [4], "bias": [2]})
    assert problems(tmp_path) == ""
    last.unlink()
    assert "the optimizer's 18 elements. It would be in a layer after layer_01" in problems(
        tmp_path
    )


def test_the_command_says_whole_only_of_what_it_proved(shardcase, tmp_path):
    files.zero(tmp_path / "proved")
    assert "It is whole" in shardcase("inspect", "proved").stdout
    files.pickled(tmp_path / "open/mp_rank_00_model_states.pt", {"w": [2]})
    done = shardcase("inspect", "open")
    assert (done.returncode, "whole" in done.stdout, "mp_rank_01" in done.stdout) == (
        0,
        False,
        True,
    )
    facts = shardcase("inspect", "open", "--json").json
    assert (facts["whole"], facts["problems"], len(facts["unchecked"])) == (None, [], 1)


def test_a_mistake_in_an_edited_configuration_is_located(tmp_path):
    (files.sharded(tmp_path) / "config.json").write_text('{\n  // edited\n  "vocab_size": 7}')
    assert problems(tmp_path).startswith("config.json holds malformed JSON (line 2: ")
