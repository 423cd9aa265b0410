"""Why two of ZeRO's flat partitions differ in length: other ranks, or other parameters.

A partition is the trainable elements over the ranks, so either changes its length, and the error
is the same. Where it was raised, and the checkpoint, tell them apart.
"""

from dataclasses import dataclass
from fractions import Fraction

from shardcase.diagnosis import context
from shardcase.diagnosis.findings import Evidence, Weight
from shardcase.diagnosis.log import Log
from shardcase.diagnosis.wording import Wording

_LENGTHS = (
    Wording(
        "The size of tensor a ({a:int}) must match the size of tensor b ({b:int}) "
        "at non-singleton dimension 0"
    ),
    Wording("output with shape [{a:int}] doesn't match the broadcast shape [{b:int}]"),
)
_FUSED = Wording("RuntimeError: Size mismatch")
WORDINGS = (*_LENGTHS, _FUSED)

_OPTIMIZERS = ("torch/optim/", "deepspeed/ops/adam/", "deepspeed/ops/lion/", "apex/optimizers/")
_STEPS = ("stage_1_and_2.py:step", "stage3.py:step", "deepspeed/runtime/engine.py:step")
_FLAT = 100_000
"""Without a traceback, only a length too great for a batch or a sequence suggests a partition."""
_MAX_RANKS = 1024
_SETTLE = (
    "Comparing this run's ranks and trainable parameters with `shardcase inspect DIR` settles it."
)


@dataclass(frozen=True)
class Partitions:
    """How well each of the two causes fits. None rules it out."""

    explanation: str
    world_size: Weight | None
    trainable_set: Weight | None


def read_partitions(evidence: Evidence) -> Partitions | None:
    """The two causes, weighed, if the log shows flat partitions of different lengths."""
    log = evidence.log
    lengths = [sorted((int(f["a"]), int(f["b"]))) for f in log.said(*_LENGTHS)]
    small, large = max((pair for pair in lengths if pair[0]), default=(0, 0))
    stepping = any(map(log.passed_through, (*_OPTIMIZERS, *_STEPS)))
    loading = log.passed_through("deepspeed/runtime/engine.py:load_checkpoint") or any(
        log.passed_through(f"{file}:{function}")
        for file in ("deepspeed/runtime/engine.py", "stage_1_and_2.py", "stage3.py")
        for function in ("_load_", "load_", "_rigid_load", "_restore_")
    )
    zero = evidence.checkpoint is not None and bool(evidence.checkpoint.groups)
    deepspeed = zero or context.uses_deepspeed(log)
    if large:
        bare = not log.frames and (deepspeed or small >= _FLAT)
        if not (loading or (stepping and deepspeed) or bare):
            return None
        seen = f"Two flat partitions differ in length: {large} / {small} = {large / small:.4g}."
    elif log.said(_FUSED) and stepping:
        seen = "A fused optimizer was given weights and moments of different lengths."
    else:
        return None
    if settled := _by_checkpoint(evidence, small, large, stepping and not loading):
        return Partitions(
            f"{seen} {settled.explanation}", settled.world_size, settled.trainable_set
        )
    reason, world_size, trainable_set = _by_place(log, small, large, loading, stepping)
    return Partitions(f"{seen} {reason} {_SETTLE}", world_size, trainable_set)


def _by_place(
    log: Log, small: int, large: int, loading: bool, stepping: bool
) -> tuple[str, Weight, Weight]:
    """From where the error was raised: a reason, and the weights of ranks and of parameters."""
    if stepping and not loading:
        reason = (
            "The load went through and the step failed. DeepSpeed checks the number of ranks when "
            "it loads the optimizer, but not the length of its moments."
        )
        if context.resumes(log):
            return reason, Weight.REMOTE, Weight.LIKELY
        return reason, Weight.REMOTE, Weight.POSSIBLE
    if log.passed_through("engine.py:load_module_state_dict"):
        reason = (
            "They are one rank's share of a frozen parameter, which ZeRO-3 restores before it "
            "checks the number of ranks."
        )
        return reason, Weight.LIKELY, Weight.REMOTE
    if _checked_ranks(log):
        reason = (
            "DeepSpeed has checked the number of ranks by this point, unless it is an old release "
            "or was told to skip the optimizer's state."
        )
        if _is_clean(small, large):
            return reason, Weight.POSSIBLE, Weight.LIKELY
        return reason, Weight.REMOTE, Weight.LIKELY
    if _is_clean(small, large) or context.skips_optimizer(log):
        reason = (
            "Another number of ranks gives such a ratio, and so can other trainable parameters."
        )
        return reason, Weight.LIKELY, Weight.POSSIBLE
    reason = "That is no ratio of two small numbers of ranks, which points to the parameters."
    return reason, Weight.REMOTE, Weight.POSSIBLE


def _checked_ranks(log: Log) -> bool:
    loaded = log.passed_through("engine.py:_load_zero_checkpoint")
    return loaded and not context.skips_optimizer(log)


def _is_clean(small: int, large: int) -> bool:
    """Whether the lengths are in a ratio of small whole numbers, but for padding."""
    ratio = Fraction(large, small).limit_denominator(8)
    return 1 < ratio <= _MAX_RANKS and abs(small * ratio - large) <= 2 * ratio + large // 10**5


def _by_checkpoint(evidence: Evidence, small: int, large: int, stepped: bool) -> Partitions | None:
    """What the saved ranks and elements settle, or None if they settle nothing."""
    checkpoint = evidence.checkpoint
    if not checkpoint or not checkpoint.groups or not checkpoint.world_size:
        return None
    saved = checkpoint.world_size
    held = (
        f"The checkpoint holds {checkpoint.trainable_elements} trainable elements on {saved} ranks"
    )
    if (running := context.world_size(evidence.log)) == saved:
        return Partitions(f"{held}, and this run has as many ranks.", None, Weight.CERTAIN)
    if running:
        return Partitions(f"{held}, and this run has {running}.", Weight.CERTAIN, None)
    ranks = saved // (checkpoint.tensor_parallel or 1)
    for total in (*checkpoint.groups, sum(checkpoint.groups)):
        for old, new in (small, large), (large, small):
            if not old or not _is_share(old, total, ranks):
                continue
            other = round(total / new)
            if stepped:
                reason = f"{held}, so {old} is the saved partition, and it loaded."
                return Partitions(reason, None, Weight.CERTAIN)
            if other and other != ranks and _is_share(new, total, other):
                reason = f"{held}; {new} is the share of the same elements on {other}."
                # Training a whole fraction of the parameters gives the same length.
                if _checked_ranks(evidence.log):
                    return None
                return Partitions(reason, Weight.LIKELY, Weight.REMOTE)
            reason = f"{held}; no number of ranks makes {new} a share of the same elements."
            # At stage 3 the lengths may be those of one parameter, which are not recorded here.
            if checkpoint.zero_stage == 3:
                return None
            return Partitions(reason, None, Weight.CERTAIN)
    return None


def _is_share(length: int, total: int, ranks: int) -> bool:
    return abs(length * ranks - total) <= max(2 * ranks * ranks, total / 1000)
