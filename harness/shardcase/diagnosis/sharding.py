"""Whether a change of tensor-parallel degree accounts for the shapes, and what it leaves over."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from shardcase.diagnosis import context, roles
from shardcase.diagnosis.findings import Evidence, Weight
from shardcase.diagnosis.roles import Part
from shardcase.diagnosis.shapes import Change, read_shapes

MAX_DEGREE = 64
_MAX_ODD_DEGREE = 8
"""For degrees that do not divide each other, such as 2 and 3."""
_VOCABULARY_PADDING = 128
"""Megatron and SAT pad each rank's vocabulary to a multiple of this."""

SETTLE = "`--checkpoint DIR`, the whole error, or the degree that the job ran with would settle it."


@dataclass(frozen=True)
class Sharding:
    ratio: Fraction
    """Shards saved over shards running."""
    weight: Weight
    explained: list[Change]
    others: list[Change]
    """Lines of a part that tensor parallelism cuts, which this ratio does not account for."""


@lru_cache(maxsize=1)
def read_sharding(evidence: Evidence) -> Sharding | None:
    """The ratio of degrees that accounts for the most families of layers, if any does."""
    shapes = read_shapes(evidence)
    if shapes.hidden:
        return None
    split = [change for change in shapes.parts if change.part in roles.SPLIT]
    ratios = {ratio for change in split for ratio in _candidates(change)}
    if not ratios:
        return None

    def support(ratio: Fraction) -> tuple[int, bool, int, int, Fraction]:
        lines = [change for change in split if _fits(change, ratio)]
        exact = sum(change.ratio == ratio for change in lines)
        return len(_families(lines)), _is_whole(ratio), exact, len(lines), ratio

    ratio = max(ratios, key=support)
    explained = [change for change in split if _fits(change, ratio)]
    others = [change for change in split if not _fits(change, ratio)]
    weight = _weigh(evidence, ratio, explained, others)
    if not weight:
        return None
    return Sharding(ratio, weight, explained, others)


def unexplained(evidence: Evidence) -> list[tuple[Change, Weight]]:
    """Each changed part, with the most that a cause other than the degree can claim for it."""
    sharding, parts = read_sharding(evidence), read_shapes(evidence).parts
    if not sharding:
        return [(change, Weight.CERTAIN) for change in parts]
    rival = {
        Weight.CERTAIN: None,
        Weight.LIKELY: Weight.POSSIBLE,
        Weight.POSSIBLE: Weight.LIKELY,
        Weight.REMOTE: Weight.LIKELY,
    }[sharding.weight]
    explained = set(sharding.explained)
    weights = []
    for change in parts:
        if change in explained:
            weight = rival
        elif sharding.weight < Weight.LIKELY:
            weight = Weight.LIKELY
        elif change.part in roles.SPLIT and _is_whole(change.ratio):
            weight = Weight.REMOTE
        else:
            weight = Weight.POSSIBLE
        if weight:
            weights.append((change, weight))
    return weights


def _is_whole(ratio: Fraction) -> bool:
    return 1 in (ratio.numerator, ratio.denominator)


def _families(lines: list[Change]) -> set[Part]:
    return {Part.ATTENTION if line.part is Part.KEY_VALUE else line.part for line in lines}


def _candidates(change: Change) -> list[Fraction]:
    """The ratios of two degrees that could give this change: its own, or the nearest whole one."""
    nearest = Fraction(round(change.factor))
    if change.ratio <= 1:
        nearest = 1 / nearest
    candidates = []
    for ratio in change.ratio, nearest:
        most = MAX_DEGREE if _is_whole(ratio) else _MAX_ODD_DEGREE
        if 1 < max(ratio.numerator, ratio.denominator) <= most and _fits(change, ratio):
            candidates.append(ratio)
    return candidates


def _fits(change: Change, ratio: Fraction) -> bool:
    """Whether the sizes are in this ratio, but for an uneven last shard or a padded vocabulary."""
    saved, wanted = change.saved * ratio.numerator, change.wanted * ratio.denominator
    ranks, smaller = max(ratio.numerator, ratio.denominator), min(change.saved, change.wanted)
    if saved == wanted or (change.ratio > 1) != (ratio > 1):
        return saved == wanted
    if change.part is not Part.VOCABULARY:
        return abs(saved - wanted) < ranks and smaller > 4 * ranks and change.factor.denominator > 8
    if smaller % _VOCABULARY_PADDING == 0 and smaller > 4 * _VOCABULARY_PADDING:
        return abs(saved - wanted) < ranks * _VOCABULARY_PADDING
    return abs(saved - wanted) < ranks


def _weigh(
    evidence: Evidence, ratio: Fraction, lines: list[Change], others: list[Change]
) -> Weight | None:
    """The shapes' weight, raised or lowered by the degrees that the log and checkpoint give."""
    weight = _weigh_shapes(evidence, ratio, lines, others)
    running = context.running_degree(evidence.log)
    saved = evidence.checkpoint.tensor_parallel if evidence.checkpoint else None
    if saved and (saved / ratio).denominator > 1:
        return None
    if saved and running and Fraction(saved, running) == ratio:
        return Weight.CERTAIN
    if running and (saved or (running * ratio).denominator > 1):
        # The degree that a log prints is not always the one in force.
        if weight is Weight.CERTAIN:
            return Weight.LIKELY
        return None
    if saved and ratio > 1 and weight is Weight.LIKELY:
        return Weight.CERTAIN
    return weight


def _weigh_shapes(
    evidence: Evidence, ratio: Fraction, lines: list[Change], others: list[Change]
) -> Weight | None:
    """How surely `lines` come from a split. `others` are the lines that it leaves unexplained."""
    parts, families = {line.part for line in lines}, _families(lines)
    contrary = [change for change in others if change.part is not Part.VOCABULARY]
    if any(line.line.is_global for line in lines):
        if len(families) > 1:
            return Weight.POSSIBLE
        return None
    # One setting changes one family. Only a split changes several by the same factor.
    if len(parts - {Part.KEY_VALUE, Part.OTHER}) > 1:
        if not all(_is_whole(change.ratio) for change in contrary):
            return Weight.POSSIBLE
        if _is_whole(ratio) or len(families) > 2:
            return Weight.CERTAIN
        return Weight.LIKELY
    if len(families) > 1:
        if _is_whole(ratio) and not contrary:
            return Weight.LIKELY
        return Weight.POSSIBLE
    return _weigh_one_family(evidence, ratio, lines, others)


def _weigh_one_family(
    evidence: Evidence, ratio: Fraction, lines: list[Change], others: list[Change]
) -> Weight | None:
    """Where only one family of layers changed, a setting of the model explains it as well."""
    parts = {line.part for line in lines}
    if not _is_whole(ratio) or not all(_is_whole(change.ratio) for change in others):
        return None
    if parts == {Part.KEY_VALUE} or len(read_shapes(evidence).parts) > len(lines) + len(others):
        return Weight.REMOTE
    # Only loaders of whole models leave a tensor unnamed, and they are seldom given a shard.
    if all(roles.is_anonymous(line.line.name) for line in lines):
        return Weight.POSSIBLE
    # A split would have changed the other families too, unless the report is an excerpt.
    if any(line.line.repeats for line in lines):
        return Weight.POSSIBLE
    if parts == {Part.VOCABULARY}:
        # The embedding opens a report and the output layer closes it, so both leave no gap.
        if len(lines) == 1 and lines[0].ratio == ratio and ratio != 2:
            return Weight.LIKELY
        return Weight.POSSIBLE
    both_ends = parts == {Part.OTHER} or len({line.is_input for line in lines}) > 1
    if both_ends and context.has_report_start(evidence.log):
        return Weight.POSSIBLE
    return Weight.LIKELY
