"""safetensors models, whole or sharded, and peft adapters."""

import re
from pathlib import Path

from shardcase.checkpoints import metadata
from shardcase.checkpoints.description import Checkpoint, some
from shardcase.checkpoints.metadata import Damaged, count, label, read_settings, table
from shardcase.checkpoints.tensors import Tensor, record_placeholders, record_storage, shape_of

ORDER = 30

_NUMBERED = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.safetensors")
_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}
_LORA_RANK_AXES = {".lora_A.weight": 0, ".lora_B.weight": 1}


def describe(folder: Path) -> Checkpoint | None:
    files = sorted(folder.glob("*.safetensors"))
    indexes = sorted(folder.glob("*.safetensors.index.json"))
    if not files and not indexes:
        return None
    checkpoint = Checkpoint("safetensors", folder, world_size=1, tensor_parallel=1)
    held: dict[str, dict[str, Tensor]] = {}
    for file in files:
        try:
            held[file.name] = read_header(file)
        except Damaged as damage:
            checkpoint.missing.append(f"{file.name} {damage}.")
    _check_files(checkpoint, {file.name for file in files}, indexes, held)
    tensors = {name: tensor for one in held.values() for name, tensor in one.items()}
    record_storage(checkpoint, tensors)
    record_placeholders(checkpoint, tensors)
    config = read_settings(folder / "config.json", checkpoint.missing)
    if version := label(config.get("transformers_version")):
        checkpoint.writer = f"transformers {version}"
    if any(file.name.startswith("adapter_model") for file in files):
        _describe_adapter(checkpoint, held.get("adapter_model.safetensors"))
    return checkpoint


def read_header(path: Path) -> dict[str, Tensor]:
    start = metadata.head(path, 64)
    size, length = path.stat().st_size, int.from_bytes(start[:8], "little")
    if start[8:9] not in (b"{", b""):
        raise Damaged("is not a safetensors file")
    if length > metadata.MAX_BYTES:
        raise metadata.too_large(path)
    if size < 8 + length:
        raise Damaged(f"is truncated inside its header ({size:,} bytes)")
    header = metadata.parse_json(metadata.head(path, 8 + length)[8:], path)
    header.pop("__metadata__", None)
    tensors, end = {}, 0
    for name, entry in header.items():
        shape, dtype = shape_of(table(entry).get("shape")), label(table(entry).get("dtype"))
        offsets = shape_of(table(entry).get("data_offsets"))
        if shape is None or not dtype or not offsets or len(offsets) != 2:
            raise Damaged(f"has a malformed entry for {name[:200]}")
        tensors[name] = tensor = Tensor(dtype.lower(), shape)
        if sized := re.fullmatch(r"(BF|F|I|U)(8|16|32|64)(_\w+)?", dtype):
            tensors[name] = Tensor(f"{_KINDS[sized[1]]}{sized[2]}{sized[3] or ''}".lower(), shape)
            if offsets[1] - offsets[0] != tensor.elements * int(sized[2]) // 8:
                raise Damaged(f"gives {name[:200]} more or fewer bytes than its shape needs")
        end = max(end, offsets[1])
    if size != (needed := 8 + length + end):
        fault = "is truncated" if size < needed else "is longer than its header says"
        raise Damaged(f"{fault} ({size:,} bytes, not {needed:,})")
    return tensors


def _check_files(
    checkpoint: Checkpoint,
    present: set[str],
    indexes: list[Path],
    held: dict[str, dict[str, Tensor]],
) -> None:
    series = {(m[1], m[3]) for name in present if (m := _NUMBERED.fullmatch(name))}
    expected = {
        f"{stem}-{number:05}-of-{total}.safetensors"
        for stem, total in series
        for number in range(1, int(total) + 1)
    }
    # Some writers count from zero.
    expected -= {
        f"{stem}-{total}-of-{total}.safetensors"
        for stem, total in series
        if f"{stem}-00000-of-{total}.safetensors" in present
    }
    if series and not indexes:
        checkpoint.missing.append("The shards have no *.safetensors.index.json.")
    if len({stem for stem, _ in series}) < len(series):
        totals = some(sorted(int(total) for _, total in series))
        checkpoint.disagreements.append(f"Shards of several saves are mixed: sets of {totals}.")
        expected.clear()
    for index in indexes:
        places = table(read_settings(index, checkpoint.missing).get("weight_map"))
        places = {name: file for name, file in places.items() if isinstance(file, str)}
        expected.update(places.values())
        if lost := [n for n, file in places.items() if file in held and n not in held[file]]:
            checkpoint.disagreements.append(
                f"{index.name} lists tensors that their shards do not hold: {some(lost)}."
            )
    if absent := sorted(expected - present):
        checkpoint.missing.append(f"Missing shards: {some(absent)}.")


def _describe_adapter(checkpoint: Checkpoint, tensors: dict[str, Tensor] | None) -> None:
    checkpoint.format = "safetensors-adapter"
    path = checkpoint.path / "adapter_config.json"
    if not path.exists():
        checkpoint.missing.append(f"{path.name} is missing.")
    config = read_settings(path, checkpoint.missing)
    if version := label(config.get("peft_version")):
        checkpoint.writer = f"peft {version}"
    if tensors is None:
        return
    if not tensors:
        checkpoint.placeholders.append("adapter_model.safetensors holds no tensors.")
    elif not checkpoint.placeholders:
        # peft also saves a frozen embedding that was resized, under its `base_layer`.
        trained = (tensor for name, tensor in tensors.items() if ".base_layer." not in name)
        checkpoint.trainable_elements = sum(tensor.elements for tensor in trained)
    ranks = {
        tensor.shape[axis]
        for name, tensor in tensors.items()
        for suffix, axis in _LORA_RANK_AXES.items()
        if name.endswith(suffix) and len(tensor.shape) == 2 and "experts" not in name
    }
    stated = count(config.get("r"))
    if stated and ranks - {stated} and not config.get("rank_pattern"):
        checkpoint.disagreements.append(
            f"{path.name} says r={stated}, but the tensors have rank {some(sorted(ranks))}."
        )
