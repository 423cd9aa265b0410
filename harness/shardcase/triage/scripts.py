"""`try`: a plain script as a subject, in the environment of its PEP 723 block and the options."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from shardcase.corpus.drafting import words
from shardcase.corpus.schema import Phase
from shardcase.environments import libraries
from shardcase.environments.installer import Progress
from shardcase.environments.overrides import Unresolvable, all_pinned, with_requirements
from shardcase.environments.spec import Spec, name_of
from shardcase.errors import BadInput, CouldNotRun
from shardcase.launch.group import Echo
from shardcase.launch.options import DeviceChoice
from shardcase.launch.outcome import Failure
from shardcase.launch.views import Views
from shardcase.running.judge import Subject, exit_status
from shardcase.running.runner import Runner, Settings, Trial
from shardcase.running.scripts import TIMEOUT, read_script, script_spec
from shardcase.worker.plan import Protection

_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
Outcome = Literal["passed", "failed", "could-not-tell"]


@dataclass(frozen=True)
class Tried:
    """The judge's verdict in the words of `try` and `bisect`."""

    outcome: Outcome
    reason: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    named: Sequence[str] = ()
    """Those of the packages that were asked for."""
    failure: str | None = None
    """Alike for two runs that fail in the same way."""
    read: Sequence[Path] = ()
    """Files from outside the environment that it depended on, where they were noted."""
    protection: Protection | None = None


@dataclass(frozen=True)
class Script:
    path: Path
    given: Sequence[str] = ()
    as_of: str | None = None
    ranks: int | None = None
    timeout: float = TIMEOUT
    in_place: bool = False
    """Whether it works on the user's real files."""
    keep_in: Path | None = None
    """A folder for what it writes in its private view."""
    note_reads: bool = False

    def spec(self) -> Spec:
        return script_spec(self.path, self.given, self.as_of)

    def views(self) -> AbstractContextManager[Views | None]:
        return nullcontext() if self.in_place else Views()

    def run(
        self,
        runner: Runner,
        spec: Spec,
        views: Views | None,
        seed: int = 0,
        echo: Echo = lambda _: None,
    ) -> Tried:
        """In a new view, so that what an earlier run left behind cannot decide this one."""
        subject = Subject(
            spec,
            self.path.absolute(),
            [Phase(world_size=self.ranks or 1)],
            self.timeout,
            kind="script" if self.ranks else "lone script",
            proofs=(),
            launcher="spawn",  # as under torchrun: forked ranks would share one hash seed
            note_reads=self.note_reads,
        )
        with views.new() if views else nullcontext() as view:
            trial = runner.run(replace(subject, view=view), seed, None if self.ranks else echo)
            if view and self.keep_in:
                view.keep(self.keep_in)
        echo(self._output(trial))
        provider = None
        if not runner.settings.interpreter:  # the user's own environment is never added to
            provider = libraries.provider(trial.reason or "")
        if provider and name_of(provider) not in map(name_of, spec.overrides):
            runner.progress(f"note: {trial.reason}. Trying again --with '{provider}'")
            return self.run(runner, with_requirements(spec, [provider]), views, seed, echo)
        packages = trial.environment.packages if trial.environment else {}
        named = sorted(packages.keys() & map(name_of, spec.requirements))
        read = [Path(file) for outcome in trial.outcomes for file in outcome.noted("read")]
        if trial.failure:
            for hint in libraries.hints(packages):
                runner.progress(f"note: {hint}")
        if not (trial.failure and trial.verdict in ("different-failure", "hung")):
            outcome: Outcome = "passed" if trial.verdict == "passed" else "could-not-tell"
            return Tried(outcome, trial.reason, packages, named, read=read)
        reason = self._reason(trial)
        return Tried("failed", reason, packages, named, self._kind(trial.failure, reason), read)

    def _kind(self, failure: Failure, reason: str) -> str:
        """Upstream's own frames are left out, since they move from release to release."""
        if failure.kind == "hang":
            return "slow" if failure.working else "hang"
        lines = [frame.line for frame in failure.frames if frame.path == str(self.path.absolute())]
        return f"{failure.type} {exit_status(failure) or ''} at {lines}: {words(reason)}"

    def _output(self, trial: Trial) -> str:
        """What was not passed on as it came, and the traceback that a rank never prints."""
        logs = []
        if trial.outcomes and self.ranks:
            logs = list(enumerate(trial.outcomes[-1].logs))
        failure = trial.failure
        if failure and failure.type != "SystemExit":
            logs.append((failure.rank or 0, failure.traceback))
        prefix = "[rank{}]: " if self.ranks else ""
        text = "".join(
            f"{prefix.format(n)}{line}\n" for n, log in logs for line in log.splitlines()
        )
        if failure and failure.kind == "hang":
            text += f"{failure.message}\n"
        return text

    def _reason(self, trial: Trial) -> str:
        failure = trial.failure
        assert failure
        if failure.working:
            return f"Timeout: it was still working after {self.timeout:g} s"
        if self.ranks and failure.rank is not None:
            return f"{failure.headline} (rank {failure.rank})"
        if self.ranks:
            return failure.headline
        if failure.kind == "hang":
            return f"Hang: it did not finish within {self.timeout:g} s"
        if failure.kind == "signal":
            return f"{failure.type}: it was killed"
        # The error may be that of a process which the script started.
        status, output = exit_status(failure), trial.outcomes[-1].logs[0] + failure.traceback
        if status in (1, None) and (errors := _ERROR_LINE.findall(output)):
            return str(errors[-1][:300])
        if status is None:
            return failure.headline
        return f"it exited with status {status}"


def try_script(
    script: Script, device: DeviceChoice, say: Progress, echo: Echo, python: str | None = None
) -> Tried:
    """With `python`, in that environment and not in the one that the script declares."""
    read_script(script.path)
    if python == "":
        raise BadInput("--python: the path is empty.")
    if python and script.as_of:
        raise BadInput("--python keeps its packages, so --as-of cannot date them. Drop one.")
    try:
        settings = Settings.checked(device, python=python, given=script.given, progress=say)
        if own := settings.interpreter:
            spec = Spec(script.path.name, own.python.rpartition(".")[0])
            spec = spec.changed(spec.label, all_pinned(script.given, spec))
        else:
            spec = script.spec()
        with Runner(settings, say) as runner, script.views() as views:
            tried = script.run(runner, spec, views, echo=echo)
            return replace(tried, protection=views.host.protection if views else "none")
    except (CouldNotRun, Unresolvable) as error:
        return Tried("could-not-tell", str(error))
