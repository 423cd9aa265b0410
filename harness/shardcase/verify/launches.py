"""Launching the script under the tracer, in the reference's environment or in the runs'."""

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from shardcase._support import ownership
from shardcase._support.redaction import redacted
from shardcase.corpus.schema import Phase
from shardcase.environments.spec import Spec
from shardcase.launch.options import Device
from shardcase.launch.outcome import Failure
from shardcase.launch.scratch import Scratch
from shardcase.launch.views import DESCRIPTIONS, FileView, Views
from shardcase.results.verification import Verification
from shardcase.running.judge import Subject, exit_status
from shardcase.running.runner import Trial
from shardcase.tracing import records
from shardcase.tracing.records import Record
from shardcase.verify.divergence import CannotTell
from shardcase.verify.request import Request
from shardcase.verify.runs import Leg
from shardcase.verify.sides import Role, Side
from shardcase.worker.places import PACKAGE

__all__ = ["Launches", "Role", "ScriptFailed", "Side", "Workspace", "preloading"]

# Every optimizer imports the first, which takes longer than a small model's whole training.
_PRELOAD = ("torch._dynamo", "shardcase.tracing.follower")
_SHOWN_LINES = 12
KEPT = "written"
"""The folder under `--out` for `--keep-files`."""


class ScriptFailed(Exception):
    """It crashed or hung."""

    def __init__(self, role: Role, doing: str, failure: Failure, log: str) -> None:
        status = exit_status(failure)
        what = failure.headline if status is None else f"it exited with status {status}"
        where = "" if failure.rank is None else f" on rank {failure.rank}"
        super().__init__(
            f"{doing} {'hung' if failure.kind == 'hang' else 'stopped'}{where}: {what}"
        )
        self.role, self.failure = role, failure
        detail = (
            failure.message
            if failure.kind == "hang"
            else ""
            if status
            else _without_ours(failure.traceback)
        )
        self.output = "\n".join([*log.splitlines()[-_SHOWN_LINES:], detail]).strip()


def _without_ours(traceback: str) -> str:
    lines, ours = [], False
    for line in traceback.splitlines():
        if not line.startswith("    "):
            ours = line.startswith(f'  File "{PACKAGE}')
        if not ours:
            lines.append(line)
    return "\n".join(lines)


@dataclass(frozen=True)
class Workspace:
    """The files of one pass of a run. A later leg sees what an earlier leg wrote."""

    shared: Path
    """What `{dir}` stands for."""
    view: FileView | None
    """None with `--in-place`."""
    launched: list[str] = field(default_factory=list)


class Launches:
    """Every launch of one verification, and the scratch space that they write in."""

    def __init__(self, request: Request, sides: Mapping[Role, Side], out: Path | None) -> None:
        self._request, self._sides, self._out = request, sides, out
        self._script = request.script.absolute()
        self.device: Device | None = None
        self._kept = 0
        with contextlib.ExitStack() as stack:
            self._scratch = stack.enter_context(Scratch())
            self._views = None if request.in_place else stack.enter_context(Views([self._scratch]))
            self._closing = stack.pop_all()

    def __enter__(self) -> "Launches":
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def describe(self, verification: Verification) -> None:
        """Record how the launches so far were made."""
        protection = self._views.host.protection if self._views else "none"
        verification.protection = protection
        verification.notes = [f"Files: {DESCRIPTIONS[protection]}."]
        if self._kept:
            verification.notes.append(f"What each launch wrote is kept in {self._out}/{KEPT}.")

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Files as the user has them, for all legs of one pass. What they write goes afterwards."""
        with contextlib.ExitStack() as stack:
            shared = self.folder()
            stack.callback(ownership.remove, shared)
            view = stack.enter_context(self._views.new()) if self._views else None
            workspace = Workspace(shared, view)
            try:
                yield workspace
            except Exception:  # what a failed launch wrote may be what explains it
                self._keep(workspace)
                raise
            self._keep(workspace)

    def _keep(self, workspace: Workspace) -> None:
        if not (self._request.keep_files and self._out and workspace.launched):
            return
        self._kept += 1
        label = re.sub(r"\W+", "-", redacted(workspace.launched[-1])).strip("-")[:60]
        folder = self._out / KEPT / f"{self._kept}-{label}"
        folder.mkdir(parents=True)
        if workspace.view:
            workspace.view.keep(folder)
        if any(workspace.shared.iterdir()):
            shutil.copytree(workspace.shared, folder / "dir", symlinks=True)

    def trace(
        self,
        role: Role,
        leg: Leg,
        workspace: Workspace,
        options: Record,
        *,
        doing: str,
        seed: int = 0,
    ) -> Path:
        """Launch one leg, and return the folder of its trace."""
        folder = self.folder()
        arguments = [
            word.replace("{dir}", str(workspace.shared)).replace("{ranks}", str(leg.ranks))
            for word in leg.arguments
        ]
        params: Record = {"arguments": arguments, "trace": {**options, "folder": str(folder)}}
        self._sides[role].runner.progress(f"Running {doing}")
        workspace.launched.append(doing)
        phase = Phase(world_size=leg.ranks, params=params)
        trial = self._run(role, self._script, phase, seed, workspace.view)
        self.device = trial.device or self.device
        if failure := trial.failure:
            self._raise_if_ours(failure)
            if trial.verdict in ("different-failure", "hung"):
                raise ScriptFailed(role, doing, failure, trial.outcomes[-1].logs[failure.rank or 0])
        if trial.verdict != "passed":
            raise CannotTell(f"{doing} could not run: {trial.reason}")
        return folder

    def outputs(self, reference: Path, run: Path, step: int) -> Record:
        """Compared by a rank, since that takes torch."""
        answer = self.folder() / "outputs.json"
        phase = Phase(params={"arguments": [str(reference), str(run), str(step), str(answer)]})
        trial = self._run("run", PACKAGE / "tracing" / "outputs.py", phase)
        if trial.verdict != "passed":
            self._sides["run"].runner.progress(f"Outputs could not be compared: {trial.reason}")
            return {"data": None, "modules": [], "cut_short": True}
        compared: Record = json.loads(answer.read_bytes())
        return compared

    def _run(
        self, role: Role, code: Path, phase: Phase, seed: int = 0, view: FileView | None = None
    ) -> Trial:
        side = self._sides[role]
        spec = preloading(side.spec)
        launcher = self._request.launcher if code == self._script else None
        subject = Subject(
            spec,
            code,
            [phase],
            self._request.timeout,
            "script",
            proofs=(),
            launcher=launcher,
            view=view,
        )
        return side.runner.run(subject, seed)

    def _raise_if_ours(self, failure: Failure) -> None:
        if failure.type == records.ModelTooLarge.__name__:
            raise CannotTell(
                f"The model has more than {records.MAX_PARAMETERS:,} parameters, which is the most "
                "that can be traced. Give it 2 to 4 layers and a smaller width and vocabulary, and "
                "keep the layout: a fault in sharding does not depend on size."
            )
        if failure.type == records.DiskFull.__name__:
            raise CannotTell(
                f"The disk is full at {self._scratch.parent} ({failure.message}). A trace "
                "takes 8 bytes for each parameter and step. Lower --steps, or set TMPDIR to a "
                "larger disk."
            )
        if failure.type == records.TracingError.__name__:
            raise CannotTell(
                f"The tracer failed on rank {failure.rank}, which is a fault of shardcase and not "
                f"of the script: {failure.message}\n{failure.traceback}"
            )


def preloading(spec: Spec) -> Spec:
    return replace(spec, preload=(*spec.preload, *_PRELOAD))
