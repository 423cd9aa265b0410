"""What transformers' Trainer and accelerate's `save_state` keep beside the weights."""

import re
from pathlib import Path
from typing import Any

from shardcase.diagnosis.checkpoints import nodes
from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.checkpoints.metadata import (
    attempt,
    check_json,
    count,
    degree,
    matching,
    table,
)
from shardcase.diagnosis.checkpoints.torch_file import read_saved
from shardcase.errors import BadInput

STATE = re.compile(
    r"(?:optimizer|scheduler|scaler|sampler|dl_state_dict|training_args|rng_state|random_states"
    r"|custom_checkpoint|pytorch_model_fsdp)(?:_\d+)?(?:_rank\d+)?\.(?:pt|pth|bin|pkl)"
)
_BY_RANK = re.compile(r"(rng_state_|random_states_|\w+_rank)(\d{1,5})(\.\w+)")
_OPTIMIZER = re.compile(r"(rank.*-)?optimizer(_0(_rank0)?)?(\.pt.*|\.bin)?")
_PROGRESS, _ARGUMENTS = "trainer_state.json", "training_args.bin"


def check(checkpoint: Checkpoint, folder: Path) -> None:
    """Add to what is known of the weights that were saved in or under `folder`."""
    state = checkpoint.facts(folder)
    names = {path.name for path in folder.iterdir()}
    files = [match[0] for match in matching(STATE, folder)]
    arguments: dict[Any, Any] = {}
    for name in files:
        try:
            saved = attempt(read_saved, folder / name, state.missing)
        except BadInput as limit:
            state.unchecked.append(str(limit))
            continue
        if name == _ARGUMENTS:
            arguments = table(saved)
    if _PROGRESS in names:
        attempt(check_json, folder / _PROGRESS, state.missing)
    _check_ranks(state, files, arguments)
    if any(name.startswith("random_states_") for name in names) or "scheduler.bin" in names:
        _check_accelerate(state, names)
    elif names & {_PROGRESS, _ARGUMENTS} or any(name.startswith("rng_state") for name in names):
        _check_trainer(state, names, arguments)
    checkpoint.unresumable += state.missing
    checkpoint.unchecked += state.unchecked


def _has_optimizer(checkpoint: Checkpoint, names: set[str]) -> bool:
    """DeepSpeed and Megatron keep it with the weights."""
    inside = checkpoint.format.startswith(("deepspeed", "megatron"))
    return inside or any(map(_OPTIMIZER.fullmatch, names))


def _check_ranks(checkpoint: Checkpoint, files: list[str], arguments: dict[Any, Any]) -> None:
    """Each kind of file that ranks write for themselves must be there for every rank."""
    numbered = [match for name in files if (match := _BY_RANK.fullmatch(name))]
    if not numbered:
        return
    seen = {int(match[2]) for match in numbered}
    process = table(arguments.get("distributed_state"))
    stated = degree(process.get("num_processes"))
    # A distributed checkpoint counts the ranks that wrote, and there were at least so many.
    wrote = checkpoint.world_size if checkpoint.format != "megatron" else None
    ranks = stated or max(wrote or 0, max(seen) + 1)
    here = range(ranks)
    if arguments.get("save_on_each_node"):
        # The node's first rank wrote the arguments, so it is known even if its own file is lost.
        if (writer := count(process.get("process_index"))) is not None:
            seen.add(writer)
        here = nodes.own_ranks(checkpoint, "the random state", seen, ranks, "save_on_each_node")
    kinds = sorted({(match[1], match[3]) for match in numbered})
    expected = (f"{stem}{rank}{end}" for stem, end in kinds for rank in here)
    checkpoint.require("ranks' files", expected, set(files))
    if not stated:
        stem, end = kinds[0]
        checkpoint.unchecked.append(
            f"The number of ranks is not recorded, so nothing tells whether there was a "
            f"{stem}{ranks}{end}."
        )


def _check_accelerate(checkpoint: Checkpoint, names: set[str]) -> None:
    """Check what `save_state` leaves. It keeps no list, so few losses can be proved."""
    optimizer = _has_optimizer(checkpoint, names)
    if "scheduler.bin" in names and not optimizer:
        checkpoint.missing.append("There is a scheduler, but no optimizer.bin or optimizer_0.")
    if not any(name.startswith("random_states_") for name in names):
        checkpoint.missing.append("random_states_0.pkl is missing.")
    unlisted = []
    if not optimizer:
        unlisted.append("a file optimizer.bin")
    if "scheduler.bin" not in names:
        unlisted.append("a file scheduler.bin")
    unlisted.append("a further model")
    checkpoint.unchecked.append(
        "accelerate does not list the objects that it saved, so nothing tells whether there was "
        f"{', '.join(unlisted)} or a registered object."
    )


def _check_trainer(checkpoint: Checkpoint, names: set[str], arguments: dict[Any, Any]) -> None:
    """Check that a step with some of Trainer's state has all that a resume needs."""
    seeded = any(name.startswith("rng_state") for name in names)
    step = checkpoint.path.resolve().name.startswith("checkpoint-")
    # A ZeRO step is no sign: Trainer also saves one where it cannot gather the weights.
    resumable = seeded or "scheduler.pt" in names or any(map(_OPTIMIZER.fullmatch, names))
    if (step or resumable) and _PROGRESS not in names:
        checkpoint.missing.append(f"{_PROGRESS} is missing. Trainer writes it last.")
    if not resumable:
        # The folder of a finished run, and a step saved with save_only_model, have none.
        if step and not arguments.get("save_only_model"):
            checkpoint.unchecked.append(
                "There is no optimizer, scheduler or random state. If they were saved they are "
                "lost, and a resumed run would silently start them afresh."
            )
        return
    if not _has_optimizer(checkpoint, names):
        checkpoint.missing.append("optimizer.pt, or the folder that stands for it, is missing.")
    if not seeded:
        checkpoint.missing.append("rng_state.pth is missing.")
    if "optimizer.bin" in names and "pytorch_model_fsdp.bin" not in names:
        checkpoint.missing.append("pytorch_model_fsdp.bin is missing.")
    if "scheduler.pt" in names:
        return
    if checkpoint.format.startswith("deepspeed"):
        checkpoint.unchecked.append(
            "There is no scheduler.pt, which is right only if DeepSpeed made the scheduler."
        )
    else:
        checkpoint.missing.append("scheduler.pt is missing, so Trainer skips the optimizer too.")
