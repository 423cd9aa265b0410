"""Whether the files that a run saved can be read, and hold the reference's whole model."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from shardcase._support.wording import counted, some
from shardcase.diagnosis.checkpoints import safetensors_file, torch_file
from shardcase.diagnosis.checkpoints.formats import distributed
from shardcase.diagnosis.checkpoints.metadata import Damaged
from shardcase.errors import BadInput
from shardcase.results.verification import Divergence
from shardcase.tracing.afterwards.answers import FileComparison, SavedFile, SavedTensor
from shardcase.verify.evidence import Reference, Trace
from shardcase.verify.findings import diverged
from shardcase.verify.tolerance import Tolerance

_FEW_MISSING = 1e-3
"""A shard may hold fewer elements of a tensor than it takes to recognise them."""


def damage(saved: SavedFile) -> str | None:
    """What `inspect`'s readers find wrong with a file. They run none of its code."""
    path = Path(saved.copy)
    try:
        if saved.format == "torch":
            torch_file.read_saved(path)
        elif saved.format == "safetensors":
            safetensors_file.read_header(path)
        elif saved.format == "distributed" and (checkpoint := distributed.describe(path)):
            return " ".join(checkpoint.missing) or None
    except Damaged as error:
        return f"It {error}."
    except BadInput:  # its metadata is past the readers' limits
        return None
    return None


def damaged(
    theirs: Sequence[SavedFile], ours: Sequence[SavedFile], leg: Trace
) -> Divergence | None:
    """A file that is broken in the reference as well is no fault of the run's."""
    by_name = {saved.name: saved for saved in theirs}
    for saved in ours:
        wanted, problem = by_name.get(saved.name), damage(saved)
        if wanted is not None and (wanted.format == "other" or damage(wanted)):
            continue
        if wanted is not None and saved.format == "other":
            problem = "It is empty or overwritten, and the reference's holds tensors."
        if problem:
            explanation = [problem]
            if len(saved.ranks) > 1:
                explanation.append("Several ranks write this one file.")
            ranks = saved.ranks or leg.ranks
            return diverged(leg.stop - 1, "saved-file", [saved.name], ranks, 1.0, 0.0, *explanation)
    return None


def check(
    reference: Reference,
    leg: Trace,
    ours: Sequence[SavedFile],
    compared: FileComparison,
    tolerance: Tolerance,
) -> Divergence | None:
    """`leg` is the run's last."""
    allowed = {id(t): _allowed(t, reference, leg, tolerance) for t in compared.tensors}
    wrong = [t for t in compared.tensors if not _is_kept(t, allowed[id(t)], leg)]
    if not wrong:
        return None
    first = wrong[0]
    keys = [tensor.key for tensor in wrong if tensor.file == first.file]
    total = sum(tensor.file == first.file for tensor in compared.tensors)
    file = first.run_file or first.file
    explanation = [
        f"The run's files do not hold {len(keys)} of the {counted(total, 'tensor')} of the model "
        f"in the reference's {first.file}: {some(keys)}.",
        _how(first, compared),
    ]
    ranks = next((saved.ranks for saved in ours if saved.name == file and saved.ranks), leg.ranks)
    error = first.error or first.missing or 1.0
    return diverged(
        leg.stop - 1, "saved-file", [file, *keys], ranks, error, allowed[id(first)], *explanation
    )


def _allowed(tensor: SavedTensor, reference: Reference, leg: Trace, tolerance: Tolerance) -> float:
    least = max(tensor.spacing / 8, tolerance.stored(reference, leg))
    if tensor.is_buffer:
        return max(least, tolerance.computed())
    return least


def _is_kept(tensor: SavedTensor, allowed: float, leg: Trace) -> bool:
    if tensor.missing is not None and tensor.missing <= _FEW_MISSING:
        return True
    if tensor.error is None:
        # A buffer of another shape is a cache, or this rank's slice, and was compared as a buffer.
        return tensor.is_buffer and tensor.run_shape is not None
    # A run that computes in half precision may save in it too.
    if tensor.rounded_error is not None and tensor.spacing < tensor.run_spacing <= leg.spacing:
        return tensor.rounded_error <= max(allowed, tensor.run_spacing / 8)
    return tensor.error <= allowed


def _how(tensor: SavedTensor, compared: FileComparison) -> str:
    if not compared.holding_models:
        return "The run saved no part of the model."
    if tensor.run_shape is None:
        return f"{tensor.key} is not in them."
    if tensor.run_shape != tensor.shape:
        return (
            f"{tensor.key} has the shape {tensor.run_shape} and not {tensor.shape}, and "
            f"{tensor.missing or 0:.0%} of its values are in no file: the shards were not gathered."
        )
    if tensor.run_dtype != tensor.dtype:
        return (
            f"{tensor.key} was saved in {tensor.run_dtype}, and the reference's in {tensor.dtype}."
        )
    return f"{tensor.key} has other values: it is of another step, or its shards are out of order."


def unreadable(files: Sequence[SavedFile], compared: FileComparison | None) -> list[str]:
    """The names of the files that may hold a model, and that we cannot read."""
    names = [saved.name for saved in files if saved.format == "other"]
    if compared is not None:
        names += compared.unreadable
    return sorted(set(names), key=lambda name: PurePath(name).parts)
