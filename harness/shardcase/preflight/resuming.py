"""A checkpoint, or a planned resume, against the launch: the rules that every framework has."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.preflight import arithmetic
from shardcase.preflight.findings import Findings, Remark
from shardcase.preflight.framework import Framework
from shardcase.preflight.launch import Launch
from shardcase.results.preflight import Problem

_PER_RANK = ("sat", "megatron", "deepspeed", "deepspeed-zero")
"""The formats in which each rank loads the file that has its number."""
TO_UNIVERSAL = (
    "Convert the checkpoint with `python -m deepspeed.checkpoint.ds_to_universal`, and set "
    '"checkpoint": {"load_universal": true}.'
)


def described(launch: Launch, engine: Framework) -> Checkpoint | None:
    """The folder as `inspect` reads it, or what the options say of one that is not at hand."""
    given = launch.options
    if given.checkpoint:
        from shardcase.diagnosis.checkpoints.folders import inspect  # slow, and seldom needed

        checkpoint = inspect(engine.loaded_step(launch, given.checkpoint))
    elif given.checkpoint_tp or given.checkpoint_bits:
        checkpoint = Checkpoint("sat", Path("the checkpoint"))
    else:
        return None
    checkpoint.tensor_parallel = given.checkpoint_tp or checkpoint.tensor_parallel
    if given.checkpoint_bits:
        checkpoint.packing = _packing(given.checkpoint_bits)
    return checkpoint


def resized(launch: Launch) -> Launch | None:
    """The launch as it is resumed, if that is on another number of ranks."""
    ranks = launch.options.resume_world_size
    if ranks is None or ranks == launch.world_size:
        return None
    return replace(launch, world_size=ranks)


def check(launch: Launch, engine: Framework, checkpoint: Checkpoint | None) -> Findings:
    yield from _frozen_set(launch)
    if later := resized(launch):
        yield from _other_ranks(launch, later, engine)
    if not checkpoint:
        return
    for problem in checkpoint.problems:
        yield Problem(
            explanation=f"{checkpoint.path}: {problem}",
            remedy="Fetch or save it again, or load an earlier step. See: shardcase inspect",
        )
    if checkpoint.format in _PER_RANK:
        yield from _degrees(launch, checkpoint)
        if launch.options.checkpoint or launch.options.checkpoint_bits:
            yield from _same_packing(launch, checkpoint)


def _frozen_set(launch: Launch) -> Iterator[Problem]:
    before, after = launch.options.freeze, launch.options.resume_freeze
    if after is None or set(after) == set(before):
        return
    remedy = "Freeze the same parameters, or start a new optimizer."
    if launch.deepspeed:
        remedy = f"{remedy} For a new one, load the weights alone (load_module_only=True)."
    yield Problem(
        explanation=f"The run freezes {', '.join(before) or 'nothing'}, and the resume "
        f"{', '.join(after) or 'nothing'}. The optimizer's state has the size of the trainable set "
        "that saved, so the load or the first step fails.",
        remedy=remedy,
    )


def _other_ranks(launch: Launch, later: Launch, engine: Framework) -> Findings:
    ranks, together = later.world_size, launch.model_ranks
    if ranks % together:
        yield Problem(
            explanation=f"The resume's {ranks} ranks are not a multiple of the {together} that "
            "hold one model.",
            remedy=f"Resume on {arithmetic.multiples(ranks, together)}.",
        )
        return
    if not any(engine.check_batch(launch)):
        for found in engine.check_batch(later):
            if isinstance(found, Problem):
                explanation = f"Resumed on {ranks} ranks: {found.explanation}"
                yield Problem(explanation=explanation, remedy=found.remedy)
    if not launch.batch:
        yield Remark(
            f"On {ranks} ranks the batch is {later.dp}/{launch.dp} of what it was, unless the "
            "micro-batch or the accumulation changes too."
        )


def _degrees(launch: Launch, checkpoint: Checkpoint) -> Iterator[Problem]:
    degrees = {"tp": (checkpoint.tensor_parallel, launch.tp)}
    # DeepSpeed has a file for each layer and each expert, whichever rank held it.
    if not checkpoint.format.startswith("deepspeed"):
        degrees["pp"] = checkpoint.pipeline_parallel, launch.pp
        degrees["ep"] = checkpoint.expert_parallel, launch.ep
    rows = launch.model.size("vocabulary")
    for name, (saved, ours) in degrees.items():
        if saved is None or saved == ours:
            continue
        text = f"{checkpoint.path} was saved at {name} {saved}, and the launch has {name} {ours}."
        if name == "tp" and rows:
            text += (
                f" A shard has {rows} / {saved} = {rows // saved} rows of the embedding, and a "
                f"rank expects {rows // ours}."
            )
        remedy = f"Reshard the checkpoint from {saved} to {ours}."
        if checkpoint.zero_stage:
            remedy = TO_UNIVERSAL
        yield Problem(explanation=text, remedy=f"{remedy} Or use {name} {saved}.")


def _packing(bits: int | None) -> str | None:
    if bits and bits < 16:
        return f"int{bits}"
    return None


def _same_packing(launch: Launch, checkpoint: Checkpoint) -> Iterator[Problem]:
    saved, wanted = checkpoint.packing, _packing(launch.options.bits)
    if saved == wanted:
        return
    if wanted and saved not in (None, "int4", "int8"):  # it may be that many bits, by another name
        return
    text = (
        f"{checkpoint.path} holds {saved or 'unquantised'} weights, and the model is built for "
        f"{wanted or 'unquantised'} ones."
    )
    hidden = launch.model.size("hidden")
    if hidden and saved == "int4":
        text += f" A weight has {hidden // 2} columns in it, and {hidden} in the model."
    elif hidden and wanted == "int4":
        text += f" A weight has {hidden} columns in it, and {hidden // 2} in the model."
    remedy = f"Build the model as {saved}, and say so with --bits."
    if wanted:
        remedy = (
            f"Reshard the unquantised checkpoint first, and then quantise each shard to {wanted}. "
            "Or load it unquantised and quantise the model afterwards, without "
            "from_quantized_checkpoint."
        )
    yield Problem(explanation=text, remedy=remedy)
