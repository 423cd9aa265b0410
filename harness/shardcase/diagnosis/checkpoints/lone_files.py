"""Weights in a file that belongs to no layout, such as model.pt or Lightning's last.ckpt."""

import re
from pathlib import Path

from shardcase.diagnosis.checkpoints import metadata, safetensors_file, torch_file
from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import attempt, matching
from shardcase.diagnosis.checkpoints.tensors import Tensor, record_placeholders, record_storage
from shardcase.diagnosis.checkpoints.training_state import STATE

WEIGHTS = re.compile(r"[^.].*\.(safetensors|bin|pt|pth|ckpt|pth\.tar)")
_ONE_OF_SEVERAL = re.compile(r"-of-\d|rank_?\d|^layer_\d|^consolidated\.\d|^model_(optim_)?rng")
_WRAPPERS = ("module.", "model.", "state_dict.", "model_state_dict.")


def describe(folder: Path) -> Checkpoint | None:
    names = [match[0] for match in matching(WEIGHTS, folder) if not STATE.fullmatch(match[0])]
    # A .bin is as often a data set.
    names = [name for name in names if not name.endswith(".bin") or "model" in name]
    parts = [describe_file(folder / name) for name in names if not (folder / name).is_dir()]
    if not parts:
        return None
    checkpoint = Checkpoint(parts[0].format, folder, dtype=parts[0].dtype, packing=parts[0].packing)
    for part in parts:
        part.unchecked.clear()
        checkpoint.include(part)
    checkpoint.unchecked.append(f"No index says which files belong beside {some(names)}.")
    return checkpoint


def describe_file(path: Path) -> Checkpoint:
    """One file by itself. A shard of a set is never called whole."""
    checkpoint = Checkpoint("safetensors" if path.suffix == ".safetensors" else "pytorch", path)
    tensors = attempt(_read, path, checkpoint.missing)
    if tensors == {} and not STATE.fullmatch(path.name):
        checkpoint.unchecked.append(f"{path.name} holds no dict of tensors to describe.")
    tensors = tensors or {}
    # An optimizer's moments, saved in the same file, would outweigh the model.
    wrapped = {name: tensor for name, tensor in tensors.items() if name.startswith(_WRAPPERS)}
    record_storage(checkpoint, wrapped or tensors)
    # ZeRO-3's own model files hold placeholders by design.
    if not path.name.startswith("zero_pp_rank_"):
        record_placeholders(checkpoint, tensors)
    if _ONE_OF_SEVERAL.search(path.name):
        checkpoint.unchecked.append(f"{path.name} is one of several files. Give their folder.")
    else:
        checkpoint.world_size = checkpoint.tensor_parallel = 1
    return checkpoint


def _read(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return safetensors_file.read_weights(path)
    if safetensors_file.is_safetensors(metadata.head(path, 64)):
        raise metadata.Damaged("is a safetensors file under another name")
    return torch_file.named_tensors(torch_file.read_saved(path))
