"""What the `mp_rank_*` shards of SAT, DeepSpeed and Megatron have in common."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import attempt, count, degree, read_settings, table
from shardcase.diagnosis.checkpoints.tensors import (
    Tensor,
    difference,
    record_placeholders,
    record_storage,
)
from shardcase.diagnosis.checkpoints.torch_file import named_tensors, read_torch_file


class Shard(NamedTuple):
    name: str
    file: Path
    stage: object
    """Shards of one stage are twins: they hold the same names and shapes."""


def read(checkpoint: Checkpoint, shards: Iterable[Shard]) -> tuple[dict[str, Any], int | None]:
    """Each readable shard's state without its weights, and the tensor-parallel degree.

    The degree is by a witness other than the file names, which cannot show a lost last shard.
    """
    states: dict[str, Any] = {}
    stages: dict[object, tuple[str, dict[str, Tensor]]] = {}
    for shard in shards:
        place = str(shard.file.relative_to(checkpoint.path))
        state = attempt(read_torch_file, shard.file, checkpoint.missing, place)
        if state is None:
            continue
        tensors = _weights(state)
        states[shard.name] = state | {key: {} for key in ("model", "module") if state.get(key)}
        name, twin = stages.setdefault(shard.stage, (shard.name, tensors))
        if how := difference(twin, tensors):
            checkpoint.disagreements.append(f"{shard.name} disagrees with {name}: {how}.")
    steps = {count(s.get("iteration", s.get("global_steps"))) for s in states.values()}
    if len(known := sorted(step for step in steps if step is not None)) > 1:
        checkpoint.disagreements.append(f"The shards come from different steps: {some(known)}.")
    tensors = {n: t for _, held in stages.values() for n, t in held.items()}
    record_storage(checkpoint, tensors)
    record_placeholders(checkpoint, tensors)
    return states, _stated_degree(checkpoint, next(iter(states.values()), {}), tensors)


def settle_degree(checkpoint: Checkpoint, stated: int | None, found: int) -> int:
    """How many shards there should be, where the names go up to `found`."""
    if not stated:
        checkpoint.unchecked.append(
            "The tensor-parallel degree is not recorded, so nothing tells whether there was "
            f"an mp_rank_{found:02}."
        )
    elif stated < found:
        checkpoint.disagreements.append(
            f"There are shards for {found} ranks, but their contents are split {stated} ways."
        )
    return min(max(found, stated or 0), 1000)


def _weights(state: dict[Any, Any]) -> dict[str, Tensor]:
    # A pipeline's weights are in its layers' files.
    if state.get("module", {}) is None:
        return {}
    # Interleaved pipelines save model0, model1 and so on.
    chunks = {k: v for k, v in state.items() if re.fullmatch(r"model\d+", str(k))}
    tensors = named_tensors(state.get("module") or state.get("model") or chunks or state)
    return {name: t for name, t in tensors.items() if not name.endswith("_extra_state")}


def _stated_degree(
    checkpoint: Checkpoint, state: dict[Any, Any], tensors: dict[str, Tensor]
) -> int | None:
    """The tensor-parallel degree from the saved settings, or else from the attention's shape."""
    args = table(state.get("args"))
    config = read_settings(checkpoint.path.parent / "model_config.json", checkpoint.missing)
    stated = (
        degree(state.get("mp_world_size"))
        or degree(args.get("tensor_model_parallel_size"))
        or degree(args.get("model_parallel_size"))
        or degree(config.get("model_parallel_size"))
    )
    if stated or config.get("hidden_size_per_attention_head"):
        return stated
    # The attention's output projection is [hidden, hidden / degree].
    for name, tensor in tensors.items():
        if name.endswith("attention.dense.weight") and len(tensor.shape) == 2 and tensor.elements:
            hidden, width = tensor.shape
            if checkpoint.packing == "int4":
                width *= 2
            if hidden % width:
                return None
            return degree(hidden // width)
    return None
