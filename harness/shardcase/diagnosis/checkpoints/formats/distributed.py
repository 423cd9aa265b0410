"""torch.distributed.checkpoint, as FSDP and Megatron's `torch_dist` format write it."""

import io
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shardcase.diagnosis.checkpoints import metadata, safetensors_file
from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.checkpoints.metadata import (
    Damaged,
    attempt,
    count,
    label,
    matching,
    sequence,
    table,
)
from shardcase.diagnosis.checkpoints.pickles import Call, Name, read_pickle
from shardcase.diagnosis.checkpoints.tensors import (
    Pieces,
    Tensor,
    record_holes,
    record_placeholders,
    record_storage,
)
from shardcase.diagnosis.checkpoints.torch_file import tensor_of

ORDER = 25

# A save without collectives leaves one index for each rank.
_INDEX = re.compile(r"(?:__(\d{1,5}))?\.metadata")
_SHARD = re.compile(r"__(\d{1,5})_\d+\.distcp")
# An index lists every rank's piece of every tensor, so it outgrows the limits of other files.
_LARGER = 8
_KEY = "torch.distributed.checkpoint.metadata.MetadataIndex"
_CHUNK = "torch.distributed.checkpoint.metadata.ChunkStorageMetadata"
_OPTIMIZER = re.compile(r"(^|\.)(optim\w{0,20}\.|exp_avg)")


class _Index(NamedTuple):
    names: list[str]
    """Of every entry. Those that are no tensors are pickled objects, such as a scheduler."""
    tensors: dict[str, Tensor]
    pieces: dict[str, Pieces]
    lengths: dict[str, int]
    """How long each shard must be."""


def describe(folder: Path) -> Checkpoint | None:
    return survey(folder)[0]


def survey(folder: Path) -> tuple[Checkpoint | None, set[str]]:
    """The description, and the names of the entries."""
    indexes = [match for match in matching(_INDEX, folder) if not (folder / match[0]).is_dir()]
    shards = matching(_SHARD, folder)
    if not indexes and not shards:
        return None, set()
    checkpoint = Checkpoint("torch-distributed", folder)
    if not indexes:
        checkpoint.missing.append(
            "There is no .metadata. It is written last, so the save did not finish, or a copy "
            "left out hidden files."
        )
    # A load takes the common index where there is one.
    indexes = [match for match in indexes if not match[1]] or indexes
    names: set[str] = set()
    tensors: dict[str, Tensor] = {}
    pieces: dict[str, Pieces] = defaultdict(dict)
    lengths: dict[str, int] = {}
    for match in indexes:
        if index := attempt(_read_index, folder / match[0], checkpoint.missing):
            names.update(index.names)
            tensors |= index.tensors
            lengths |= index.lengths
            for name, more in index.pieces.items():
                pieces[name] |= more
    weights = {name: tensor for name, tensor in tensors.items() if not _OPTIMIZER.search(name)}
    record_storage(checkpoint, weights or tensors)
    record_placeholders(checkpoint, weights)
    ranks = {shard[1] for name in lengths if (shard := _SHARD.fullmatch(name))}
    checkpoint.world_size = len(ranks) or None
    if indexes and indexes[0][1]:
        _check_ranks(checkpoint, indexes, shards)
        if not checkpoint.missing:
            record_holes(checkpoint, tensors, pieces)
    present = {path.name for path in folder.iterdir()}
    checkpoint.require("shards", sorted(lengths), present)
    for name in sorted(lengths.keys() & present):
        attempt(partial(_check_shard, lengths[name]), folder / name, checkpoint.missing)
    return checkpoint, names


def _check_ranks(
    checkpoint: Checkpoint, indexes: list[re.Match[str]], shards: list[re.Match[str]]
) -> None:
    ranks = max(int(match[1]) for match in (*indexes, *shards)) + 1
    expected = (f"__{rank}.metadata" for rank in range(ranks))
    checkpoint.require("ranks' indexes", expected, {match[0] for match in indexes})
    checkpoint.unchecked.append(
        f"Each rank wrote its own index, and none counts the ranks. A rank {ranks} that held only "
        f"replicas or tensors of its own would leave no sign if __{ranks}.metadata and its "
        "shards were lost together."
    )


def _check_shard(length: int, path: Path) -> None:
    # The index does not count the header of a shard that is serialized as safetensors.
    if safetensors_file.is_safetensors(start := metadata.head(path, 64)):
        safetensors_file.read_header(path)
        return
    metadata.require_size(path, length)
    # A series of zip archives ends with a record, never with a tensor's values.
    if start.startswith(b"PK\x03\x04") and not any(metadata.tail(path, 64)):
        raise metadata.Damaged("ends with zeros: it has its full length, but was written in part")


def _fields(value: object) -> dict[Any, Any]:
    return value.fields if isinstance(value, Call) else {}


def _read_index(path: Path) -> _Index:
    """The tensors that one .metadata file lists, and how long it says each shard is."""
    raw = metadata.head(path, _LARGER * metadata.MAX_BYTES + 1)
    if len(raw) > _LARGER * metadata.MAX_BYTES:
        raise metadata.past_limit(path, f"{_LARGER * metadata.MAX_BYTES // 2**20} MiB")
    # torch has already checked that a common index covers its tensors.
    unread = (_KEY, _CHUNK) if path.name == ".metadata" else (_KEY,)
    saved = _fields(read_pickle(io.BytesIO(raw), path, _LARGER * metadata.MAX_OPERATIONS, unread))
    if "state_dict_metadata" not in saved:
        raise Damaged("is not the index of a distributed checkpoint")
    entries = {n: e for n, e in table(saved["state_dict_metadata"]).items() if isinstance(n, str)}
    index = _Index(list(entries), {}, {}, {})
    for name, entry in entries.items():
        if isinstance(properties := _fields(entry).get("properties"), Call):
            dtype = next(iter(sequence(properties.state)), properties.fields.get("dtype"))
            kind = dtype.dotted.removeprefix("torch.") if isinstance(dtype, Name) else ""
            index.tensors[name] = tensor_of(kind, _fields(entry).get("size"))
            chunks = []
            if _CHUNK not in unread:
                chunks = sequence(_fields(entry).get("chunks"))
            index.pieces[name] = {
                tensor_of(kind, chunk.get("offsets")).shape: tensor_of(kind, chunk.get("sizes"))
                for chunk in map(_fields, chunks)
            }
    for place in map(_fields, table(saved.get("storage_data")).values()):
        if file := label(place.get("relative_path")):
            end = (count(place.get("offset")) or 0) + (count(place.get("length")) or 0)
            index.lengths[file] = max(end, index.lengths.get(file, 0))
    return index
