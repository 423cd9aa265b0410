"""Megatron's distributed format: torch's or zarr's, with a backend's name and the common state."""

import re
from itertools import product
from math import prod
from pathlib import Path

from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.checkpoints.formats import distributed
from shardcase.diagnosis.checkpoints.metadata import (
    MAX_OPERATIONS,
    Damaged,
    attempt,
    degree,
    label,
    matching,
    read_json,
    require_size,
    table,
)
from shardcase.diagnosis.checkpoints.tensors import Tensor, record_storage, shape_of
from shardcase.diagnosis.checkpoints.torch_file import read_saved, read_torch_file

# Before torch's own format, which this one extends, and so describes as well.
ORDER = 24

_SETTINGS, _COMMON = "metadata.json", "common.pt"
_OBJECT = re.compile(r"shard_([\d.]+)_([\d.]+)(\.pt)?")
_ZARR_TYPES = {"<f2": ("float16", 2), "<f4": ("float32", 4), "bfloat16": ("bfloat16", 2)}


def describe(folder: Path) -> Checkpoint | None:
    checkpoint, names = distributed.survey(folder)
    arrays = []
    if not checkpoint:
        arrays = sorted(path.parent for path in folder.glob("*/.zarray"))
    if not (checkpoint or arrays or (folder / _COMMON).exists()):
        return None
    problems: list[str] = []
    settings = attempt(read_json, folder / _SETTINGS, problems) or {}
    backend = label(settings.get("sharded_backend"))
    objects = any(_OBJECT.fullmatch(name.rpartition("/")[2]) for name in names)
    # common.pt is written first, so it may be all that a save left.
    begun = (folder / _COMMON).exists() and (
        checkpoint or arrays or folder.name.startswith("iter_")
    )
    if not (backend or objects or begun):
        return checkpoint
    if not checkpoint:
        checkpoint = Checkpoint("torch-distributed", folder)
        if arrays or backend == "zarr":
            checkpoint.format = "zarr"
        _check_arrays(checkpoint, arrays)
    checkpoint.writer = f"megatron {backend}" if backend else "megatron"
    checkpoint.missing += problems
    if not problems and not backend:
        checkpoint.missing.append(f"{_SETTINGS} names no sharded_backend.")
    # Newer releases keep the common state among the shards.
    if not any(name.startswith("common_state/") for name in names):
        common = table(attempt(read_torch_file, folder / _COMMON, checkpoint.missing))
        if arrays and common.get("optimizer") and not any(folder.glob("optimizer.*")):
            checkpoint.missing.append(
                f"{_COMMON} has an optimizer, but every optimizer.* folder is missing."
            )
        args = table(common.get("args"))
        checkpoint.tensor_parallel = degree(args.get("tensor_model_parallel_size"))
        checkpoint.pipeline_parallel = degree(args.get("pipeline_model_parallel_size"))
        checkpoint.expert_parallel = degree(args.get("expert_model_parallel_size"))
    return checkpoint


def _check_arrays(checkpoint: Checkpoint, arrays: list[Path]) -> None:
    """Read each of zarr's folders: an array in chunks, or a pickled object in shards."""
    if not arrays:
        checkpoint.missing.append("The .metadata and every shard are missing.")
        return
    tensors = {}
    for folder in sorted(path for path in checkpoint.path.iterdir() if path.is_dir()):
        if objects := matching(_OBJECT, folder):
            for file in objects:
                attempt(
                    read_saved, folder / file[0], checkpoint.missing, f"{folder.name}/{file[0]}"
                )
        elif folder in arrays or any(folder.glob("0*")):
            tensors[folder.name] = attempt(_read_array, folder, checkpoint.missing)
    weights = {n: t for n, t in tensors.items() if t and not n.startswith("optimizer.")}
    record_storage(checkpoint, weights)
    checkpoint.unchecked.append(
        "zarr keeps no list of arrays, so the loss of a whole folder or of a shard_*.pt file "
        "leaves no sign."
    )


def _read_array(folder: Path) -> Tensor:
    """An array's type and shape, if each of its chunks is there at its full length."""
    try:
        array = read_json(folder / ".zarray")
    except Damaged as damage:
        raise Damaged(f"has a .zarray that {damage}") from None
    shape, chunk = shape_of(array.get("shape")), shape_of(array.get("chunks"))
    if shape is None or chunk is None or len(shape) != len(chunk) or not all(chunk):
        raise Damaged("has a .zarray with an impossible shape")
    grid = [-(-size // step) for size, step in zip(shape, chunk, strict=True)]
    if max((prod(grid), *grid)) > MAX_OPERATIONS:
        raise Damaged("has a .zarray with an impossible number of chunks")
    dtype, width = _ZARR_TYPES.get(label(array.get("dtype")) or "", ("", 0))
    for place in product(*map(range, grid)):
        file = folder / (".".join(map(str, place)) or "0")
        if not file.is_file():
            raise Damaged(f"lacks its chunk {file.name}")
        if width and not array.get("compressor"):
            try:
                require_size(file, prod(chunk) * width)
            except Damaged as damage:
                raise Damaged(f"has a chunk {file.name} that {damage}") from None
    return Tensor(dtype, shape)
