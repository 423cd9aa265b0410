"""A run folder: the one way to write a document into it, and the one way to read it back."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from shardcase._support import ownership
from shardcase._support.files import write_atomically
from shardcase._support.masking import masked, masked_document
from shardcase._support.redaction import public, redacted
from shardcase.errors import BadInput
from shardcase.launch.options import Device
from shardcase.results.preflight import Preflight
from shardcase.results.schema import (
    CaseRecord,
    Checked,
    Document,
    Entry,
    Exploration,
    Explored,
    Result,
    Run,
    now,
)
from shardcase.results.verification import Verification, VerifiedRun
from shardcase.worker.text import read_clipped

D = TypeVar("D", bound=Document)
_SAVE_SECONDS = 2
_READ_BY_LOAD = [model.FILES[0] for model in (Run, Checked, Exploration, Verification)]


def new_run_folder() -> Path:
    return Path("results", "runs", ownership.unique_name(now()))


class RunFolder(Generic[D]):
    """Keeps one document whole on disk as it grows, and overwrites nothing that was there.

    Leaving it as a context manager without an error marks the document as finished. With no
    `path`, nothing is written. `junit` renders the document as junit.xml, at every save.
    """

    def __init__(
        self, path: Path | None, document: D, junit: Callable[[D], str] | None = None
    ) -> None:
        self.path, self.document = path, document
        self._junit = junit
        self._lock: FileLock | None = None
        self._due = 0.0
        self._put_off: threading.Timer | None = None
        self.changing = threading.RLock()
        """Nothing is saved while another thread holds it."""
        if path:
            self._claim(path)
        self.save()  # an earlier run's answer must not pass for this one's

    def _claim(self, folder: Path) -> None:
        """Takes a sub-folder if another run is writing here, and moves a finished one aside."""
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"--out: {folder} is a file. Name a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        self.path, names = folder, self.document.FILES
        self._lock = FileLock(folder / f".{names[0]}.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            self._claim(folder / ownership.unique_name(now()))
            return
        try:
            ownership.make_room(folder, names)
        except BaseException:
            self._lock.release()
            raise

    def __enter__(self) -> "RunFolder[D]":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.document.finished = None if kind else now()
            self.save()
        finally:
            if self._lock:
                self._lock.release()

    def json(self) -> Any:
        return public(self.document.model_dump(mode="json"))

    def published(self) -> D:
        """The document as it is stored: with no secret and no folder of this machine in it."""
        return type(self.document).model_validate(self.json())

    def add_logs(self, logs: Mapping[str, str]) -> None:
        if not self.path:
            return
        for name, log in logs.items():
            write_atomically(self.path / name, redacted(log))

    def save(self, *, urgent: bool = True) -> None:
        """The one place where results are written, and so where their secrets are masked.

        A save that is not `urgent` is put off if the last one was a moment ago.
        """
        if not self.path:
            return
        with self.changing:
            began = time.monotonic()
            if not urgent and began < self._due:
                if not self._put_off:
                    self._put_off = threading.Timer(self._due - began, self._catch_up)
                    self._put_off.daemon = True
                    self._put_off.start()
                return
            if self._put_off:
                self._put_off.cancel()
                self._put_off = None
            data = self.json()
            write_atomically(self.path / self.document.FILES[0], json.dumps(data, indent=1) + "\n")
            if self._junit:
                published = type(self.document).model_validate(data)
                write_atomically(self.path / "junit.xml", self._junit(published))
            # The file grows with the run, and writing it must stay a small part of the time.
            self._due = time.monotonic() + max(_SAVE_SECONDS, 30 * (time.monotonic() - began))

    def _catch_up(self) -> None:
        """So that a result reaches the disk even if the next one takes an hour."""
        with self.changing, contextlib.suppress(OSError):  # the last save reports a full disk
            if self._put_off:
                self.save()


@dataclass(frozen=True)
class Saved:
    """What the commands that store an answer left in one folder. Any of them may be absent."""

    folder: Path
    run: Run | None
    check: Checked | None
    exploration: Exploration | None
    verification: Verification | None = None
    preflight: Preflight | None = None

    @property
    def verified(self) -> list[VerifiedRun]:
        return self.verification.runs if self.verification else []

    @property
    def devices(self) -> set[Device]:
        """Those on which anything here ran."""
        miniatures = self.preflight.runs if self.preflight else []
        parts: list[Result | Entry | Explored | VerifiedRun]
        parts = [*self.results, *self.entries, *self.properties, *self.verified, *miniatures]
        return {part.device for part in parts if part.device}

    @property
    def results(self) -> list[Result]:
        return self.run.results if self.run else []

    @property
    def cases(self) -> dict[str, CaseRecord]:
        return self.run.cases if self.run else {}

    @property
    def entries(self) -> list[Entry]:
        return self.check.results if self.check else []

    @property
    def properties(self) -> list[Explored]:
        return self.exploration.properties if self.exploration else []

    @property
    def documents(self) -> list[Document]:
        parts = self.run, self.exploration, self.check, self.verification, self.preflight
        return [part for part in parts if part]

    @property
    def started(self) -> datetime:
        moment = self.documents[0].started
        moment = moment or datetime.fromtimestamp((self.folder / Checked.FILES[0]).stat().st_mtime)
        return moment.astimezone(timezone.utc)

    @property
    def interrupted(self) -> bool:
        return any(part.interrupted for part in self.documents)

    def packages(self, result: Result) -> dict[str, str]:
        """The versions that a result ran on, Python's among them."""
        if self.run and (found := self.run.environments.get(result.environment or "")):
            return {"python": found.python, **found.packages}
        return {}

    def log(self, name: str, limit: int) -> str | None:
        """A rank's log. A results file from elsewhere cannot name one outside its folder."""
        path = (self.folder / name.replace("\0", "")).resolve()
        if path.is_relative_to(self.folder.resolve()) and path.is_file():
            return masked(read_clipped(path, limit))
        return None


def load(folder: Path) -> Saved:
    if folder.name in _READ_BY_LOAD and folder.is_file():
        folder = folder.parent
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name a run folder, such as one in results/runs.")
    parts = read(folder, Run), read(folder, Checked), read(folder, Exploration)
    saved = Saved(folder, *parts, read(folder, Verification), read(folder, Preflight))
    if not saved.documents:
        message = f"{folder} is not a run folder: it has no results.json."
        if inner := sorted(path.parent for path in folder.glob("*/results.json")):
            message += f" Did you mean {inner[-1]}?"
        raise BadInput(message)
    return saved


def read(folder: Path, model: type[D]) -> D | None:
    if not (path := folder / model.FILES[0]).exists():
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
        return model.model_validate(masked_document(data))  # an older release masked less
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path} is corrupt: {key}: {first['msg']}.") from None
