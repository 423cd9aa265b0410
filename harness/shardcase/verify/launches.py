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
from shardcase._support.masking import mask_files
from shardcase._support.redaction import redacted
from shardcase._support.wording import counted
from shardcase.corpus.schema import Phase
from shardcase.launch.options import MAX_WORLD_SIZE, Device
from shardcase.launch.outcome import Failure
from shardcase.launch.scratch import Scratch
from shardcase.launch.views import DESCRIPTIONS, FileView, Views
from shardcase.results.verification import Verification, VerifiedRun
from shardcase.running import programs
from shardcase.running.judge import Subject
from shardcase.running.runner import Trial
from shardcase.tracing import storage
from shardcase.tracing.afterwards.answers import StepComparison
from shardcase.tracing.trace import MAX_PARAMETERS, DiskFull, ModelTooLarge, Options, TracingError
from shardcase.verify import endings
from shardcase.verify.devices import Devices, StartAgain
from shardcase.verify.evidence import Trace
from shardcase.verify.findings import Doubt, NoTrace
from shardcase.verify.request import Request
from shardcase.verify.runs import Leg, Run
from shardcase.verify.sides import Role, Side
from shardcase.verify.starting import Starting
from shardcase.worker.places import PACKAGE

__all__ = ["Launches", "Role", "Side", "Workspace"]

T = TypeVar("T")

KEPT = "written"
"""The folder under `--out` for `--keep-files`."""


@dataclass(frozen=True)
class Workspace:
    """The files of one pass of a run. A later leg sees what an earlier leg wrote."""

    shared: Path
    """What `{dir}` stands for."""
    view: FileView | None
    """None with `--in-place`."""
    launched: list[str] = field(default_factory=list)

    def outside(self, path: str) -> str:
        """The user's name for a path that a rank has noted, which holds in every workspace."""
        return self.view.outside(path) if self.view else path


class Launches:
    """Every launch of one verification, and the scratch space that they write in."""

    def __init__(self, request: Request, sides: Mapping[Role, Side], out: Path | None) -> None:
        self._request, self._out = request, out
        self._devices = Devices(sides, may_emulate=request.may_emulate)
        self.device: Device | None = None
        self.shared_gpus = False
        """Whether the ranks of any launch have shared a GPU, since this was last reset."""
        self._starts_own_ranks_from = MAX_WORLD_SIZE + 1
        """The fewest ranks for which the script was seen to start its own."""
        self._stand_ins: set[str] = set()
        self._has_started_a_rank = False
        self._idle: tuple[Leg, str] | None = None
        """The last launch, and the end of what it printed, if it ended without a step."""
        self._outputs: dict[object, StepComparison] = {}
        self._kept = 0
        with contextlib.ExitStack() as stack:
            stack.callback(self._devices.close)
            self._scratch = stack.enter_context(Scratch())
            self._views = None if request.in_place else stack.enter_context(Views([self._scratch]))
            # In a mirror the home folder has another name, and libraries note that on import.
            ahead = self._views is None or self._views.host.protection == "overlay"
            self._starting = Starting(request, sides, ahead=ahead)
            if self._starting.habits.emulated:
                self._devices.expect_a_gpu()
            self._closing = stack.pop_all()

    def __enter__(self) -> "Launches":
        return self

    def __exit__(self, *_: object) -> None:
        self._starting.save(emulated=self._devices.emulates)
        self._closing.close()

    def describe(self, verification: Verification) -> None:
        """Record how the launches so far were made."""
        protection = self._views.host.protection if self._views else "none"
        verification.protection = protection
        verification.notes = [f"Files: {DESCRIPTIONS[protection]}."]
        if self._stand_ins:
            names = ", ".join(sorted(self._stand_ins))
            verification.notes.append(f"Stand-ins took the place of these kernels: {names}.")
        if self._devices.note:
            verification.notes.append(self._devices.note)
        if self._kept:
            verification.notes.append(f"What each launch wrote is kept in {self._out}/{KEPT}.")

    def quote_last_words(self, verified: VerifiedRun, run: Run) -> None:
        """A script that ends before it trains has usually said why."""
        if verified.verdict != "could-not-tell" or verified.output or not self._idle:
            return
        leg, words = self._idle
        most = max(each.ranks for each in run.legs)
        if leg.ranks < most and re.search(r"(?i)\b(gpu|device|rank|process|world)", words):
            verified.reason = (
                f"{verified.reason} If the script needs more than {counted(leg.ranks, 'rank')}, "
                f"give it a reference that it accepts, such as --reference '{most}:'."
            )
        if words:
            verified.reason, verified.output = f"{verified.reason} Its last words were:", words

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
            except StartAgain:
                raise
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
            mask_files(folder / "dir")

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
        self._devices.sides[role].runner.progress(f"Running {doing}")
        workspace.launched.append(doing)
        params: dict[str, Any] = {"arguments": arguments, "trace": asdict(options)}
        phase = Phase(world_size=leg.ranks, params=params)
        self._idle = None
        trial = self._run_script(role, phase, seed, workspace.view, resumes=options.start > 0)
        try:
            trial = self._devices.consider(trial)
        except StartAgain:
            self._starting.forget_libraries()
            raise
        self.device = trial.device or self.device
        self.shared_gpus |= any(outcome.placement.shares_gpus for outcome in trial.outcomes)
        self._stand_ins.update(trial.shims)
        if failure := trial.failure:
            if doubt := self._not_the_script_s(failure, trial, leg):
                raise NoTrace(doubt)
            if trial.verdict in ("different-failure", "hung"):
                log = trial.outcomes[-1].logs[failure.rank or 0]
                raise NoTrace(endings.crash(role, doing, failure, log))
        if trial.verdict != "passed":
            raise NoTrace(Doubt(f"{doing} could not run: {trial.reason}{endings.next_step(trial)}"))
        joined = set(trial.outcomes[-1].noted("joined")) or {1}
        trace = Trace.read(options)
        for layout in trace.layouts:
            layout.imported = list(map(workspace.outside, layout.imported))
        if not trace.steps:
            self._idle = leg, endings.last_words(trial.outcomes[-1].logs[0])
        elif leg.ranks not in joined and (max(joined) > 1 or len(trace.ranks) < leg.ranks):
            raise NoTrace(Doubt(endings.other_ranks(doing, leg, max(joined))))
        return trace

    def _run_script(
        self, role: Role, phase: Phase, seed: int, view: FileView | None, *, resumes: bool
    ) -> Trial:
        request, side = self._request, self._devices.sides[role]
        code = request.script.absolute()
        if request.module:
            code = Path(request.module).absolute()
        elif programs.is_a_command(request.script):
            interpreter = side.runtime().interpreter
            code = programs.command_file(str(request.script), interpreter)
        subject = replace(
            self._subject(role, code, phase, view),
            launcher=self._starting.launcher,
            templates=self._starting.templates(role, resumes=resumes),
            list_libraries=self._starting.learns(role),
            module=request.module,
            starts_own_ranks=phase.world_size >= self._starts_own_ranks_from,
            stop_if_it_asks_for_a_gpu=self._devices.undecided(role),
        )
        trial = side.runner.run(subject, seed)
        if not subject.starts_own_ranks and self._shows_own_ranks(trial):
            self._starts_own_ranks_from = phase.world_size
            side.runner.progress("The script starts its own ranks, so it is started only once")
            raise StartAgain(from_the_reference=role == "reference")
        if trial.outcomes:
            self._starting.consider(role, trial.outcomes[-1])
        return trial

    def _shows_own_ranks(self, trial: Trial) -> bool:
        if not trial.outcomes:
            return False
        outcome = trial.outcomes[-1]
        # Two copies of such a script can get in each other's way before either starts a rank.
        clashed = self._has_started_a_rank and outcome.failure and not outcome.noted("child_failed")
        self._has_started_a_rank |= any(outcome.noted("started_by_the_program"))
        return bool(outcome.noted("starts_own_ranks") or (clashed and len(outcome.seeds) > 1))

    def consider_imports(self, *traces: Trace) -> bool:
        """Give each rank a hash seed of its own from now on, if what these imported needs that.

        Returns whether that has changed, in which case they shared one and should not have.
        """
        imported = {file for trace in traces for rank in trace.layouts for file in rank.imported}
        return self._starting.consider_imports(imported)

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
        code = PACKAGE / "tracing" / "afterwards" / "__main__.py"
        view, templates = workspace.view if workspace else None, None
        if self._starting.habits.libraries:  # the server itself may never have imported torch
            templates = self._starting.templates(role, trains=False)
        with contextlib.ExitStack() as stack:
            if view is None and self._views and templates and templates.modules:
                view = stack.enter_context(self._views.new())  # a new template may import them
            subject = replace(self._subject(role, code, phase, view), templates=templates)
            trial = self._devices.sides[role].runner.run(subject)
        if trial.verdict != "passed":
            detail = trial.failure.traceback if trial.failure else ""
            reason = f"The comparison of {words[0]} failed, which is a fault of shardcase"
            raise NoTrace(Doubt(f"{reason}: {trial.reason}\n{detail}".strip()))
        return storage.read(file, answer)

    def outputs(self, reference: Trace, run: Trace, step: int, run_step: int) -> StepComparison:
        words = "outputs", reference.folder, run.folder, step, run_step
        if words not in self._outputs:
            self._outputs[words] = self.ask(StepComparison, words)
        return replace(self._outputs[words])

    def _subject(self, role: Role, code: Path, phase: Phase, view: FileView | None) -> Subject:
        spec = self._devices.sides[role].traced_spec
        return Subject(spec, code, [phase], self._request.timeout, "script", proofs=(), view=view)

    def _not_the_script_s(self, failure: Failure, trial: Trial, leg: Leg) -> Doubt | None:
        """A failure that comes from the tracer or from this machine."""
        if failure.type == ModelTooLarge.__name__:
            return Doubt(
                f"The model has more than {MAX_PARAMETERS:,} parameters, which is the most that "
                f"can be traced. {endings.how_to_shrink(self._request.script, leg)}"
            )
        if failure.working:
            return Doubt(
                f"Rank {failure.working[0]} was still working after {self._request.timeout:g} s. "
                "Raise --timeout, or make the model and the batch smaller. "
                f"{endings.how_to_shrink(self._request.script, leg)}"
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
