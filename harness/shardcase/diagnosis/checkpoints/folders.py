"""From the path that a user gives, a root, a step's folder or a file, to a description."""

import os
import re
from pathlib import Path

from shardcase.diagnosis.checkpoints import formats, lone_files, model_config, steps, training_state
from shardcase.diagnosis.checkpoints.description import Checkpoint, some
from shardcase.diagnosis.checkpoints.metadata import matching, read_settings, sequence
from shardcase.errors import BadInput

# What accelerate, and so Trainer, names the folders of FSDP, DeepSpeed and Megatron.
_NESTED = re.compile(r"(pytorch_model(?:_fsdp)?|optimizer)(_\d+)?")
_OTHER_WEIGHTS = re.compile(r".*\.(gguf|ggml|onnx|h5|msgpack|npz|mlmodel|engine)")
_NOTHING = "holds no mp_rank_* shards, ZeRO states, or .safetensors, .bin or .distcp weights."
_WEIGHTLESS = re.compile(r"Scheduler|Tokenizer|Processor|FeatureExtractor|Guid")
# Only the save of a whole model writes these, where a script may write config.json by itself.
_OF_A_SAVED_MODEL = ("training_args.bin", "generation_config.json", "adapter_config.json")


def inspect(path: Path) -> Checkpoint:
    """Describe a checkpoint. Damage is reported in the result, and only a wrong path raises."""
    if not os.path.lexists(path):
        raise BadInput(f"{path} does not exist.")
    try:
        if path.is_dir():
            return _inspect_folder(path)
        if not lone_files.WEIGHTS.fullmatch(path.name):
            raise BadInput(f"{path} is not a file of weights. Give the folder that holds it.")
        return lone_files.describe_file(path)
    except OSError as error:
        place = error.filename or path
        return Checkpoint("unknown", path, missing=[f"{place} cannot be read ({error.strerror})."])


def _inspect_folder(folder: Path) -> Checkpoint:
    """The folder's own save if it has one, and otherwise its newest step."""
    saved_steps = steps.untracked(folder)
    if checkpoint := _saved_in(folder, is_run=bool(saved_steps)):
        if saved_steps:
            checkpoint.notes.append(
                f"This is the folder's own model. To check a step to resume from, give its path: "
                f"{some(reversed(saved_steps))}."
            )
        return checkpoint
    if saved_steps:
        return _newest_step(folder, saved_steps)
    raise _no_checkpoint(folder)


def _newest_step(run: Path, saved_steps: list[Path]) -> Checkpoint:
    """A run's folder stands for the step that it would resume from, even if that one is broken."""
    *older, newest = saved_steps
    checkpoint = _saved_in(newest, is_run=False)
    if not checkpoint:
        problem = f"The latest step, {newest.name}, holds no checkpoint files."
        checkpoint = Checkpoint("unknown", newest, missing=[problem])
    if older:
        names = some(step.name for step in reversed(older))
        checkpoint.notes.append(f"This is the newest step. The older ones were not read: {names}.")
    if _lost_weights(run, []):
        checkpoint.unchecked.append(
            f"{run} has a config.json but no weights of its own. If a final model was saved "
            "there, it is lost."
        )
    return checkpoint


def _saved_in(folder: Path, is_run: bool) -> Checkpoint | None:
    """All that one save left in a folder, or None where there is no sign of one.

    A save may have several parts: Trainer keeps the gathered weights beside the ZeRO step.
    """
    own = Checkpoint("unknown", folder)
    weights = formats.describe(folder)
    parts = steps.tracked(folder, own, has_weights=weights is not None)
    parts += _nested(folder, own.missing, {part.path for part in parts})
    if not (weights or parts or own.missing):
        if is_run and not any((folder / name).exists() for name in _OF_A_SAVED_MODEL):
            return None
        if not is_run and _checkpoints_below(folder):
            return None
        weights = lone_files.describe(folder)
    if weights:
        parts.append(weights)
    elif lost := _lost_weights(folder, parts):
        own.missing.append(lost)
    if not parts and not own.missing:
        return None
    # The first part gives the facts, and every part its findings.
    checkpoint = parts[0] if parts else Checkpoint("unknown", folder)
    if not weights and checkpoint.zero_stage in (0, 1, 2) and (folder / "config.json").exists():
        checkpoint.unchecked.append("There is a config.json, but no model.safetensors beside it.")
    for part in parts[1:]:
        if part.path == folder:
            checkpoint.include(part)
        else:
            checkpoint.include(part, f"{part.path.name}: ")
    checkpoint.missing[:0] = own.missing
    checkpoint.notes += own.notes
    training_state.check(checkpoint, folder)
    return checkpoint


def _nested(root: Path, problems: list[str], seen: set[Path]) -> list[Checkpoint]:
    """accelerate's folders, the models first, and the components of a diffusers pipeline."""
    names = [match[0] for match in reversed(matching(_NESTED, root)) if (root / match[0]).is_dir()]
    components = root / "model_index.json"
    if (root / "scheduler/scheduler_config.json").exists() and not os.path.lexists(components):
        problems.append(f"{components.name} is missing.")
    for name, entry in read_settings(components, problems).items():
        match sequence(entry):
            case [str(), str(kind)] if name.isidentifier():
                if not (root / name).is_dir():
                    problems.append(f"model_index.json lists {name}, but there is no such folder.")
                elif not _WEIGHTLESS.search(kind):
                    names.append(name)
                else:
                    model_config.read(part := Checkpoint("unknown", root / name))
                    problems += [f"{name}: {problem}" for problem in part.problems]
                    if not any(part.path.glob("*config.json")):
                        problems.append(f"{name} holds no configuration.")
    parts = []
    for folder in (root / name for name in names if root / name not in seen):
        if described := formats.describe(folder):
            # These share a root, so each finding says whose it is.
            part = described.facts(root)
            part.include(described, f"{folder.name}: ")
            parts.append(part)
        else:
            problems.append(f"{folder.name} holds no checkpoint files.")
    return parts


def _lost_weights(root: Path, parts: list[Checkpoint]) -> str | None:
    """What says that this folder had weights, where it has none."""
    names = {path.name for path in root.iterdir()}
    if parts:
        if "optimizer_0" in names and not any(name.startswith("pytorch_model") for name in names):
            return "There is an optimizer_0, but pytorch_model_fsdp_0 is missing."
        return None
    if matching(_OTHER_WEIGHTS, root):
        return None
    config = read_settings(root / "config.json", [])
    if "adapter_config.json" in names:
        return "There is an adapter_config.json, but adapter_model.safetensors is missing."
    if config.keys() & {"model_type", "_class_name"} or matching(training_state.STATE, root):
        return "The weights are missing: there is no model.safetensors or pytorch_model.bin."
    return None


def _checkpoints_below(folder: Path) -> list[str]:
    signs = ("latest*", "*.safetensors", "*_model*.bin", "*mp_rank_*", "*.distcp", "*_fsdp_0")
    files = (file for sign in (*signs, "checkpoint-[0-9]*") for file in folder.glob(f"*/{sign}"))
    return sorted({str(file.parent) for file in files})


def _no_checkpoint(folder: Path) -> BadInput:
    if below := _checkpoints_below(folder):
        return BadInput(f"{folder} {_NOTHING} Give one of its sub-folders: {some(below)}.")
    return BadInput(f"{folder} {_NOTHING}")
