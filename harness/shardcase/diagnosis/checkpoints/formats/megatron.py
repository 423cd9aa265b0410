"""Megatron's `torch` format: a folder for each tensor, pipeline and expert rank."""

import re
from pathlib import Path
from typing import Any

from shardcase.diagnosis.checkpoints import model_shards
from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import (
    attempt,
    count,
    degree,
    matching,
    sequence,
    table,
)
from shardcase.diagnosis.checkpoints.model_shards import Shard
from shardcase.diagnosis.checkpoints.torch_file import read_saved

ORDER = 21

_FOLDER = re.compile(r"mp_rank_(\d{2,3})(?:_(\d{3}))?(?:_(\d{3}))?")
_MODELS = ("model_optim_rng.pt", "model_rng.pt")
_OPTIMIZER = re.compile(r"(distrib_optim|optim|layer_wise_optimizer_\d+)\.pt")


def describe(folder: Path) -> Checkpoint | None:
    everything = matching(_FOLDER, folder)
    if not everything:
        return None
    checkpoint = Checkpoint("megatron", folder)
    optimizers = {
        f"{rank[0]}/{file[0]}"
        for rank in everything
        if (folder / rank[0]).is_dir()
        for file in matching(_OPTIMIZER, folder / rank[0])
    }
    # Version 3 gave each data-parallel rank's optimizer a folder of its own.
    ranks = [
        rank
        for rank in everything
        if f"{rank[0]}/optim.pt" not in optimizers or _model(folder / rank[0]).exists()
    ] or everything
    shards = (Shard(rank[0], _model(folder / rank[0]), rank.groups()[1:]) for rank in ranks)
    states, stated = model_shards.read(checkpoint, shards)
    first: dict[Any, Any] = next(iter(states.values()), {})
    if isinstance(version := first.get("checkpoint_version"), float):
        checkpoint.writer = f"megatron checkpoint {version}"
    _check_ranks(checkpoint, ranks, table(first.get("args")), stated)
    for name in sorted(optimizers):
        attempt(read_saved, folder / name, checkpoint.missing, name)
    _check_optimizer(checkpoint, states, optimizers)
    return checkpoint


def _model(folder: Path) -> Path:
    candidates = [folder / name for name in _MODELS]
    return next((path for path in candidates if path.exists()), candidates[0])


def _check_ranks(
    checkpoint: Checkpoint, ranks: list[re.Match[str]], args: dict[Any, Any], stated: int | None
) -> None:
    """Require a folder for each rank of the tensor, pipeline and expert degrees."""
    slices = model_shards.settle_degree(checkpoint, stated, max(int(r[1]) for r in ranks) + 1)
    second, third = (max(int(rank[group] or -1) for rank in ranks) + 1 for group in (2, 3))
    stages = count(args.get("pipeline_model_parallel_size"), 1000)
    experts = count(args.get("expert_model_parallel_size"), 1000) or third or 1
    if stages:
        stages += count(args.get("encoder_pipeline_model_parallel_size"), 1000) or 0
    else:
        # An axis of one rank is left out of the names, so one suffix may be either.
        stages = second if second and (third or experts == 1) else 1
        if second and not args.get("expert_model_parallel_size"):
            checkpoint.unchecked.append(
                "The pipeline and expert degrees are not recorded, so a lost last stage or "
                "expert rank leaves no sign."
            )
    # Experts may be sliced fewer ways than the rest, and then only some pairs of ranks exist.
    expert_slices = count(args.get("expert_tensor_parallel_size"), 1000) or slices
    stage_size = min(max(slices, expert_slices * experts), 10**6 // stages)
    pairs = sorted({(r % slices, r // expert_slices % experts) for r in range(stage_size)})
    template = "mp_rank_{tensor:02}"
    if stages > 1:
        template += "_{stage:03}"
    if experts > 1:
        template += "_{expert:03}"
    expected = [
        template.format(tensor=tensor, stage=stage, expert=expert)
        for tensor, expert in pairs
        for stage in range(stages)
    ]
    present = {rank[0] for rank in ranks}
    checkpoint.require("shards", expected, present)
    checkpoint.stray(sorted(present.difference(expected)))
    checkpoint.world_size, checkpoint.tensor_parallel = len(expected), slices
    checkpoint.pipeline_parallel, checkpoint.expert_parallel = stages, experts


def _check_optimizer(checkpoint: Checkpoint, states: dict[str, Any], present: set[str]) -> None:
    """Require the files in which the run kept its optimizer, apart from the model's."""
    if not states:
        return
    first = next(iter(states.values()))
    args = table(first.get("args"))
    # A frozen stage has no optimizer, and so no file for one.
    trained = [name for name, state in states.items() if "optimizer" in state]
    # Megatron loads no optimizer from a release, and its own converter sets no_save_optim.
    is_release = checkpoint.path.resolve().name == "release" or first.get("iteration") == "release"
    if not (present or trained) and (is_release or args.get("no_save_optim")):
        return
    folders = trained or list(states)
    replicas = range(degree(args.get("data_parallel_size")) or 1)
    if any(_model(checkpoint.path / name).name == "model_rng.pt" for name in states):
        if args.get("use_distributed_optimizer"):
            folders = [f"{name}_{replica:03}" for name in folders for replica in replicas]
        expected = [f"{name}/optim.pt" for name in folders]
    elif args.get("use_layer_wise_distributed_optimizer"):
        expected = _layer_wise_files(checkpoint, folders, replicas, present)
    elif present or _is_distributed(args, first):
        expected = [f"{name}/distrib_optim.pt" for name in folders]
    else:
        return
    if present or trained:
        checkpoint.require("optimizer files", expected, present)
    else:
        checkpoint.unresumable.append(
            f"The run's arguments call for optimizer files, and there is none: {some(expected)}. "
            "The weights still load with --no-load-optim or --finetune."
        )


def _is_distributed(args: dict[Any, Any], state: dict[Any, Any]) -> bool:
    """Whether the optimizer's moments were saved in distrib_optim.pt."""
    if "use_distributed_optimizer" in args:
        return bool(args["use_distributed_optimizer"]) and not args.get("no_save_optim")
    # The model's file then keeps the optimizer's groups, without their state.
    chained = sequence(state.get("optimizer")) or [state.get("optimizer")]
    inner = [table(table(optimizer).get("optimizer")) for optimizer in chained]
    return any("param_groups" in each and "state" not in each for each in inner)


def _layer_wise_files(
    checkpoint: Checkpoint, folders: list[str], replicas: range, present: set[str]
) -> list[str]:
    """Each data-parallel rank writes one file, into the folder of its own expert rank."""
    experts = checkpoint.expert_parallel or 1
    if experts == 1:
        return [f"{name}/layer_wise_optimizer_{n}.pt" for name in folders for n in replicas]
    # Which rank has which experts depends on the order of the axes, so the files are only counted.
    expected = []
    for name in folders:
        held = sorted(file for file in present if file.startswith(f"{name}/"))
        share = max(1, len(replicas) // experts)
        absent = range(len(held) + 1, share + 1)
        expected += held
        expected += [f"{name}/layer_wise_optimizer_*.pt ({n} of {share})" for n in absent]
    return expected
