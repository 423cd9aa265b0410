"""What DeepSpeed can resume from: ZeRO's partitions fit only the layout that saved them."""

from collections.abc import Iterator
from pathlib import Path

from shardcase._support.files import read_text
from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.preflight.findings import Findings, Remark
from shardcase.preflight.frameworks.deepspeed.settings import Settings
from shardcase.preflight.resuming import TO_UNIVERSAL, resized
from shardcase.results.preflight import Problem

_WEIGHTS_ALONE = "load the weights alone (load_module_only=True), and start a new optimizer"


def loaded_step(settings: Settings, folder: Path) -> Path:
    """A converted checkpoint's root has two trackers, and DeepSpeed follows only one of them."""
    if not (folder / "latest_universal").is_file():
        return folder
    tracker = folder / "latest"
    if settings.universal:
        tracker = folder / "latest_universal"
    if tracker.is_file() and (tag := read_text(tracker).strip()) and (folder / tag).is_dir():
        return folder / tag
    return folder


def check(settings: Settings, checkpoint: Checkpoint | None) -> Findings:
    launch, later = settings.launch, resized(settings.launch)
    # elastic_checkpoint does not lift this: it loads no optimizer state on other ranks.
    if later and later.copies != launch.copies and settings.stage and not settings.universal:
        yield Problem(
            explanation=f"ZeRO stage {settings.stage} saves one partition for each of "
            f"{launch.copies} data-parallel ranks, and {later.copies} cannot load them.",
            remedy=f"Resume on {launch.world_size} ranks. Or: {TO_UNIVERSAL}",
        )
    if not checkpoint:
        return
    if checkpoint.format == "deepspeed-universal" and not settings.universal:
        yield Problem(
            explanation=f"{checkpoint.path} is a universal checkpoint, and the launch does not "
            "ask for one.",
            remedy='Set "checkpoint": {"load_universal": true}.',
        )
    if checkpoint.format in ("deepspeed", "deepspeed-zero"):
        yield from _partitions(settings, checkpoint)
        yield from _trainable(settings, checkpoint)


def _partitions(settings: Settings, checkpoint: Checkpoint) -> Iterator[Problem]:
    launch, path, stage = settings.launch, checkpoint.path, settings.stage
    saved = checkpoint.zero_stage
    if saved is None and checkpoint.format == "deepspeed":
        saved = 0
    if settings.universal:
        yield Problem(
            explanation=f"load_universal is set, and {path} is not a universal checkpoint.",
            remedy=TO_UNIVERSAL,
        )
    elif saved is not None and _layout(saved) != _layout(stage):
        otherwise = _WEIGHTS_ALONE
        if 3 in (saved, stage):
            otherwise = "start a new run from its weights"
        if saved == 3:
            otherwise += ", which zero_to_fp32.py gathers"
        yield Problem(
            explanation=f"{path} was saved at ZeRO stage {saved}, and stage {stage} cannot read "
            "its optimizer's state.",
            remedy=f"Use stage {saved}, or {otherwise}.",
        )
    elif stage and checkpoint.world_size:
        slices = (checkpoint.tensor_parallel or 1) * (checkpoint.pipeline_parallel or 1)
        partitions = checkpoint.world_size // slices
        if partitions != launch.copies:
            yield Problem(
                explanation=f"{path} has ZeRO partitions for {partitions} data-parallel ranks, "
                f"and the launch has {launch.copies}.",
                remedy=f"Launch on {partitions * launch.tp * launch.pp} ranks. Or: {TO_UNIVERSAL}",
            )


def _layout(stage: int) -> int:
    """Stages 1 and 2 save the same files."""
    if stage == 2:
        return 1
    return stage


def _trainable(settings: Settings, checkpoint: Checkpoint) -> Findings:
    given, saved = settings.launch.options, checkpoint.trainable_elements
    if not saved or checkpoint.format != "deepspeed-zero":
        return
    held = f"{checkpoint.path} has optimizer state for {saved:,} trainable elements, and the launch"
    if given.trainable and given.trainable != saved:
        yield Problem(
            explanation=f"{held} trains {given.trainable:,}. The load or the first step fails.",
            remedy="Freeze the same parameters as the run that saved, before deepspeed.initialize. "
            f"To change them, {_WEIGHTS_ALONE}.",
        )
    parameters = settings.launch.model.parameters()
    if given.trainable or given.freeze or not parameters:
        return
    advice = "A resume needs the same set. --trainable checks it."
    saved_an_adapter = saved < parameters.total / 2
    if given.lora_rank and not saved_an_adapter:
        yield Remark(f"{held} seems to train an adapter. {advice}")
    elif saved_an_adapter and not given.lora_rank:
        yield Remark(f"{held} seems to train all of about {parameters.total:,}. {advice}")
