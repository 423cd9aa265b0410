"""A model or an adapter as transformers and peft lay it out, whatever its files' format."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from shardcase.diagnosis.checkpoints import model_config
from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import (
    attempt,
    count,
    label,
    matching,
    read_json,
    read_settings,
)
from shardcase.diagnosis.checkpoints.tensors import Tensor, record_placeholders, record_storage

# transformers puts a variant before the numbers, and diffusers has also put it after them.
_NUMBERED = re.compile(r"(.*)-(\d{5})-of-(\d{5,6})((?:\.\w+)+)")
_MODEL = re.compile(r"(model|(diffusion_)?pytorch_model)[.-].*")
_PLAIN = re.compile(r"\w+\.\w+(\.index\.json)?")
_LORA_RANK_AXES = {".lora_A.weight": 0, ".lora_B.weight": 1}

Held = dict[str, dict[str, Tensor]]


def describe(
    folder: Path,
    format_name: str,
    stem: str,
    suffix: str,
    read: Callable[[Path], dict[str, Tensor]],
) -> Checkpoint | None:
    """`stem` is a pattern for the weight files' names, and `read` gives the tensors of one."""
    # macOS leaves a ._ file beside each one that it copies.
    weights = rf"(?!\._){stem}\.{suffix}"
    files = [match[0] for match in matching(re.compile(weights), folder)]
    indexes = matching(re.compile(rf"{weights}(\.\w+)?\.index(\.\w+)?\.json"), folder)
    if not files and not indexes:
        return None
    checkpoint = Checkpoint(format_name, folder, world_size=1, tensor_parallel=1)
    read_or_not = {name: attempt(read, folder / name, checkpoint.missing) for name in files}
    held = {name: tensors for name, tensors in read_or_not.items() if tensors is not None}
    models = _models(checkpoint, files, [match[0] for match in indexes], held)
    config = model_config.read(checkpoint)
    # The plain model gives the facts, so it comes last, after its variants and other files.
    for name in sorted(
        models, key=lambda n: (bool(_MODEL.fullmatch(n)), bool(_PLAIN.fullmatch(n)), n)
    ):
        tensors = {n: t for file in models[name] for n, t in held.get(file, {}).items()}
        record_storage(checkpoint, tensors)
        record_placeholders(checkpoint, tensors)
        if _MODEL.fullmatch(name) and models[name] <= held.keys() and not checkpoint.problems:
            model_config.check(checkpoint, config, tensors)
    if any(name.startswith("adapter_model") for name in files):
        _describe_adapter(checkpoint, held.get(f"adapter_model.{suffix}"))
    elif not config and any(name.startswith("diffusion_") for name in files):
        checkpoint.require("settings", ["config.json"], os.listdir(folder))
    elif not config:
        checkpoint.unchecked.append("There is no config.json to hold the weights against.")
    elif not any(map(_MODEL.fullmatch, models)):
        checkpoint.unchecked.append(
            "There is no model.safetensors or pytorch_model.bin for transformers to open, and "
            f"{some(models)} was not held against config.json."
        )
    elif not any(_MODEL.fullmatch(name) and _PLAIN.fullmatch(name) for name in models):
        checkpoint.unchecked.append(
            f"Only variants are here ({some(models)}), so a load must name one. Nothing tells "
            "whether there were plain weights too."
        )
    checkpoint.unchecked = list(dict.fromkeys(checkpoint.unchecked))
    return checkpoint


def _models(
    checkpoint: Checkpoint, files: list[str], indexes: list[str], held: Held
) -> dict[str, set[str]]:
    """The files that each model or variant should have, by the name that a loader opens."""
    models = {index: _listed(checkpoint, index, held) for index in indexes}
    listed = {file for names in models.values() for file in names}
    series: dict[tuple[str, str], set[str]] = defaultdict(set)
    for file in files:
        if numbered := _NUMBERED.fullmatch(file):
            series[numbered[1], numbered[4]].add(numbered[3])
        elif file not in listed:
            models[file] = {file}
    expected = set(listed)
    for (stem, end), totals in series.items():
        if len(totals) > 1:
            sets = some(sorted(map(int, totals)))
            checkpoint.disagreements.append(f"Shards of several saves are mixed: sets of {sets}.")
            continue
        (total,) = totals
        # Some writers count from zero.
        first = 0 if f"{stem}-00000-of-{total}{end}" in files else 1
        names = {f"{stem}-{n:05}-of-{total}{end}" for n in range(first, first + int(total))}
        if names & listed:
            continue
        expected |= names
        # An index that cannot be read is already a problem.
        if all(models[index] for index in indexes):
            checkpoint.missing.append(f"The shards {stem}-*{end} have no .index.json.")
        models[f"{stem}{end}"] = models.get(f"{stem}{end}", names)
    if absent := sorted(expected.difference(files)):
        checkpoint.missing.append(f"Missing shards: {some(absent)}.")
    return models


def _listed(checkpoint: Checkpoint, index: str, held: Held) -> set[str]:
    """The files that an index names, with each tensor checked against its file."""
    document = attempt(read_json, checkpoint.path / index, checkpoint.missing)
    if document is None:
        return set()
    places = document.get("weight_map")
    if not (isinstance(places, dict) and places and all(type(f) is str for f in places.values())):
        checkpoint.missing.append(f"{index} has no weight_map from tensors to files.")
        return set()
    if lost := [name for name, file in places.items() if file in held and name not in held[file]]:
        checkpoint.disagreements.append(
            f"{index} lists tensors that their shards do not hold: {some(lost)}."
        )
    return set(places.values())


def _describe_adapter(checkpoint: Checkpoint, tensors: dict[str, Tensor] | None) -> None:
    """Count an adapter's elements, and compare its rank with adapter_config.json."""
    checkpoint.format += "-adapter"
    path = checkpoint.path / "adapter_config.json"
    if not path.exists():
        checkpoint.missing.append(f"{path.name} is missing.")
    config = read_settings(path, checkpoint.missing)
    if version := label(config.get("peft_version")):
        checkpoint.writer = f"peft {version}"
    if tensors is None:
        return
    if not tensors:
        checkpoint.placeholders.append("The adapter holds no tensors.")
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
