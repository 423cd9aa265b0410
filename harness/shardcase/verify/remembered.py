"""The verifications that a project keeps in its pyproject.toml, under `[tool.shardcase.verify]`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from shardcase._support.toml import read_toml
from shardcase.corpus.loading import explain
from shardcase.environments.installer import Progress
from shardcase.errors import BadInput
from shardcase.launch.options import DeviceChoice, Launcher
from shardcase.results.folder import RunFolder
from shardcase.results.verification import Verification
from shardcase.running.scripts import TIMEOUT
from shardcase.verify import command
from shardcase.verify.request import Request

FILE = "pyproject.toml"
_TABLE = "tool.shardcase"
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
"""It names a folder under `--out`."""


class Entry(BaseModel):
    """One verification. Each key is the option of `shardcase verify` that has its name."""

    model_config = ConfigDict(extra="forbid", strict=True)

    script: str | None = None
    module: str | None = None
    arguments: list[str] = []
    ranks: list[int] = []
    runs: list[str] = []
    reference: str = "1:"
    steps: int | None = Field(None, ge=1)
    timeout: int = Field(TIMEOUT, ge=1)
    python: str | None = None
    given: list[str] = Field([], alias="with")
    reference_given: list[str] = Field([], alias="reference-with")
    device: DeviceChoice = "auto"
    launcher: Launcher | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> "Entry":
        if (self.script is None) == (self.module is None):
            raise ValueError("give either script or module")
        if not (self.ranks or self.runs):
            raise ValueError("give ranks, such as [2], or runs, such as ['4: --tp 2']")
        return self

    def request(self, *, in_place: bool = False, keep_files: bool = False) -> Request:
        return Request.checked(
            Path(self.script or self.module or ""),
            self.runs,
            module=self.module is not None,
            ranks=",".join(map(str, self.ranks)) or None,
            reference=self.reference,
            arguments=self.arguments,
            steps=self.steps,
            timeout=self.timeout,
            launcher=self.launcher,
            in_place=in_place,
            keep_files=keep_files,
        )

    def verify(
        self, request: Request, say: Progress, out: Path | None = None
    ) -> RunFolder[Verification]:
        requirements = self.given, self.reference_given
        with command.sides_for(
            request.script, self.python, *requirements, self.device, say
        ) as sides:
            return command.verify(request, sides, out)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    verify: dict[_Name, Entry] = {}


def nearest() -> Path:
    """The file of the project that the current folder is in."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / FILE).is_file() and read(folder / FILE):
            return folder / FILE
    raise BadInput(
        f"Name a script, as in `shardcase verify train.py --ranks 2`, or list verifications in "
        f"{FILE} under [{_TABLE}.verify.NAME]."
    )


def read(file: Path) -> dict[str, Entry]:
    tools: Any = read_toml(file).get("tool")
    table = tools.get("shardcase", {}) if isinstance(tools, dict) else {}
    try:
        return _Table.model_validate(table).verify
    except ValidationError as error:
        lines = [f"{file}: [{_TABLE}] {explain(each, _Table)}" for each in error.errors()]
        raise BadInput("\n".join(lines)) from None


@contextlib.contextmanager
def beside(file: Path) -> Iterator[None]:
    """An entry's paths and its script's are relative to the project's top, wherever we started."""
    before = os.getcwd()
    os.chdir(file.parent)
    try:
        yield
    finally:
        os.chdir(before)


def from_anywhere(word: str) -> str:
    """An option's value, which is made absolute if it is a path, to outlast a change of folder."""
    is_a_path = (os.sep in word or word.startswith(".")) and os.path.exists(word)
    return os.path.abspath(word) if is_a_path else word
