"""Launching the script under the tracer, in the reference's environment or in the runs'."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from shardcase._support import ownership
from shardcase._support.redaction import redacted
from shardcase.corpus.schema import Phase
from shardcase.environments.spec import Spec
from shardcase.launch.options import Device, Launcher
from shardcase.launch.outcome import Failure
from shardcase.launch.scratch import Scratch
from shardcase.launch.views import DESCRIPTIONS, FileView, Views
from shardcase.results.schema import ErrorRecord
from shardcase.results.verification import Verification
from shardcase.running.judge import Subject, exit_status
from shardcase.running.runner import Trial
from shardcase.tracing import storage
from shardcase.tracing.afterwards.answers import StepComparison
from shardcase.tracing.trace import MAX_PARAMETERS, DiskFull, ModelTooLarge, Options, TracingError
from shardcase.verify import hashes
from shardcase.verify.evidence import Trace
from shardcase.verify.findings import Crash, Doubt, NoTrace
from shardcase.verify.request import Request
from shardcase.verify.runs import Leg
from shardcase.verify.sides import Role, Side
from shardcase.worker.places import PACKAGE

__all__ = ["Launches", "Role", "Side", "Workspace", "preloading"]

T = TypeVar("T")

# Every optimizer imports the first, which takes longer than a small model's whole training.
_PRELOAD = ("torch._dynamo", "shardcase.tracing.tracer")
_SHOWN_LINES = 12
KEPT = "written"
"""The folder under `--out` for `--keep-files`."""


def _crash(role: Role, doing: str, failure: Failure, log: str) -> Crash:
    status, where = exit_status(failure), ""
    if failure.rank is not None:
        where = f" on rank {failure.rank}"
    if failure.kind == "hang":
        reason, detail = f"{doing} hung{where}: {failure.headline}", failure.message
    elif status is not None:
        reason, detail = f"{doing} stopped{where}: it exited with status {status}", ""
    else:
        reason = f"{doing} stopped{where}: {failure.headline}"
        detail = _without_ours(failure.traceback)
    output = "\n".join([*log.splitlines()[-_SHOWN_LINES:], detail]).strip()
    return Crash(role, reason, ErrorRecord.of(failure), output)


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
        self._launcher: Launcher = request.launcher or "fork"
        self._read: set[str] = set()
        """The source files that are known not to depend on the hash seed."""
        self._stand_ins: set[str] = set()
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
        if self._stand_ins:
            names = ", ".join(sorted(self._stand_ins))
            verification.notes.append(f"Stand-ins took the place of these kernels: {names}.")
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
        options: Options,
        *,
        doing: str,
        seed: int = 0,
    ) -> Trace:
        """Launch one leg. Raises `NoTrace` if it crashes or cannot be started."""
        options = replace(options, folder=str(self.folder()))
        Path(options.folder, storage.BEGAN).touch()
        arguments = [
            word.replace("{dir}", str(workspace.shared)).replace("{ranks}", str(leg.ranks))
            for word in leg.arguments
        ]
        self._sides[role].runner.progress(f"Running {doing}")
        workspace.launched.append(doing)
        params: dict[str, Any] = {"arguments": arguments, "trace": asdict(options)}
        phase = Phase(world_size=leg.ranks, params=params)
        trial = self._run(role, self._script, phase, seed, workspace.view)
        self.device = trial.device or self.device
        self._stand_ins.update(trial.shims)
        if failure := trial.failure:
            if doubt := self._not_the_script_s(failure, trial):
                raise NoTrace(doubt)
            if trial.verdict in ("different-failure", "hung"):
                log = trial.outcomes[-1].logs[failure.rank or 0]
                raise NoTrace(_crash(role, doing, failure, log))
        if trial.verdict != "passed":
            raise NoTrace(Doubt(f"{doing} could not run: {trial.reason}"))
        return Trace.read(options)

    def consider_imports(self, *traces: Trace) -> bool:
        """Start each rank afresh from now on, if what these imported needs that.

        Returns whether that has changed, in which case they were forked and should not have been.
        """
        if self._request.launcher is not None or self._launcher != "fork":
            return False
        imported = {file for trace in traces for rank in trace.layouts for file in rank.imported}
        if hashes.any_depends_on_hashes(sorted(imported - self._read)):
            self._launcher = "spawn"
        self._read |= imported
        return self._launcher != "fork"

    def ask(
        self,
        answer: type[T],
        words: Sequence[object],
        role: Role = "run",
        workspace: Workspace | None = None,
    ) -> T:
        """Have a rank make one of the comparisons in `tracing.afterwards`, which take torch."""
        file = self.folder() / "answer.json"
        phase = Phase(params={"arguments": [str(word) for word in (file, *words)]})
        view = workspace.view if workspace else None
        trial = self._run(role, PACKAGE / "tracing" / "afterwards" / "__main__.py", phase, 0, view)
        if trial.verdict != "passed":
            detail = trial.failure.traceback if trial.failure else ""
            reason = f"The comparison of {words[0]} failed, which is a fault of shardcase"
            raise NoTrace(Doubt(f"{reason}: {trial.reason}\n{detail}".strip()))
        return storage.read(file, answer)

    def outputs(self, reference: Trace, run: Trace, step: int, run_step: int) -> StepComparison:
        return self.ask(StepComparison, ["outputs", reference.folder, run.folder, step, run_step])

    def _run(
        self, role: Role, code: Path, phase: Phase, seed: int = 0, view: FileView | None = None
    ) -> Trial:
        side = self._sides[role]
        spec = preloading(side.spec)
        launcher = self._launcher if code == self._script else None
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

    def _not_the_script_s(self, failure: Failure, trial: Trial) -> Doubt | None:
        """A failure that comes from the tracer or from this machine."""
        if failure.type == ModelTooLarge.__name__:
            return Doubt(
                f"The model has more than {MAX_PARAMETERS:,} parameters, which is the most that "
                "can be traced. Give it 2 to 4 layers and a smaller width and vocabulary, and keep "
                "the layout: a fault in sharding does not depend on size."
            )
        if failure.type == DiskFull.__name__:
            return Doubt(
                f"The disk is full at {self._scratch.parent} ({failure.message}). A trace "
                "takes 8 bytes for each parameter and step. Lower --steps, or set TMPDIR to a "
                "larger disk."
            )
        if failure.type == TracingError.__name__:
            return Doubt(
                f"The tracer failed on rank {failure.rank}, which is a fault of shardcase and not "
                f"of the script: {failure.message}\n{failure.traceback}"
            )
        why = trial.outcomes[-1].placement.why_not_nccl
        if why and (failure.kind == "hang" or "nccl" in failure.message.lower()):
            return Doubt(
                f"The script stopped with {failure.headline}, and NCCL does not work here: {why}. "
                "Use as many ranks as there are GPUs, or --device cpu."
            )
        return None


def preloading(spec: Spec) -> Spec:
    return replace(spec, preload=(*spec.preload, *_PRELOAD))
