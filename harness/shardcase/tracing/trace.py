"""A trace: what the ranks of one launch write, and the controller reads.

Each rank writes one `Layout`, and one `StepRecord` for each step. The reference's records point to
tensors in a file. A run's records hold sums, which say how far its tensors were from those.

A piece is the part of one of the reference's parameters that one tensor of a rank holds.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

MAX_PARAMETERS = 500_000_000
STRAY = "tensor#"
"""How the name of an optimizer's tensor begins, if it is no module's."""
FLOAT32, FLOAT16 = 2.0**-23, 2.0**-10
"""The spacing of each type's numbers at 1."""
OVERFLOW = 1e60
"""Stands for a sum that is NaN or infinite, which JSON cannot hold."""
_LARGEST_ERROR = 1e30

Intervals = list[list[int]]
"""Ranges of a flattened tensor's elements, each as its start and its stop."""
Sketch = list[float]
"""A few linear functions of a tensor, by which ranks' copies are compared and added."""
Adoption = Literal["plain", "fused"]
"""Whether a matrix named like `qkv` is taken to hold several projections, each cut by itself."""


class TracingError(BaseException):
    """The tracer's own failure. Not an `Exception`, which the script might catch."""


class ModelTooLarge(TracingError):
    pass


class DiskFull(TracingError):
    pass


@dataclass(frozen=True)
class Options:
    """What the controller asks of one launch."""

    folder: str = ""
    reference: str | None = None
    """The trace to compare with. Without one, this launch is recorded."""
    start: int = 0
    """The step at which the leg before this one ended."""
    steps: int | None = None
    """Stop the script once it has taken this many."""
    stops_by_itself: bool = False
    """With no `steps`, stop a script that turns out to be a long one."""
    steps_if_stopped: int | None = None
    """How many of its steps are then compared. None for all that it took."""
    dropout: bool = True
    forward_only: bool = False
    """The script has no optimizer, so each forward pass is a step."""
    aliases: list[dict[str, str]] = field(default_factory=list)
    """For each rank, the reference's name for each of its weights, where only their order tells."""
    adopt: Adoption | None = None
    """Give the run the reference's initial weights."""
    own_gradients: bool = False
    """Leave the run its own gradients, and compare the weights that it arrives at."""
    compiled_after: str | None = None
    """The trace of the same leg, uncompiled. With one, `torch.compile` is left on."""
    keep_passes: bool = False
    """Keep each pass's inputs and its outputs' gradients, so that they can be replayed."""
    replay: str | None = None
    """The trace of a launch that kept them."""
    replay_module: str | None = None
    """The model whose passes are kept or replayed. A trainer's own module may be around it."""
    replay_ranks: list[int] = field(default_factory=list)
    """Whose passes the reference replays. With none, each rank replays its own."""
    replay_weight: float = 1.0
    """What their gradients are multiplied by, to make their mean."""
    rate_factors: list[float] = field(default_factory=list)
    """For each step of a replay, what gives the reference the run's learning rates."""
    redraw: bool = False
    """Draw other random numbers than the script's seed gives, to see which weights are random."""
    jitter: float = 0.0
    """Move each innermost module's output by this many roundings."""
    spacing: float = 0.0
    """The least size of such a rounding."""
    quantise: list[str] = field(default_factory=list)
    """Round these modules' matrices, as the run's format does."""
    quantise_bits: int = 8
    quantise_by_row: bool = True


@dataclass(frozen=True)
class Stored:
    """Where a flattened tensor lies in a rank's file."""

    offset: int
    dtype: str
    size: int


@dataclass(frozen=True)
class Elements:
    """Some elements of a flattened tensor: a range, unless an index is stored."""

    start: int = 0
    stop: int = 0
    index: Stored | None = None


@dataclass(frozen=True)
class Difference:
    """Sums over `d`, the run less the reference, and `r`, the reference.

    They add up over shards, and give the error both before and after taking out any factor.
    """

    dd: float = 0.0
    dr: float = 0.0
    rr: float = 0.0
    least: float = 0.0
    """What `rr` counts as at least, so that a tensor of mere noise is not measured by itself."""

    @classmethod
    def total(cls, parts: Sequence["Difference"], least: float = 0.0) -> "Difference":
        return cls(
            math.fsum(part.dd for part in parts),
            math.fsum(part.dr for part in parts),
            math.fsum(part.rr for part in parts),
            least,
        )

    def error(self, factor: float = 1.0) -> float:
        """The difference from the reference times `factor`, relative to that, by their norms."""
        extra = factor - 1
        # The terms cancel only to the rounding of the sums, which a tiny factor would magnify.
        missed = max(0.0, self.dd - 2 * extra * self.dr + extra**2 * self.rr * (1 - 1e-14))
        scale = max(self.rr, self.least) * factor**2
        if not scale:
            return float(missed > 0)
        return min(_LARGEST_ERROR, math.sqrt(missed / scale))

    @property
    def finite(self) -> bool:
        return self.dd < OVERFLOW

    @property
    def factor(self) -> float | None:
        """The multiple of the reference that is nearest to the run."""
        if self.rr <= self.least:
            return None
        return 1 + self.dr / self.rr


@dataclass(frozen=True)
class Settings:
    """What an optimizer updates one tensor with."""

    values: dict[str, bool | float | list[float]] = field(default_factory=dict)
    """Those of its parameter group, such as `lr`."""
    step: float = 0.0
    has_state: bool = False
    """Whether any of its moments is not zero."""
    dtype: str = "float32"
    """That of the optimizer's own copy of the weight."""


# What a forward pass leaves, in the reference and in a run.


@dataclass(frozen=True)
class Activation:
    stored: Stored
    shape: list[int]
    is_data: bool
    """Whether it came from outside the model, as far as autograd can tell."""


@dataclass
class Call:
    """One call of one module."""

    name: str
    outermost: bool
    inputs: dict[str, Activation] = field(default_factory=dict)
    """All of the model's own, by argument. Of an inner module, only the first."""
    output: Activation | None = None
    """The first floating-point tensor that it returned."""
    more_outputs: dict[str, Activation] = field(default_factory=dict)
    """The model's other results, which are kept where the outputs decide."""


@dataclass
class Evaluation:
    """One call of any model after the last update."""

    data: int
    """A checksum of its inputs."""
    output: Activation
    model: str
    """Its class."""
    is_new: bool
    """Whether it shares no weight with the model that was trained, as after a reload."""


@dataclass
class Masks:
    """Dropout in one step."""

    shapes: int = 0
    """A checksum of the masks' shapes."""
    state: int = 0
    """A checksum of the random state from which the first was drawn."""
    redrawn: list[str] = field(default_factory=list)
    """The modules in which a recomputation drew from another state than before."""


# What the reference writes.


@dataclass
class RecordedWeight:
    names: list[str]
    """More than one if it is tied."""
    shape: list[int]
    share: Elements
    """This rank's elements, if it is a DTensor."""
    first: Stored
    distributed: bool = False
    constant: bool = False
    checksum: int = 0
    used: bool = True
    loaded: bool = False
    """Whether `load_state_dict` gave it its values."""
    reached: int = 0
    """Its place in the backward pass, from 1. 0 if no gradient reached it."""
    drift: Sketch = field(default_factory=list)
    """How it moved over the whole launch."""
    pulls: dict[str, Sketch] = field(default_factory=dict)
    """The first gradient of each of its pieces."""


@dataclass
class RecordedPiece:
    weight: str
    where: Elements
    label: str
    """Equal for equal elements, on any rank."""
    intervals: Intervals


@dataclass
class RecordedUpdate:
    """One piece in one optimizer step."""

    piece: int
    """Its place in `Layout.recorded_pieces`."""
    settings: Settings = field(default_factory=Settings)
    before: Stored | None = None
    gradient: Stored | None = None
    after: Stored | None = None
    has_gradient: bool = True
    """False if the gradient is all zeros."""


@dataclass
class Capture:
    """One tensor that a probe took from the reference."""

    probe: str
    name: str
    shape: list[int]
    share: Elements
    stored: Stored
    like: str | None = None
    """The weight whose layout it has, if any."""


# What a run writes.


@dataclass
class PlacedPiece:
    """Which of the reference's elements one of the run's tensors holds."""

    parameter: int
    label: str
    intervals: Intervals
    certain: bool = True
    """False if other places have the same values, and nothing told them apart."""
    inferred: bool = False
    """Whether only its order tells the optimizer's copy from others with the same values."""

    @property
    def size(self) -> int:
        return sum(stop - start for start, stop in self.intervals)


@dataclass
class Link:
    """A placed piece in full, so that the compiled launch need not find it again."""

    tensor: int
    """The optimizer's tensor, counted over all optimizers."""
    local: Elements
    where: Elements


@dataclass
class Resemblance:
    """A weight whose values are nowhere in the reference, beside the one that has its name."""

    size: int
    spread: float
    their_spread: float
    shift: float = 0.0
    """Its mean less theirs."""
    correlation: float = 0.0
    repeats: bool = False
    """Whether it consists of equal blocks, as when each rank drew its shard from one seed."""


@dataclass
class HeldWeight:
    """One of a run's weights, as its forward pass first used it."""

    shape: list[int]
    pieces: list[PlacedPiece]
    namesakes: list[int] = field(default_factory=list)
    """The reference's parameters that have one of its names."""
    share: str = ""
    """A label for this rank's elements of it."""
    checksum: int = 0
    found: bool = True
    """False if its values are nowhere in the reference. It then lies where its name says."""
    certain: bool = True
    reordered: bool = False
    """Whether it has its namesake's values in another order."""
    constant: bool = False
    used: bool = True
    loaded: bool = False
    resemblance: Resemblance | None = None


@dataclass
class Counterpart:
    """The reference's module that holds the same parameters as one of the run's."""

    name: str
    columns: list[list[int]] = field(default_factory=list)
    """Which of its features a layer that is split by its outputs may be returning."""


@dataclass
class ComparedUpdate:
    """One piece in one optimizer step, against the reference's."""

    piece: int
    """Its place in `Layout.pieces`."""
    gradient: Difference = field(default_factory=Difference)
    sketch: Sketch | None = None
    """Kept, with the reference's, only if the gradients differ."""
    their_sketch: Sketch | None = None
    settings: Settings | None = None
    """Kept, with the reference's, only if they differ."""
    their_settings: Settings | None = None
    update: Difference | None = None
    """Of the weights afterwards, relative to how far the reference moved them."""
    square: float = 0.0
    """The squared norm of the weights, whose rounding may be as large as a small update."""
    spacing: float = FLOAT32


@dataclass
class WeightDifference:
    """A piece of a weight that was not the reference's. Those that agree leave no record."""

    parameter: int
    label: str
    difference: Difference
    spacing: float = FLOAT32
    in_optimizer: bool = False
    """Whether this is the optimizer's copy, and not the one that the forward pass used."""


@dataclass
class Measurement:
    """One rank's part of a tensor that a probe took, against the reference's."""

    probe: str
    name: str
    """As the reference calls it."""
    difference: Difference
    label: str = ""
    rounding: float = 0.0
    """The error that the two sides' types account for."""
    certain: bool = True
    """False for whole numbers and for slices, which may describe this rank's part of the work."""
    spare: bool = False
    """Whether this rank's copy may rightly be left behind, as long as another rank's agrees."""
    rounded_to: str | None = None
    """The run's type, if its values are the reference's, only rounded to that."""


# The two kinds of file.


@dataclass
class StepRecord:
    """One step on one rank. The last may hold a forward pass and no update."""

    passes: int = 0
    data: int = 0
    """A checksum of what the model read."""
    random: int | None = None
    """A checksum of the random state as the first pass began."""
    draws: str | None = None
    """The first module that drew random numbers."""
    recomputed: str | None = None
    """The first module that returned other values when the backward pass ran it again."""
    calls: list[Call] = field(default_factory=list)
    cut_short: bool = False
    """Whether some activations were too large to keep."""
    masks: Masks | None = None
    dropout_rates: dict[str, list[float]] = field(default_factory=dict)
    """By module, whether or not dropout was turned off."""
    modes: dict[str, bool] = field(default_factory=dict)
    """`training`, for each module whose code reads it."""
    clipped: list[float] = field(default_factory=list)
    """What each call that clips gradients multiplied them by."""
    clip_limits: list[float] = field(default_factory=list)
    """The `max_norm` of each of those calls."""
    loss_size: float = 0.0
    """Where passes are kept or replayed, a measure of how the script scales its own loss."""
    communicated: bool = False
    """Whether an optimizer began a collective."""
    unplaced: dict[str, int] = field(default_factory=dict)
    """How many trained elements of each tensor were found in no weight."""

    weights: dict[str, Stored] = field(default_factory=dict)
    recorded: list[RecordedUpdate] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)
    """Taken before this step began, as are the measurements."""

    compared: list[ComparedUpdate] = field(default_factory=list)
    weight_differences: list[WeightDifference] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)


@dataclass
class ProbeInfo:
    """What the controller needs to judge a probe's measurements, so that it imports no probe."""

    noun: str
    """Such as "buffer"."""
    advice: str = ""
    """The likeliest causes of a difference."""
    computed: bool = False
    """Whether its values come from activations, and so carry their rounding."""


@dataclass
class Formats:
    """How a model that is not trained holds its matrices."""

    matrices: dict[str, int] = field(default_factory=dict)
    """The elements of each module's floating-point matrix."""
    quantised_bits: int = 0
    """The bits of all the other matrices together."""
    bits: int = 8
    """Those of each element of the coarsest of them, if none is packed."""
    may_be_packed: bool = False
    """Whether any is kept in unsigned bytes or in words, which may each hold several elements."""
    by_row: bool = False
    """Whether those have a scale for each row or group, and not one for the whole matrix."""


@dataclass
class Layout:
    """What holds for one rank over a whole launch."""

    world_size: int = 1
    start: int = 0
    """The number of its first step."""
    expected_start: int = 0
    """Where the leg before ended. A resume may go back to an earlier checkpoint."""
    weights_of: int | None = None
    """The step whose weights a resumed leg began with, if that is not the expected one."""
    steps: int = 0
    stopped: bool = False
    """Whether we ended the script."""
    last_acts: list[Literal["evaluate", "load", "save"]] = field(default_factory=list)
    """What it did with the model after its last update."""
    evaluations: list[Evaluation] = field(default_factory=list)
    """The last few."""
    model: str = ""
    """The class of the outermost module."""
    spacing: float = 0.0
    """That of the coarsest type in which any module computed."""
    optimizer_spacing: float = 0.0
    """That of the coarsest type in which an optimizer computed."""
    compiled: bool = False
    """Whether the script asked for `torch.compile`."""
    not_replayable: str | None = None
    """Why the passes cannot be replayed, as the end of a sentence."""
    formats: Formats = field(default_factory=Formats)
    imported: list[str] = field(default_factory=list)
    """The source files that the script imported, but for Python's and torch's own."""
    probes: dict[str, ProbeInfo] = field(default_factory=dict)

    recorded_weights: dict[str, RecordedWeight] = field(default_factory=dict)
    recorded_pieces: list[RecordedPiece] = field(default_factory=list)
    misplaced: list[str] = field(default_factory=list)
    """Weights that turned out not to be the ones that the optimizer's tensors were taken for."""

    weights: dict[str, HeldWeight] = field(default_factory=dict)
    pieces: list[PlacedPiece] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    """One for each of `pieces`, if the script is compiled."""
    counterparts: dict[str, Counterpart] = field(default_factory=dict)
    assumed_cuts: bool = False
    """Whether handing over the initial weights had to assume how a shard is cut."""


def covered(intervals: Iterable[Sequence[int]]) -> int:
    """How many elements lie in at least one interval."""
    total = reached = 0
    for start, stop in sorted(map(tuple, intervals)):
        total += max(0, stop - max(start, reached))
        reached = max(reached, stop)
    return total
