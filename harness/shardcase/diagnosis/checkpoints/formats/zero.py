"""DeepSpeed ZeRO, stages 1 to 3."""

import re
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from shardcase.diagnosis.checkpoints import deepspeed_layers, nodes
from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.checkpoints.metadata import (
    attempt,
    count,
    degree,
    label,
    matching,
    sequence,
    table,
)
from shardcase.diagnosis.checkpoints.tensors import (
    Tensor,
    record_placeholders,
    record_storage,
)
from shardcase.diagnosis.checkpoints.torch_file import named_tensors, read_torch_file

ORDER = 10

_OPTIMIZER = re.compile(r"(bf16_)?zero_pp_rank_(\d{1,5})_?mp_rank_(\d{2,3})_?optim_states\.pt")
MODEL = re.compile(r"(zero_pp_rank_(\d{1,5})_)?mp_rank_(\d{2,3})_model_states\.pt")


@dataclass
class _Partition:
    """One rank's optimizer file."""

    stage: int | None
    ranks: list[int]
    version: str | None
    weights: list[int]
    """Elements in each fp32 partition."""
    moments: list[int]
    alignment: list[int]
    """Elements put between the parameters of each group."""


@dataclass
class _Model:
    """One model file."""

    stage: int | None
    ranks: int | None
    model_ranks: int | None
    version: str | None
    step: int | None
    groups: list[list[int]]
    """Elements in each trainable parameter, by group."""


def describe(folder: Path) -> Checkpoint | None:
    optimizer_files, model_files = matching(_OPTIMIZER, folder), matching(MODEL, folder)
    per_rank = any(match[1] for match in model_files)
    if not optimizer_files and not per_rank:
        return None
    checkpoint = Checkpoint("deepspeed-zero", folder)
    partitions: dict[tuple[int, int], _Partition] = {}
    models: dict[tuple[int, int], _Model] = {}
    states = []
    names: set[str] = set()
    node_local = False
    for match in optimizer_files:
        if (state := attempt(read_torch_file, folder / match[0], checkpoint.missing)) is not None:
            optimizer = table(state.get("optimizer_state_dict"))
            partitions[_place(match)] = _partition(optimizer)
            node_local |= _is_node_local(state)
            for group in sequence(optimizer.get("param_slice_mappings")):
                names.update(map(str, table(group)))
    for match in model_files:
        if (state := attempt(read_torch_file, folder / match[0], checkpoint.missing)) is not None:
            if not models:
                tensors = named_tensors(state.get("module"))
                record_storage(checkpoint, tensors)
                # At stage 3 the weights live in the partitions, and placeholders are healthy.
                if not per_rank:
                    record_placeholders(checkpoint, tensors)
            models[_place(match)] = _model(state)
            node_local |= _is_node_local(state)
            if not _place(match)[0]:
                states.append(state)

    files: list[_Partition | _Model] = [*partitions.values(), *models.values()]
    stage = checkpoint.agreed("the ZeRO stage", (file.stage for file in files))
    if stage is None and per_rank:
        stage = 3
    checkpoint.zero_stage = stage
    if version := checkpoint.agreed("DeepSpeed's version", (file.version for file in files)):
        checkpoint.writer = f"deepspeed {version}"
    checkpoint.agreed("the step", (model.step for model in models.values()))
    counts = [max(p.ranks) for p in partitions.values() if p.ranks]
    places = [_place(match) for match in (*optimizer_files, *model_files)]
    ranks = checkpoint.agreed("the number of ranks", counts or [m.ranks for m in models.values()])
    ranks = ranks or max(rank for rank, _ in places) + 1
    # With a pipeline, `mp_rank` counts the stages too.
    stated = max((model.model_ranks or 0 for model in models.values()), default=0)
    slices = max(stated, *(mp + 1 for _, mp in places))
    checkpoint.world_size, checkpoint.tensor_parallel = ranks * slices, stated or slices
    here = range(ranks)
    if node_local:
        by_rank = [*optimizer_files, *(match for match in model_files if match[1])]
        seen = {_place(match)[0] for match in by_rank}
        here = nodes.own_ranks(checkpoint, "the shards", seen, ranks, "use_node_local_storage")
    _check_files(checkpoint, optimizer_files, model_files, here, slices)
    _check_sizes(checkpoint, partitions, models, ranks)
    deepspeed_layers.check(checkpoint, states, slices, names)
    if (folder / "offloaded_tensors").exists():
        checkpoint.unchecked.append("The NVMe swap files in offloaded_tensors have no index.")
    return checkpoint


def _place(match: re.Match[str]) -> tuple[int, int]:
    """The data-parallel and the model-parallel rank in a file's name."""
    return int(match[2] or 0), int(match[3])


def _is_node_local(state: dict[Any, Any]) -> bool:
    """Whether each node saved to its own disk, which Trainer's save_on_each_node turns on too."""
    options = table(table(state.get("ds_config")).get("checkpoint"))
    return options.get("use_node_local_storage") is True


def _partition(state: dict[Any, Any]) -> _Partition:
    """The sizes in one optimizer file. Stage 3 has other keys for them than stages 1 and 2."""
    ranks = state.get("partition_count")
    flat = state.get("single_partition_of_fp32_groups") or state.get("fp32_flat_groups")
    inner = table(state.get("base_optimizer_state") or state.get("optimizer_state_dict"))
    moments = [table(entry).get("exp_avg") for entry in table(inner.get("state")).values()]
    gaps = sequence(state.get("param_alignment_paddings"))
    return _Partition(
        stage=count(state.get("zero_stage"), 3),
        ranks=[n for value in sequence(ranks) or [ranks] if (n := degree(value))],
        version=label(state.get("ds_version")),
        weights=[tensor.elements for tensor in sequence(flat) if isinstance(tensor, Tensor)],
        moments=[tensor.elements for tensor in moments if isinstance(tensor, Tensor)],
        alignment=[sum(count(gap) or 0 for gap in sequence(group)) for group in gaps],
    )


def _model(state: dict[Any, Any]) -> _Model:
    return _Model(
        stage=count(table(table(state.get("ds_config")).get("zero_optimization")).get("stage"), 3),
        ranks=degree(state.get("dp_world_size")),
        model_ranks=count(state.get("mp_world_size"), 1000),
        version=label(state.get("ds_version")),
        step=count(state.get("global_steps")),
        groups=[list(map(prod, group.values())) for group in deepspeed_layers.trainable(state)],
    )


def _check_files(
    checkpoint: Checkpoint,
    optimizer_files: list[re.Match[str]],
    model_files: list[re.Match[str]],
    ranks: range,
    slices: int,
) -> None:
    """`ranks` are the data-parallel ranks whose files should be here."""
    prefix = "bf16_" if optimizer_files and optimizer_files[0][1] else ""
    per_rank = "zero_pp_rank_{0}_mp_rank_{1:02}"
    _require(checkpoint, optimizer_files, ranks, slices, f"{prefix}{per_rank}_optim_states.pt")
    if checkpoint.zero_stage == 3:
        _require(checkpoint, model_files, ranks, slices, f"{per_rank}_model_states.pt")
    else:
        _require(checkpoint, model_files, range(1), slices, "mp_rank_{1:02}_model_states.pt")


def _require(
    checkpoint: Checkpoint, files: list[re.Match[str]], ranks: range, slices: int, template: str
) -> None:
    """Count the absent files without listing them, since a damaged header may claim millions."""
    present = {_place(match) for match in files if _place(match)[0] in ranks}
    expected = len(ranks) * slices
    if lost := expected - len(present):
        places = ((rank, mp) for mp in range(slices) for rank in ranks)
        names = template.format(*next(place for place in places if place not in present))
        if lost > 1:
            names += f" and {lost - 1} more"
        checkpoint.missing.append(f"Missing {lost} of {expected} shards: {names}.")
    checkpoint.stray([match[0] for match in files if _place(match)[0] not in ranks])


def _check_sizes(
    checkpoint: Checkpoint,
    partitions: dict[tuple[int, int], _Partition],
    models: dict[tuple[int, int], _Model],
    ranks: int,
) -> None:
    """Check that each partition is its rank's share of the trainable parameters."""
    by_slice: dict[int, list[list[int]]] = {}
    for (_, mp), model in sorted(models.items()):
        if by_slice.setdefault(mp, model.groups) != model.groups:
            checkpoint.disagreements.append("The shards disagree on the trainable parameters.")
            break
    if not any(by_slice.values()):
        return
    checkpoint.groups = [sum(group) for group in next(iter(by_slice.values()))]
    checkpoint.trainable_elements = sum(sum(map(sum, groups)) for groups in by_slice.values())
    for (rank, mp), partition in sorted(partitions.items()):
        # Experts are partitioned over groups of their own, which the shapes do not describe.
        if by_slice.get(mp) and set(partition.ranks) == {ranks} and rank < ranks:
            if checkpoint.zero_stage == 3:
                fault = _stage3_fault(partition, by_slice[mp], ranks)
            else:
                fault = _flat_fault(partition, by_slice[mp], rank, ranks)
            if fault:
                checkpoint.disagreements.append(f"The optimizer shard of rank {rank} {fault}.")


def _stage3_fault(partition: _Partition, groups: list[list[int]], ranks: int) -> str | None:
    """Each parameter is padded and split on its own."""
    share = sum(-(-size // ranks) for group in groups for size in group)
    for what, sizes in ("weights", partition.weights), ("moments", partition.moments):
        if sizes and len(sizes) == len(partition.weights) and sum(sizes) != share:
            return f"holds {sum(sizes)} {what}, where the trainable parameters need {share}"
    return None


def _flat_fault(
    partition: _Partition, groups: list[list[int]], rank: int, ranks: int
) -> str | None:
    """Each group is padded to two elements a rank. The weights may be saved without the padding."""
    if len(partition.weights) != len(groups):
        return f"holds {len(partition.weights)} parameter groups, and the model {len(groups)}"
    for index, (group, held) in enumerate(zip(groups, partition.weights, strict=True)):
        total = sum(group) + sum(partition.alignment[index : index + 1])
        share = 2 * -(-total // (2 * ranks))
        least = max(0, min(-(-total // ranks), total - rank * share))
        sizes = [("weights", held)]
        if len(partition.moments) == len(groups):
            sizes.append(("moments", partition.moments[index]))
        for what, size in sizes:
            if not least <= size <= share:
                return f"holds {size} {what} for group {index}, where its share is {share}"
    return None
