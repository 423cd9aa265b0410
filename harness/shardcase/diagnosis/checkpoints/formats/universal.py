"""DeepSpeed's universal checkpoints: the model files, and a folder for each parameter."""

import re
from math import prod
from pathlib import Path
from typing import Any

from shardcase.diagnosis.checkpoints.deepspeed_layers import trainable
from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.formats.zero import MODEL
from shardcase.diagnosis.checkpoints.metadata import attempt, count, degree, label, matching, table
from shardcase.diagnosis.checkpoints.tensors import Tensor, record_storage
from shardcase.diagnosis.checkpoints.torch_file import named_tensors, read_saved, read_torch_file

ORDER = 5

_STATES = ("fp32.pt", "exp_avg.pt", "exp_avg_sq.pt")
_GLOBAL = "optimizer_state.pt"
_ANY = re.compile(r"[^.].*")


def describe(folder: Path) -> Checkpoint | None:
    zero = folder / "zero"
    model_files = matching(MODEL, folder)
    converted = (zero / _GLOBAL).exists() or any(zero.glob("*/fp32.pt"))
    # Without zero/, only its name or its tracker tells it from a step that lost its shards.
    tracked = (folder.parent / "latest_universal").exists() and not (
        folder.parent / "latest"
    ).exists()
    named = (tracked or "universal" in folder.name) and not any(folder.glob("*_optim_states.pt"))
    if not converted and not (named and model_files):
        return None
    # Nothing is split any more, so a load may have any number of ranks.
    checkpoint = Checkpoint("deepspeed-universal", folder, world_size=1, tensor_parallel=1)
    states = []
    for match in model_files:
        state = attempt(read_torch_file, folder / match[0], checkpoint.missing)
        if state is not None and not int(match[2] or 0):
            states.append(state)
    first = states[0] if states else {}
    _check_model_files(checkpoint, model_files, first)
    checkpoint.agreed("the step", (count(state.get("global_steps")) for state in states))
    stage = table(table(first.get("ds_config")).get("zero_optimization")).get("stage")
    checkpoint.zero_stage = count(stage, 3)
    if version := label(first.get("ds_version")):
        checkpoint.writer = f"deepspeed {version}"
    record_storage(checkpoint, named_tensors(first.get("module")))
    attempt(read_torch_file, zero / _GLOBAL, checkpoint.missing, f"zero/{_GLOBAL}")
    shapes = {n: s for state in states for group in trainable(state) for n, s in group.items()}
    if not shapes:
        checkpoint.unchecked.append("No model file lists the parameters that zero/ should hold.")
    sliced = table(first.get("checkpoint_parallel_dimensions")).get("tp_degree")
    _check_parameters(checkpoint, shapes, exact=(sliced or first.get("mp_world_size")) == 1)
    if first.get("frozen_param_shapes"):
        checkpoint.unchecked.append(
            "The model has frozen parameters, which a universal load may leave as they were built."
        )
    return checkpoint


def _check_model_files(
    checkpoint: Checkpoint, files: list[re.Match[str]], state: dict[Any, Any]
) -> None:
    """Require the model files of the run that was converted. ZeRO-3 has one for each rank."""
    if not files:
        checkpoint.missing.append("Every model file (*mp_rank_00_model_states.pt) is missing.")
        return
    slices = max(count(state.get("mp_world_size"), 1000) or 0, *(int(f[3]) + 1 for f in files))
    leads = [""]
    if files[0][1]:
        ranks = min(degree(state.get("dp_world_size")) or 1, 10**6 // slices)
        leads = [f"zero_pp_rank_{rank}_" for rank in range(ranks)]
    expected = (f"{lead}mp_rank_{mp:02}_model_states.pt" for lead in leads for mp in range(slices))
    checkpoint.require("model files", expected, {file[0] for file in files})


def _check_parameters(
    checkpoint: Checkpoint, shapes: dict[str, tuple[int, ...]], exact: bool
) -> None:
    """`exact` is whether `shapes` are those of whole parameters, and not of slices."""
    zero = checkpoint.path / "zero"
    folders = []
    if zero.is_dir():
        folders = [m[0] for m in matching(_ANY, zero) if (zero / m[0]).is_dir()]
    held = {
        name: {m[0] for m in matching(_ANY, zero / name) if m[0].endswith(".pt")}
        for name in folders
    }
    checkpoint.require(
        "parameters' folders", (f"zero/{n}" for n in shapes), {f"zero/{n}" for n in held}
    )
    trained = [name for name in shapes if name in held]
    # Only some stages and releases save a step for each parameter.
    kinds = list(_STATES)
    if any("step.pt" in held[name] for name in trained):
        kinds.append("step.pt")
    present = {f"zero/{name}/{file}" for name, files in held.items() for file in files}
    checkpoint.require("states", (f"zero/{n}/{kind}" for n in trained for kind in kinds), present)
    total, other = 0, []
    for name, files in held.items():
        sizes = set()
        for file in sorted(files):
            place = f"zero/{name}/{file}"
            saved = attempt(read_saved, checkpoint.path / place, checkpoint.missing, place)
            tensor = table(saved).get("param", saved)
            if file in _STATES and isinstance(tensor, Tensor):
                sizes.add(tensor.elements)
                # A vocabulary is saved without its padding.
                if exact and name in shapes and not table(saved).get("vocab_tensor"):
                    sizes.add(prod(shapes[name]))
        if name in shapes:
            total += max(sizes, default=0)
        if len(sizes) > 1:
            other.append(f"{name} ({some(sorted(sizes))})")
    if other:
        checkpoint.disagreements.append(f"Parameters and states differ in size: {some(other)}.")
    if total and not checkpoint.missing:
        checkpoint.trainable_elements = total
