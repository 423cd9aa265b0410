"""What changed between the checkpoint and the model, axis by axis.

A weight has the hidden size on one axis and a part (heads, inner size, vocabulary) on the other.
Tensor parallelism changes only the part, packing only the input axis, and another model either.
"""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache
from math import prod

from shardcase.diagnosis import context, roles
from shardcase.diagnosis.findings import Evidence
from shardcase.diagnosis.mismatches import Mismatch, mismatches
from shardcase.diagnosis.roles import Part

VALUES_PER_WORD = (2, 4, 8)
"""4-bit values in a byte, and in words of 16 and 32 bits."""


@dataclass(frozen=True)
class Change:
    """One axis of one tensor."""

    line: Mismatch
    part: Part
    saved: int
    wanted: int
    is_input: bool = False

    @property
    def ratio(self) -> Fraction:
        return Fraction(self.wanted) / self.saved

    @property
    def factor(self) -> Fraction:
        return max(self.ratio, 1 / self.ratio)

    @property
    def division(self) -> str:
        return f"{max(self.saved, self.wanted)} / {min(self.saved, self.wanted)}"


@dataclass
class Shapes:
    """A log's mismatches, sorted by what kind of change each shows."""

    placeholders: list[Mismatch] = field(default_factory=list)
    flattened: list[Mismatch] = field(default_factory=list)
    """One side is a single axis, as a partition is."""
    columns: list[Mismatch] = field(default_factory=list)
    """One side is [n, 1], as bitsandbytes packs a weight."""
    scales: list[Mismatch] = field(default_factory=list)
    """A quantizer's own tensors, where no change of the layer accounts for them."""
    reshaped: list[Mismatch] = field(default_factory=list)
    """Transposed, or with axes that cannot be told apart."""
    lora_ranks: list[Change] = field(default_factory=list)
    hidden: list[Change] = field(default_factory=list)
    packed: list[Change] = field(default_factory=list)
    parts: list[Change] = field(default_factory=list)
    same_hidden: bool = False
    """Some line shows the hidden size to be unchanged."""


@lru_cache(maxsize=1)
def read_shapes(evidence: Evidence) -> Shapes:
    """Sort the log's mismatches. Several rules ask, so the answer is kept."""
    shapes = Shapes()
    axes: list[Change] = []
    lines = mismatches(evidence.log)
    # Where matrices have one element, a vector of one is a placeholder too.
    unit = any(
        line.saved == (1,) and _special(shapes, line) is shapes.placeholders for line in lines
    )
    for line in lines:
        if unit and line.saved == (1,):
            shapes.placeholders.append(line)
        elif (group := _special(shapes, line)) is not None:
            group.append(line)
        else:
            axes += _axes(shapes, line)
    shapes.parts = [axis for axis in axes if axis.part is not Part.HIDDEN and axis.ratio != 1]
    _read_hidden(shapes, [axis for axis in axes if axis.part is Part.HIDDEN], evidence)
    return shapes


def _special(shapes: Shapes, line: Mismatch) -> list[Mismatch] | None:
    """The group of a line that is not a plain change of sizes."""
    saved, wanted = line.saved, line.wanted
    few, many = sorted((saved, wanted), key=len)
    held = roles.quantizer_field(line.name)
    if 0 in saved or 0 in wanted or (few == (1,) and len(many) > 1 and not held):
        return shapes.placeholders
    if held:
        # One scale for each row changes with the layer, as a bias does.
        if len(few) == len(many) == 1 and held not in ("absmax", "g_idx"):
            return None
        return shapes.scales
    narrow = any(len(shape) == 2 and shape[1] == 1 < shape[0] for shape in (saved, wanted))
    if narrow and len(few) > 1 and roles.lora_rank_axis(line.name) is None:
        return shapes.columns
    if len(few) == 1 < len(many) and prod(few) != prod(many):
        return shapes.flattened
    if len(few) != len(many) or (saved == wanted[::-1] and not _could_be_packed(line)):
        return shapes.reshaped
    return None


def _could_be_packed(line: Mismatch) -> bool:
    """Twice the rows and half the columns: a transposition, or half the ranks and int4."""
    return max(line.saved) == 2 * min(line.saved) and roles.layer(line.name)[0] is not Part.OTHER


def _axes(shapes: Shapes, line: Mismatch) -> list[Change]:
    """A tensor's axes, each with the setting that sizes it."""
    part, row = roles.layer(line.name)
    sizes = list(zip(line.saved, line.wanted, strict=True))
    if len(sizes) == 3 and "expert" in line.name:
        return [Change(line, Part.EXPERTS, *sizes[0]), *_weight(line, part, row, *sizes[1:])]
    if len(sizes) == 1:
        return [Change(line, Part.HIDDEN if row else part, *sizes[0])]
    # A convolution's adapter has the kernel's axes after its own two.
    if roles.lora_rank_axis(line.name) is not None and line.saved[2:] == line.wanted[2:]:
        sizes = sizes[:2]
    if len(sizes) > 2:
        if part is Part.POSITIONS or part is Part.LABELS:
            return [Change(line, part, *size) for size in sizes]
        shapes.reshaped.append(line)
        return []
    if roles.may_be_transposed(line.name) and _is_transposed(line, part, row):
        sizes.reverse()
    if (axis := roles.lora_rank_axis(line.name)) is not None:
        if sizes[axis][0] != sizes[axis][1]:
            shapes.lora_ranks.append(Change(line, Part.OTHER, *sizes[axis]))
        # A is [rank, in] and B is [out, rank]; an embedding's input is its vocabulary.
        on_part = (axis == 0) == (row or "lora_embedding" in line.name)
        return [Change(line, part if on_part else Part.HIDDEN, *sizes[1 - axis])]
    if part is Part.OTHER:
        row = sizes[0][0] == sizes[0][1]
    return _weight(line, part, row, *sizes)


def _weight(
    line: Mismatch, part: Part, row: bool, rows: tuple[int, int], columns: tuple[int, int]
) -> list[Change]:
    """A matrix's two axes. In a row-parallel layer (`row`), the part is its input."""
    packs = part in roles.SPLIT and part is not Part.VOCABULARY
    if row:
        return [Change(line, Part.HIDDEN, *rows), Change(line, part, *columns, is_input=packs)]
    return [Change(line, part, *rows), Change(line, Part.HIDDEN, *columns, is_input=packs)]


def _is_transposed(line: Mismatch, part: Part, row: bool) -> bool:
    """Whether a weight that may be a Conv1D's is stored [in, out]."""
    if row and part is Part.ATTENTION:
        return line.saved[1] == line.wanted[1]
    rows, columns = max(line.saved, line.wanted, key=prod)
    if row:
        return rows > columns
    return rows < columns


def _read_hidden(shapes: Shapes, axes: list[Change], evidence: Evidence) -> None:
    """Tell another hidden size from a packed input axis, or an embedding split by columns."""
    changed = [axis for axis in axes if axis.ratio != 1]
    shapes.same_hidden = len(changed) < len(axes)
    across = [
        axis
        for axis in changed
        if shapes.same_hidden
        and roles.layer(axis.line.name)[0] is Part.VOCABULARY
        and axis.line.saved[0] == axis.line.wanted[0]
    ]
    changed = [axis for axis in changed if axis not in across]
    # An output layer is packed along with the other layers; an embedding is only ever split.
    if any(axis.ratio != other.ratio for axis in across for other in changed) or not changed:
        shapes.parts += [replace(axis, part=Part.OTHER) for axis in across]
    ratios = {axis.ratio for axis in changed}
    packable = all(axis.is_input and axis.factor in VALUES_PER_WORD for axis in changed)
    if not (packable and len(ratios) == 1 and _is_packing(shapes, changed, evidence)):
        shapes.hidden = changed
        return
    shapes.packed = changed
    # The input of a row-parallel layer is both split and packed: keep the split.
    (ratio,) = ratios
    unpacked = []
    for axis in shapes.parts:
        if axis.is_input:
            saved, wanted = axis.saved * ratio.numerator, axis.wanted * ratio.denominator
            unpacked.append(replace(axis, saved=saved, wanted=wanted))
        else:
            unpacked.append(axis)
    shapes.parts = [axis for axis in unpacked if axis.ratio != 1]


def _is_packing(shapes: Shapes, changed: list[Change], evidence: Evidence) -> bool:
    """Whether input axes that changed by 2, 4 or 8 are packed, and not of another model."""
    if shapes.same_hidden or context.quantizes(evidence.log):
        return True
    if evidence.checkpoint and changed[0].ratio > 1:
        return evidence.checkpoint.packing is not None
    # A wider model is wider on both axes; packing leaves the rows alone, or to the degree.
    rows = [Fraction(axis.line.wanted[-2], axis.line.saved[-2]) for axis in changed]
    return not any(ratio != 1 and (ratio > 1) == (changed[0].ratio > 1) for ratio in rows)
