"""What preflight asks of a framework. Every method has a default, so a new one starts small."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardcase.diagnosis.checkpoints.description import Checkpoint
from shardcase.preflight import arithmetic
from shardcase.preflight.files import Config
from shardcase.preflight.findings import Findings
from shardcase.preflight.launch import Launch, Quantity
from shardcase.preflight.memory import Holding
from shardcase.preflight.miniature import Machine, Miniature, NoMiniature
from shardcase.preflight.release import Releases
from shardcase.preflight.scripts import Question


@dataclass(frozen=True)
class Stated:
    """A key of a file that gives a degree or a batch size."""

    quantity: Quantity
    file: Config
    key: str
    least: int = 0


class Framework:
    """Several may apply to one launch, as ms-swift, accelerate and DeepSpeed do together.

    One of them is the engine: it shards the model and steps the optimizer. The methods under
    "The engine" are called on that one alone.
    """

    name: ClassVar[str]
    package: ClassVar[str]
    """Its name on PyPI."""
    by_name: ClassVar[bool] = False
    """Whether `--framework` chooses it, as opposed to the files."""
    is_engine: ClassVar[bool] = True
    assumed: ClassVar[bool] = False
    """Whether it takes part only for want of another engine."""

    def applies(self, launch: Launch) -> bool:
        return launch.framework == self.name

    # Reading the launch

    def stated(self, launch: Launch) -> Iterator[Stated]:
        """Called whether or not it applies, since that may depend on a degree."""
        yield from ()

    def complete(self, launch: Launch) -> None:
        """Fills in what it decides itself, such as the dtype."""

    def traits(self, launch: Launch) -> set[str]:
        """The words by which a case's `launch` conditions know it."""
        return {self.name}

    # Its rules

    def check(self, launch: Launch, releases: Releases) -> Findings:
        """Its own file's keys and values."""
        yield from ()

    def check_resume(self, launch: Launch, checkpoint: Checkpoint | None) -> Findings:
        """The checkpoint that the launch loads, and the resume that it plans."""
        yield from ()

    def not_exercised(self, launch: Launch, releases: Releases) -> Iterator[str]:
        """What of its files neither a rule nor a miniature covers."""
        yield from ()

    def libraries(self, launch: Launch) -> Sequence[str]:
        """The packages that its question and its miniature import."""
        return ()

    # The engine

    requirements: ClassVar[Sequence[str]] = (
        "accelerate==1.16.0",
        "deepspeed==0.20.3",
        "peft==0.22.0",
        "transformers==5.27.1",
    )
    """What is installed for a user who has no environment with the libraries."""

    def loaded_step(self, launch: Launch, folder: Path) -> Path:
        """The step that it would load from a folder that holds several."""
        return folder

    def check_degrees(self, launch: Launch, releases: Releases) -> Findings:
        yield from arithmetic.evenly(launch)

    def check_batch(self, launch: Launch) -> Findings:
        yield from arithmetic.batch(launch, launch.dp)

    def holding(self, launch: Launch) -> Holding:
        return Holding.with_masters(launch.dtype)

    def question(self, launch: Launch) -> Question | None:
        """How to put the launch to the installed libraries, at its real size."""
        return None

    def why_no_miniature(self, launch: Launch) -> str | None:
        """A reason that is known before any environment is built."""
        return f"{self.name} needs a model that is written for it. Use `shardcase verify`"

    def miniature(self, launch: Launch, machine: Machine) -> Miniature:
        raise NoMiniature(self.why_no_miniature(launch))
