"""Launching the script under the tracer, in the reference's environment or in the runs'."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from shardcase.corpus.schema import Phase
from shardcase.environments.spec import Spec
from shardcase.launch.options import Device
from shardcase.launch.outcome import Failure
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


class Launches:
    """Every launch of one verification, and the scratch space that they write in."""

    def __init__(self, request: Request, sides: Mapping[Role, Side], out: Path | None) -> None:
        self._request, self._sides, self._out = request, sides, out
        self._script = request.script.absolute()
        self._scratch = Path(tempfile.mkdtemp(prefix="shardcase-"))
        self.device: Device | None = None

    def __enter__(self) -> "Launches":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def describe(self, verification: Verification) -> None:
        """Record how the launches so far were made."""
        verification.protection = "none"

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Files as the user has them, for all legs of one pass. What they write goes afterwards."""
        shared = self.folder()
        try:
            yield Workspace(shared)
        finally:
            shutil.rmtree(shared, ignore_errors=True)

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
        trial = self._run(role, self._script, Phase(world_size=leg.ranks, params=params), seed)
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

    def _run(self, role: Role, code: Path, phase: Phase, seed: int = 0) -> Trial:
        side = self._sides[role]
        spec = preloading(side.spec)
        launcher = self._request.launcher if code == self._script else None
        subject = Subject(
            spec, code, [phase], self._request.timeout, "script", proofs=(), launcher=launcher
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
