"""What is known about a checkpoint."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Checkpoint:
    """None stands for a fact that the metadata does not hold."""

    format: str
    path: Path
    world_size: int | None = None
    """The ranks that the saved state is split over."""
    tensor_parallel: int | None = None
    pipeline_parallel: int | None = None
    expert_parallel: int | None = None
    zero_stage: int | None = None
    dtype: str | None = None
    packing: str | None = None
    trainable_elements: int | None = None
    writer: str | None = None
    groups: list[int] = field(default_factory=list)
    """The elements in each of ZeRO's parameter groups."""
    missing: list[str] = field(default_factory=list)
    """Problems with files that are absent, cut short or unreadable."""
    placeholders: list[str] = field(default_factory=list)
    """Problems with tensors that were saved empty."""
    disagreements: list[str] = field(default_factory=list)
    """Problems with files that do not belong together."""
    unresumable: list[str] = field(default_factory=list)
    """Problems with the training state beside the weights, which a load of those does not meet."""
    unchecked: list[str] = field(default_factory=list)
    """What could be lost or wrong without a sign in the metadata."""
    notes: list[str] = field(default_factory=list)
    """What a user should know, though it says nothing of whether the files are whole."""

    @property
    def problems(self) -> list[str]:
        return [*self.missing, *self.placeholders, *self.disagreements, *self.unresumable]

    @property
    def whole(self) -> bool | None:
        """None where nothing was found wrong, but something could not be checked."""
        if self.problems:
            return False
        if self.unchecked:
            return None
        return True

    def facts(self, path: Path) -> "Checkpoint":
        """The same description for another path, without the findings."""
        return replace(
            self,
            path=path,
            missing=[],
            placeholders=[],
            disagreements=[],
            unresumable=[],
            unchecked=[],
            notes=[],
        )

    def include(self, part: "Checkpoint", lead: str = "") -> None:
        """Take on what was found in another part of the same save."""
        self.missing += [lead + text for text in part.missing]
        self.placeholders += [lead + text for text in part.placeholders]
        self.disagreements += [lead + text for text in part.disagreements]
        self.unresumable += [lead + text for text in part.unresumable]
        self.unchecked += [lead + text for text in part.unchecked]
        self.notes += [lead + text for text in part.notes]

    def require(self, what: str, expected: Iterable[str], present: Container[str]) -> None:
        """Name the files that should be there and are not."""
        names = list(dict.fromkeys(expected))
        if absent := [name for name in names if name not in present]:
            self.missing.append(f"Missing {len(absent)} of {len(names)} {what}: {some(absent)}.")

    def stray(self, names: list[str]) -> None:
        if names:
            self.disagreements.append(f"Left by a save on more ranks: {some(names)}.")

    def agreed(self, what: str, values: Iterable[T | None]) -> T | None:
        """The first of some values that should all be the same."""
        distinct = list(dict.fromkeys(value for value in values if value is not None))
        if len(distinct) > 1:
            self.disagreements.append(f"The shards disagree on {what}: {some(distinct)}.")
        return next(iter(distinct), None)


def some(names: Iterable[object]) -> str:
    """A list that stays readable when a thousand tensors or shards share a fault."""
    listed = [str(name)[:200] for name in names]
    text = ", ".join(listed[:3])
    if len(listed) > 3:
        text += f" and {len(listed) - 3} more"
    return text
