"""The layers that DeepSpeed saves in files of their own: a pipeline's, and experts."""

import re
from collections.abc import Iterable
from typing import Any

from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import (
    MAX_OPERATIONS,
    attempt,
    count,
    matching,
    sequence,
    table,
)
from shardcase.diagnosis.checkpoints.tensors import Tensor, record_storage, shape_of
from shardcase.diagnosis.checkpoints.torch_file import read_saved, read_weights

LAYER = re.compile(r"layer_(\d{2,4})(?:-model_(\d{2,3}))?-model_states\.pt")
EXPERT = re.compile(r"(layer_\d+_)?expert_\d+_mp_rank_\d+_model_states\.pt")
_EXPERT_OPTIMIZER = re.compile(r"expp_rank_(\d{1,4})_mp_rank_\d+_optim_states\.pt")
_NUMBERED = re.compile(r"(\d{1,4})\.(.+)")
_TIED = re.compile(r"tied_modules\.[^.]+\.(.+)")

State = dict[Any, Any]
Layers = dict[int, dict[str, Tensor]]


def trainable(state: State) -> list[dict[str, tuple[int, ...]]]:
    """The shapes in each parameter group, which a model file lists under ZeRO."""
    shapes = state.get("param_shapes")
    groups = [shapes] if isinstance(shapes, dict) else sequence(shapes)
    return [{str(n): shape_of(s) or () for n, s in table(group).items()} for group in groups]


def check(
    checkpoint: Checkpoint, states: list[State], model_ranks: int, names: Iterable[str] = ()
) -> None:
    """`states` are the model files that could be read, of `model_ranks`.

    `names` are of parameters that the ZeRO shards know.
    """
    _check_experts(checkpoint, states, model_ranks)
    files = matching(LAYER, checkpoint.path)
    if not files and not any(state.get("module", {}) is None for state in states):
        return
    stated = (table(state.get("checkpoint_parallel_dimensions")) for state in states)
    slices = next(filter(None, (count(degrees.get("tp_degree"), 1000) for degrees in stated)), 0)
    slices = slices or max((int(file[2] or 0) + 1 for file in files), default=1)
    checkpoint.tensor_parallel = slices
    checkpoint.pipeline_parallel = max(model_ranks // slices, 1)
    if checkpoint.pipeline_parallel > 1:
        # Each stage has groups of its own.
        checkpoint.groups = []
    if files:
        _check_pipeline(checkpoint, states, files, slices, names)
    else:
        checkpoint.missing.append("Every layer's file (layer_*-model_states.pt) is missing.")


def _check_pipeline(
    checkpoint: Checkpoint,
    states: list[State],
    files: list[re.Match[str]],
    slices: int,
    names: Iterable[str],
) -> None:
    """Require a file for each layer that the optimizer or a buffer names."""
    layers: Layers = {}
    before = len(checkpoint.missing)
    for file in files:
        tensors = attempt(read_weights, checkpoint.path / file[0], checkpoint.missing)
        if tensors is not None:
            layers.setdefault(int(file[1]), tensors)
    record_storage(checkpoint, {f"{i}.{n}": t for i in layers for n, t in layers[i].items()})

    shapes = {n: s for state in states for group in trainable(state) for n, s in group.items()}
    buffers = [str(name) for state in states for name in sequence(state.get("buffer_names"))]
    numbered = [
        match
        for name in sorted({*shapes, *buffers, *names})
        if (match := _NUMBERED.fullmatch(name))
    ]
    known = {int(match[1]) for match in (*numbered, *files)}
    parts = [""]
    if files[0][2]:
        parts = [f"-model_{rank:02}" for rank in range(slices)]
    expected = (f"layer_{i:02}{part}-model_states.pt" for i in sorted(known) for part in parts)
    checkpoint.require("layer files", expected, {file[0] for file in files})

    gaps = [f"layer_{index:02}" for index in range(max(known)) if index not in known]
    unlisted = f"a layer after layer_{max(known):02}"
    if gaps:
        unlisted = f"{some(gaps)} or {unlisted}"
    if len(checkpoint.missing) == before and (lost := _unsaved(states, shapes, layers, slices)):
        checkpoint.missing.append(f"No layer's file holds {lost}. It would be in {unlisted}.")
    if other := [
        match[0]
        for match in numbered
        if match[0] in shapes
        and (held := layers.get(int(match[1]), {}).get(match[2]))
        and slices == 1
        and held.shape != shapes[match[0]]
    ]:
        checkpoint.disagreements.append(f"The optimizer has other shapes for {some(other)}.")
    checkpoint.unchecked.append(
        f"A pipeline does not list its layers, so nothing tells whether {unlisted} had a file. "
        "A plain function has none."
    )


def _unsaved(
    states: list[State], shapes: dict[str, tuple[int, ...]], layers: Layers, slices: int
) -> str | None:
    """A parameter that the optimizer knows, though not by its layer's number, and no file holds."""
    held = {(name, tensor.shape) for layer in layers.values() for name, tensor in layer.items()}
    for name, shape in shapes.items():
        if (tied := _TIED.fullmatch(name)) and (tied[1], shape) not in held:
            return name[:200]
    # Without ZeRO, the optimizer knows how many parameters it has, or how large they are together.
    optimizers = [table(state.get("optimizer")) for state in states]
    groups = [group for each in optimizers for group in sequence(each.get("param_groups"))]
    flat = [tensor for each in optimizers for tensor in sequence(each.get("fp32_groups_flat"))]
    saved = [tensor for layer in layers.values() for tensor in layer.values()]
    # An embedding may be tied: saved once, and stepped by the last stage as well.
    first = layers[min(layers)]
    if "bias" not in first:
        saved += first.values()
    parameters = sum(len(sequence(table(group).get("params"))) for group in groups)
    if parameters > len(saved) * slices:
        return f"some of the optimizer's {parameters:,} parameters"
    elements = sum(tensor.elements for tensor in flat if isinstance(tensor, Tensor))
    if elements > sum(tensor.elements for tensor in saved) * slices:
        return f"some of the optimizer's {elements:,} elements"
    return None


def _check_experts(checkpoint: Checkpoint, states: list[State], model_ranks: int) -> None:
    """Require a file for each expert that the model's file counts, and for its optimizer."""
    folder = checkpoint.path
    files, optimizers = matching(EXPERT, folder), matching(_EXPERT_OPTIMIZER, folder)
    for file in files:
        attempt(read_saved, folder / file[0], checkpoint.missing)
    saved = [attempt(read_saved, folder / file[0], checkpoint.missing) for file in optimizers]
    if {"optimizer": None} in saved and checkpoint.format != "deepspeed-zero":
        checkpoint.unchecked.append(
            "The expp_rank_* files hold no optimizer. If the run used ZeRO, its shards are lost."
        )
    stated = states[0].get("num_experts") if states else None
    sizes = [count(size, 4096) or 0 for size in sequence(stated)[:256]]
    # At stage 3, experts are in the partitions.
    if not (files or any(sizes)) or checkpoint.zero_stage == 3:
        return
    staged = any(state.get("module", {}) is None for state in states)
    if staged or not 0 < sum(sizes) * model_ranks < MAX_OPERATIONS:
        checkpoint.unchecked.append("The files do not say how many experts each layer has.")
        return
    ends = [f"_mp_rank_{rank:02}" for rank in range(model_ranks)]
    names = (f"layer_{i}_expert_{e}" for i, size in enumerate(sizes) for e in range(size))
    expected = (f"{name}{end}_model_states.pt" for name in names for end in ends)
    checkpoint.require("experts' files", expected, {file[0] for file in files})
    # Under ZeRO these files are empty or absent, and no load opens them.
    if checkpoint.format != "deepspeed-zero" and not any(map(trainable, states)):
        ranks = max((int(file[1]) + 1 for file in optimizers), default=1)
        expected = (f"expp_rank_{r}{end}_optim_states.pt" for r in range(ranks) for end in ends)
        checkpoint.require("optimizer files", expected, {file[0] for file in optimizers})
        if ranks < min(max(sizes), count(states[0].get("dp_world_size")) or max(sizes)):
            checkpoint.unchecked.append(
                "The expert-parallel degree is not recorded, so nothing tells whether there was "
                f"an expp_rank_{ranks} optimizer file."
            )
