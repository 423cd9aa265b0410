"""`preflight`: a launch, tested from its files."""

from pathlib import Path
from typing import Annotated, Any

import typer

from shardcase.cli import _shared as shared
from shardcase.cli._shared import Strings, option
from shardcase.preflight import command, frameworks, reading
from shardcase.preflight.environment import Where
from shardcase.preflight.launch import Dtype, Options
from shardcase.reporting.preflight import text

_MOST = 10**13


def _count(flag: str, text: str, panel: str) -> Any:
    return option(flag, "N", text, min=1, max=_MOST, rich_help_panel=panel)


def _degree(flag: str, text: str) -> Any:
    return option(flag, "N", text, min=1, max=10**7)


def _script(flag: str, metavar: str | None, text: str) -> Any:
    return option(flag, metavar, text, rich_help_panel=_SCRIPT)


_SCRIPT, _RESUME = "What the training script decides", "Checkpoints"
Count = int | None


def preflight(
    model: Annotated[Path, option("--model", "PATH", "A config.json, or the folder that has it.")],
    deepspeed: shared.DeepSpeedFile = None,
    accelerate: shared.AccelerateFile = None,
    world_size: shared.WorldSize = None,
    tp: shared.Tp = None,
    pp: shared.Pp = None,
    ep: shared.Ep = None,
    etp: Annotated[Count, _degree("--etp", "The ranks that cut one expert. Default: tp.")] = None,
    sp: Annotated[Count, _degree("--sp", "The sequence-parallel (Ulysses) degree.")] = None,
    cp: Annotated[Count, _degree("--cp", "The context-parallel degree.")] = None,
    framework: Annotated[
        str | None,
        _script("--framework", "NAME[==RELEASE]", f"One of: {', '.join(frameworks.names())}."),
    ] = None,
    batch: Annotated[Count, _count("--batch", "The global batch.", _SCRIPT)] = None,
    micro_batch: Annotated[Count, _count("--micro-batch", "For one rank.", _SCRIPT)] = None,
    accumulation: Annotated[Count, _count("--accumulation", "Its steps.", _SCRIPT)] = None,
    dtype: Annotated[Dtype | None, _script("--dtype", None, 'For "auto".')] = None,
    distributed_optimizer: Annotated[
        bool, _script("--distributed-optimizer", None, "Megatron shards the optimizer.")
    ] = False,
    bits: Annotated[Count, _count("--bits", "Quantised before the load.", _SCRIPT)] = None,
    lora_rank: Annotated[Count, _count("--lora-rank", "Only an adapter trains.", _SCRIPT)] = None,
    freeze: Annotated[
        Strings, _script("--freeze", "TEXT", "Parameters with it in their name.")
    ] = None,
    trainable: Annotated[Count, _count("--trainable", "Trainable elements.", _SCRIPT)] = None,
    checkpoint: Annotated[
        Path | None, option("--checkpoint", "DIR", "What it loads.", rich_help_panel=_RESUME)
    ] = None,
    checkpoint_tp: Annotated[
        Count, _count("--checkpoint-tp", "The shards of one that is not at hand.", _RESUME)
    ] = None,
    checkpoint_bits: Annotated[
        Count, _count("--checkpoint-bits", "And the bits of its weights.", _RESUME)
    ] = None,
    resume_world_size: Annotated[
        Count, _count("--resume-world-size", "The ranks of a later resume.", _RESUME)
    ] = None,
    resume_freeze: Annotated[
        Strings,
        option("--resume-freeze", "TEXT", "--freeze for it. '' is none.", rich_help_panel=_RESUME),
    ] = None,
    gpu_memory: Annotated[
        float | None, option("--gpu-memory", "GIB", "Needing more is a problem.", min=0)
    ] = None,
    trust_remote_code: Annotated[
        bool, option("--trust-remote-code", None, "Run the code in the model's folder.")
    ] = False,
    arithmetic_only: Annotated[bool, option("--arithmetic-only", None, "Start no rank.")] = False,
    script: Annotated[Path | None, option("--script", "FILE", "Write the miniature here.")] = None,
    python: Annotated[
        str | None, option("--python", "PATH", "Default: the active one, if it has the libraries.")
    ] = None,
    given: shared.With = None,
    device: shared.Device = "auto",
    timeout: Annotated[int, option("--timeout", "SECONDS", "For each launch.", min=1)] = 300,
    out: shared.Out = None,
    as_json: shared.JsonFlag = False,
) -> None:
    """Test a launch from its files: the arithmetic, then a miniature on the real libraries."""
    options = Options(
        model,
        deepspeed,
        accelerate,
        world_size,
        tp,
        pp,
        ep,
        etp=etp,
        sp=sp,
        cp=cp,
        framework=framework,
        batch=batch,
        micro_batch=micro_batch,
        accumulation=accumulation,
        dtype=dtype,
        distributed_optimizer=distributed_optimizer,
        bits=bits,
        lora_rank=lora_rank,
        freeze=[*filter(None, freeze or ())],
        trainable=trainable,
        checkpoint=checkpoint,
        checkpoint_tp=checkpoint_tp,
        checkpoint_bits=checkpoint_bits,
        resume_world_size=resume_world_size,
        resume_freeze=resume_freeze and [*filter(None, resume_freeze)],
        gpu_memory=gpu_memory,
        trust_remote_code=trust_remote_code,
    )
    folder = command.preflight(
        reading.read(options),
        Where(python, given or (), device, timeout),
        shared.say,
        arithmetic_only=arithmetic_only,
        script=script,
        out=out,
    )
    shared.answer(as_json, folder.json(), text(folder.published()))
    raise typer.Exit(folder.document.exit_code())
