"""Reading a run folder back."""

import json
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from shardcase.checking.status import CHECK, Checked, Entry
from shardcase.errors import BadInput
from shardcase.explore.records import EXPLORATION, Exploration, Explored
from shardcase.results.folder import RESULTS
from shardcase.results.schema import Result, Run
from shardcase.worker.text import read_clipped

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Saved:
    """What `run`, `check` and `explore` left in one folder. Any of them may be absent."""

    folder: Path
    run: Run | None
    check: Checked | None
    exploration: Exploration | None

    @property
    def results(self) -> list[Result]:
        return self.run.results if self.run else []

    @property
    def entries(self) -> list[Entry]:
        return self.check.results if self.check else []

    @property
    def properties(self) -> list[Explored]:
        return self.exploration.properties if self.exploration else []

    @property
    def started(self) -> datetime:
        first = self.run or self.exploration
        moment = first.started if first else None
        moment = moment or datetime.fromtimestamp((self.folder / CHECK).stat().st_mtime)
        return moment.astimezone(timezone.utc)

    @property
    def interrupted(self) -> bool:
        return any(part and not part.finished for part in (self.run, self.exploration))

    def packages(self, result: Result) -> dict[str, str]:
        """The versions that a result ran on, Python's among them."""
        found = self.run.environments.get(result.environment or "") if self.run else None
        return {"python": found.python, **found.packages} if found else {}

    def log(self, name: str, limit: int) -> str | None:
        """A rank's log. A results file from elsewhere cannot name one outside its folder."""
        path = (self.folder / name.replace("\0", "")).resolve()
        inside = path.is_relative_to(self.folder.resolve()) and path.is_file()
        return read_clipped(path, limit) if inside else None


def load(folder: Path) -> Saved:
    if folder.name in (RESULTS, CHECK, EXPLORATION) and folder.is_file():
        folder = folder.parent
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name a run folder, such as one in results/runs.")
    saved = Saved(
        folder,
        _read(folder / RESULTS, Run),
        _read(folder / CHECK, Checked),
        _read(folder / EXPLORATION, Exploration),
    )
    if not (saved.run or saved.check or saved.exploration):
        inner = sorted(path.parent for path in folder.glob(f"*/{RESULTS}"))
        hint = f" Did you mean {inner[-1]}?" if inner else ""
        raise BadInput(f"{folder} is not a run folder: it has no {RESULTS}.{hint}")
    return saved


def _read(path: Path, model: type[M]) -> M | None:
    if not path.exists():
        return None
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError, OSError) as error:
        raise BadInput(f"{path} is corrupt or cut short: {error}.") from None
    version = data.get("schema_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > 1:
        raise BadInput(
            f"{path} has schema_version {version}, and this shardcase reads 1. Upgrade shardcase."
        )
    if version is None:
        raise BadInput(f"{path} was not written by shardcase: it has no schema_version.")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path} is corrupt: {key}: {first['msg']}.") from None
