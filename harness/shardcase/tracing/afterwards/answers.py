"""What the comparisons in this package return."""

from dataclasses import dataclass, field
from typing import Literal

FileFormat = Literal["torch", "safetensors", "distributed", "other"]


@dataclass
class ModuleComparison:
    """One use of one of the reference's modules, against the run's."""

    name: str
    use: int = 0
    """Which of its calls in one forward pass."""
    error: float = 0.0
    certain: bool = True
    """False if it had to be guessed which of the reference's features the run returns."""
    ranks: dict[str, float] = field(default_factory=dict)
    """Each rank's own error."""
    input_error: float | None = None
    summed_error: float | None = None
    """If the ranks' outputs are added up."""
    reordered_error: float | None = None
    """If each row's features may be in any order, as after a conversion."""
    factor: float = 1.0
    scaled_error: float | None = None
    """With that factor taken out."""


@dataclass
class DataDifference:
    module: str
    argument: str
    is_first: bool
    """Whether this is the model's first input, and not one such as its labels or its mask."""
    error: float
    ranks: list[int]
    same_rows: bool = False
    """Whether all ranks read the same."""
    shared: float = 0.0
    """The share of the rows that ranks with different batches have in common, beyond chance."""
    is_a_part: bool = False
    """Whether every row is one of the reference's in this step."""
    size: int = 1
    their_size: int = 1
    of_step: int | None = None
    """The reference's step that read this data."""


@dataclass
class StepComparison:
    data: DataDifference | None = None
    modules: list[ModuleComparison] = field(default_factory=list)
    """In the order in which they returned, so an inner module comes before the one around it."""
    cut_short: bool = False


@dataclass
class PassComparison:
    """What the reference's model returned in one forward pass, against the run's."""

    step: int
    error: float | None
    """None if the run returned nothing of that shape."""
    ranks: dict[str, float] = field(default_factory=dict)
    run_step: int = 0
    """The run's pass that is most like it."""
    same_inputs: bool = True
    varies: bool = True
    """False if the reference returned one value throughout, or no finite one."""


@dataclass
class Predictions:
    passes: list[PassComparison] = field(default_factory=list)


@dataclass
class Evaluations:
    """What the models that a training script calls after its last update return."""

    compared: int = 0
    model: str = ""
    """The class of the one that differs most."""
    ranks: dict[str, float] = field(default_factory=dict)
    """Each rank's error in that one."""
    of_a_new_model: bool = False
    """Whether the run's last was of a model that it had built anew."""


@dataclass
class SavedFile:
    name: str
    """Its path as the user would write it: from `{dir}`, or from the working folder."""
    format: FileFormat
    copy: str = ""
    """Where we keep it. A file of another format is not kept."""
    ranks: list[int] = field(default_factory=list)
    """Those that were seen to write it."""
    leg: int = 0
    """The last leg that wrote it."""


@dataclass
class SavedFiles:
    files: list[SavedFile] = field(default_factory=list)
    """In the order in which they were last written."""


@dataclass
class SavedTensor:
    """A part of the model in one of the reference's files, against the run's files."""

    file: str
    key: str
    shape: list[int]
    dtype: str
    spacing: float
    is_buffer: bool = False
    run_file: str | None = None
    """The file in which the run has a tensor of that name."""
    run_shape: list[int] | None = None
    run_dtype: str | None = None
    run_spacing: float = 0.0
    error: float | None = None
    """Against that tensor, if it has the same shape."""
    rounded_error: float | None = None
    """Likewise, with the reference's rounded to the run's type."""
    missing: float | None = None
    """The share of its values that are nowhere in the run's files, if they were looked for."""


@dataclass
class FileComparison:
    tensors: list[SavedTensor] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    without_counterpart: list[str] = field(default_factory=list)
    """The reference's earlier checkpoints, where the run has none of that name."""
    holding_models: list[str] = field(default_factory=list)
    """The run's files that have any part of the model."""
