"""A checkpoint, or a planned resume, against the launch."""

from collections.abc import Iterator
from pathlib import Path

from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.diagnosis.checkpoints.folders import inspect
from shardcase.preflight import arithmetic
from shardcase.preflight.launch import Launch
from shardcase.results.preflight import Problem, Remark

_PER_RANK = ("sat", "megatron", "deepspeed", "deepspeed-zero")
"""The formats in which each rank loads the file that has its number."""
_UNIVERSAL = (
    "Convert the checkpoint with `python -m deepspeed.checkpoint.ds_to_universal`, and set "
    '"checkpoint": {"load_universal": true}.'
)
_SAME_SET = (
    "Freeze the same parameters as the run that saved, before deepspeed.initialize. To change "
    "them, load the weights alone (load_module_only=True), and start a new optimizer."
)


def described(launch: Launch) -> Checkpoint | None:
    """The folder as `inspect` reads it, or what the options say of one that is not at hand."""
    given = launch.options
    if given.checkpoint:
        checkpoint = inspect(given.checkpoint)
    elif given.checkpoint_tp or given.checkpoint_bits:
        checkpoint = Checkpoint("sat", Path("the checkpoint"))
    else:
        return None
    checkpoint.tensor_parallel = given.checkpoint_tp or checkpoint.tensor_parallel
    if given.checkpoint_bits:
        checkpoint.packing = f"int{given.checkpoint_bits}" if given.checkpoint_bits < 16 else None
    return checkpoint


def check(launch: Launch, checkpoint: Checkpoint | None) -> arithmetic.Findings:
    yield from _planned(launch)
    if not checkpoint:
        return
    for problem in checkpoint.problems:
        yield Problem(
            explanation=f"{checkpoint.path}: {problem}",
            remedy="Fetch or save it again, or load an earlier step. See: shardcase inspect",
        )
    if checkpoint.format in _PER_RANK:
        yield from _degrees(launch, checkpoint)
        yield from _packing(launch, checkpoint)
    if checkpoint.format == "deepspeed-zero" and launch.deepspeed:
        yield from _zero(launch, checkpoint)
    if launch.deepspeed and checkpoint.format == "deepspeed-universal" and not universal(launch):
        yield Problem(
            explanation=f"{checkpoint.path} is a universal checkpoint, and the launch does not "
            "ask for one.",
            remedy='Set "checkpoint": {"load_universal": true}.',
        )


def universal(launch: Launch) -> bool:
    return bool(launch.deepspeed and launch.deepspeed.flag("checkpoint.load_universal"))


def _elastic(launch: Launch) -> bool:
    zero = launch.deepspeed.get("zero_optimization") if launch.deepspeed else None
    return launch.stage < 3 and isinstance(zero, dict) and bool(zero.get("elastic_checkpoint"))


def _planned(launch: Launch) -> arithmetic.Findings:
    given, zero = launch.options, launch.deepspeed and launch.stage
    if given.resume_freeze is not None and set(given.resume_freeze) != set(given.freeze):
        before, after = (
            ", ".join(each) or "nothing" for each in (given.freeze, given.resume_freeze)
        )
        kept = "ZeRO's flat partitions have" if zero else "The optimizer's state has"
        yield Problem(
            explanation=f"The run freezes {before}, and the resume {after}. {kept} the size of "
            "the trainable set that saved, so the load or the first step fails.",
            remedy=_SAME_SET if zero else "Freeze the same parameters, or start a new optimizer.",
        )
    if (ranks := given.resume_world_size) in (None, launch.world_size):
        return
    assert ranks
    dp, rest = divmod(ranks, launch.model_ranks)
    if rest:
        yield Problem(
            explanation=f"The resume's {ranks} ranks are not a multiple of the "
            f"{launch.model_ranks} that hold one model.",
            remedy=f"Resume on {arithmetic.nearest(ranks, lambda n: not n % launch.model_ranks)}.",
        )
        return
    if not any(arithmetic.batch(launch, launch.dp)):
        for problem in arithmetic.batch(launch, dp):
            explanation = f"Resumed on {ranks} ranks: {problem.explanation}"
            yield Problem(explanation=explanation, remedy=problem.remedy)
    if not launch.batch:
        yield Remark(
            f"On {ranks} ranks the batch is {dp}/{launch.dp} of what it was, unless the "
            "micro-batch or the accumulation changes too."
        )
    if zero and not (universal(launch) or _elastic(launch)):
        yield Problem(
            explanation=f"ZeRO stage {launch.stage} saves one partition for each of {launch.dp} "
            f"data-parallel ranks, and {dp} cannot load them.",
            remedy=f"Resume on {launch.world_size} ranks. Or: {_UNIVERSAL}",
        )


def _degrees(launch: Launch, checkpoint: Checkpoint) -> Iterator[Problem]:
    saved = {
        "tp": (checkpoint.tensor_parallel, launch.tp),
        "pp": (checkpoint.pipeline_parallel, launch.pp),
        "ep": (checkpoint.expert_parallel, launch.ep),
    }
    # DeepSpeed has a file for each layer and each expert, whichever rank held it.
    degrees = ["tp"] if checkpoint.format.startswith("deepspeed") else saved
    for name in degrees:
        theirs, ours = saved[name]
        if theirs in (None, ours):
            continue
        assert theirs
        rows = launch.model.size("vocabulary") if name == "tp" else None
        shapes = rows and (
            f" A shard has {rows} / {theirs} = {rows // theirs} rows of the embedding, and a rank "
            f"expects {rows // ours}."
        )
        reshard = f"Reshard the checkpoint from {theirs} to {ours}."
        yield Problem(
            explanation=f"{checkpoint.path} was saved at {name} {theirs}, and the launch has "
            f"{name} {ours}.{shapes or ''}",
            remedy=f"{_UNIVERSAL if checkpoint.zero_stage else reshard} Or use {name} {theirs}.",
        )


def _packing(launch: Launch, checkpoint: Checkpoint) -> Iterator[Problem]:
    bits = launch.options.bits
    wanted = f"int{bits}" if bits and bits < 16 else None
    unsure = checkpoint.packing not in (None, "int4", "int8") and wanted
    if (
        checkpoint.packing == wanted
        or unsure
        or not (launch.options.checkpoint or launch.options.checkpoint_bits)
    ):
        return
    hidden = launch.model.size("hidden")
    widths = [hidden and hidden // (2 if p == "int4" else 1) for p in (checkpoint.packing, wanted)]
    columns = f" A weight has {widths[0]} columns in it, and {widths[1]} in the model."
    yield Problem(
        explanation=f"{checkpoint.path} holds {checkpoint.packing or 'unquantised'} weights, and "
        f"the model is built for {wanted or 'unquantised'} ones.{columns * (len(set(widths)) > 1)}",
        remedy=f"Reshard the unquantised checkpoint first, and then quantise each shard to "
        f"{wanted}. Or load it unquantised and quantise the model afterwards, without "
        "from_quantized_checkpoint."
        if wanted
        else f"Build the model as {checkpoint.packing}, and say so with --bits.",
    )


def _zero(launch: Launch, checkpoint: Checkpoint) -> arithmetic.Findings:
    path, given, stage = checkpoint.path, launch.options, checkpoint.zero_stage
    if universal(launch):
        yield Problem(
            explanation=f"load_universal is set, and {path} is not a universal checkpoint.",
            remedy=_UNIVERSAL,
        )
    elif stage and launch.stage and (stage == 3) != (launch.stage == 3):
        yield Problem(
            explanation=f"{path} was saved at ZeRO stage {stage}, whose partitions stage "
            f"{launch.stage} cannot read.",
            remedy=f"Use stage {stage}, or start a new run from the weights of zero_to_fp32.py.",
        )
    elif launch.stage and checkpoint.world_size and not _elastic(launch):
        shards = (checkpoint.tensor_parallel or 1) * (checkpoint.pipeline_parallel or 1)
        if (dp := checkpoint.world_size // shards) != (ours := launch.dp * launch.sp):
            yield Problem(
                explanation=f"{path} has ZeRO partitions for {dp} data-parallel ranks, and the "
                f"launch has {ours}.",
                remedy=f"Launch on {dp * launch.tp * launch.pp} ranks. Or: {_UNIVERSAL}",
            )
    if not (saved := checkpoint.trainable_elements):
        return
    if given.trainable and given.trainable != saved:
        yield Problem(
            explanation=f"{path} has optimizer state for {saved:,} trainable elements, and the "
            f"launch trains {given.trainable:,}. The load or the first step fails.",
            remedy=_SAME_SET,
        )
    whole = 0 if given.trainable or given.freeze else sum(launch.model.parameters() or ())
    if whole and (saved < whole / 2) != bool(given.lora_rank):
        trains = "an adapter" if given.lora_rank else f"all of about {whole:,}"
        yield Remark(
            f"{path} has optimizer state for {saved:,} trainable elements, and the launch "
            f"seems to train {trains}. A resume needs the same set. --trainable checks it."
        )
