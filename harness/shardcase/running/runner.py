"""Running a subject: its environment, its ranks phase by phase, and the judge's verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shardcase._support import ownership
from shardcase.corpus.schema import TriggerSignature, signature_for
from shardcase.emulation import limits
from shardcase.environments import downloads, emulator, store
from shardcase.environments.installer import Progress, silent
from shardcase.environments.interpreter import Interpreter, probe, probe_given
from shardcase.environments.overlay import overlaid
from shardcase.environments.spec import Spec, name_of
from shardcase.environments.variables import SCRATCH, base_variables, rank_variables
from shardcase.errors import CouldNotRun, UnmetNeed
from shardcase.launch.devices import EMULATED_VARIABLES, covers
from shardcase.launch.gpus import driver, share_of
from shardcase.launch.group import Echo
from shardcase.launch.options import Device, DeviceChoice, Launcher
from shardcase.launch.outcome import Failure, Outcome
from shardcase.launch.pool import Pool, Shape
from shardcase.launch.session import Session
from shardcase.results.schema import Difference, EnvironmentRecord, Verdict
from shardcase.running import imports, plans
from shardcase.running.judge import Subject, judge
from shardcase.worker import trackers
from shardcase.worker.channel import Message
from shardcase.worker.startup import Hook

_NO_NVCC = (
    "it needs the CUDA compiler, and nvcc was not found. Install the CUDA toolkit or set "
    "CUDA_HOME, or choose the device cpu"
)


@dataclass(frozen=True)
class Settings:
    """How to run, as opposed to what."""

    device: DeviceChoice = "auto"
    launcher: Launcher = "fork"
    interpreter: Interpreter | None = None
    """The user's own, to use in place of every environment."""
    job: tuple[int, int] = (0, 1)
    """Which of how many side-by-side jobs this is. Each has its share of the GPUs."""
    download: bool = True
    """Whether to fetch a torch that only some cases need, or else to skip them."""

    @classmethod
    def checked(
        cls,
        device: DeviceChoice = "auto",
        launcher: Launcher = "fork",
        python: str | Path | None = None,
        download: bool = True,
        given: Sequence[str] = (),
        progress: Progress = silent,
    ) -> "Settings":
        """Settings from a user's options. What cannot work fails here, before any case is built.

        `given` are the `--with` values to lay over `python`, which is left as it is.
        """
        interpreter = probe_given(python, base_variables(built=False)) if python else None
        if interpreter and given:
            interpreter = overlaid(interpreter, given, progress)
        if device == "emulated":
            emulator.require_machine()
        elif interpreter:
            interpreter.gpus_for(device)
        elif device == "cuda":
            driver().require()
        return cls(device, launcher, interpreter, download=download)


@dataclass(frozen=True)
class Trial:
    """One run of a subject, judged."""

    verdict: Verdict
    reason: str | None
    outcomes: Sequence[Outcome] = ()
    """One for each phase, as far as the first failure."""
    signature: TriggerSignature | None = None
    shims: list[str] = field(default_factory=list)
    device: Device | None = None
    environment: EnvironmentRecord | None = None

    @property
    def failure(self) -> Failure | None:
        return self.outcomes[-1].failure if self.outcomes else None


class Runtime:
    """An environment made ready for ranks: built, probed, and given a device and a server."""

    def __init__(
        self, spec: Spec, settings: Settings, progress: Progress = silent, *, script: bool = False
    ) -> None:
        self.spec, self.settings, self._script = spec, settings, script
        built = settings.interpreter is None
        if built and not settings.download:
            downloads.require_no_other_torch(spec)
        self.interpreter = settings.interpreter or probe(
            store.ensure(spec, progress), base_variables(built=True)
        )
        self.gpus = share_of(self.interpreter.gpus_for(settings.device), *settings.job)
        self.device: Device = "cuda" if self.gpus else "cpu"
        if settings.device == "emulated":
            self.device = "emulated"
        if settings.device == "auto" and not self.gpus and driver().gpus:
            progress(f"Using the CPU, because {self.interpreter.why_no_gpu}.")
        self._variables = rank_variables(self.interpreter, self.device, built=built, script=script)
        self._hooks = [Hook(trackers.__name__)] if script else []
        if self.device == "emulated":
            self._hooks.insert(0, emulator.prepare(self.interpreter, progress))
            self._variables |= EMULATED_VARIABLES
        self._pool: Pool | None = None

    def close(self) -> None:
        if self._pool:
            self._pool.session.close()

    @property
    def pool(self) -> Pool:
        if not (self._pool and self._pool.session.alive):
            self.close()
            own = self.spec.variables_on(self.device)
            session = Session(
                self.interpreter.path,
                self._variables | own,
                launcher=self.settings.launcher,
                on_cuda=self.device != "cpu",
                scratch=[] if self._script else [name for name in SCRATCH if name not in own],
                before_torch=self._hooks,
            )
            emulated = self.device == "emulated"
            self._pool = Pool(session, self.gpus, self.interpreter.fingerprint, emulated=emulated)
        self._pool.session.preload = list(self.spec.preload)
        return self._pool

    def record(self, spec: Spec, outcomes: Sequence[Outcome] = ()) -> EnvironmentRecord:
        """With the versions of the copies that those ranks imported."""
        noted = [each for outcome in outcomes for each in outcome.noted("versions")]
        copies = {name_of(name): version for each in noted for name, version in each.items()}
        found = self.interpreter.model_copy(update={"packages": self.interpreter.packages | copies})
        hosted = store.has_host_torch(found.path)
        differences = (
            found.differences(spec) if self.settings.interpreter or hosted or copies else {}
        )
        return EnvironmentRecord(
            python=found.python,
            packages=dict(sorted(found.packages.items())),
            cuda=None if self.device == "emulated" else found.cuda,
            differences={n: Difference(pinned=p, found=has) for n, (p, has) in differences.items()},
            host_torch=hosted,
        )

    def run(self, subject: Subject, seed: int, echo: Echo | None) -> Trial:
        """Raises `UnmetNeed` where this hardware would change what the subject means."""
        alone = subject.kind == "lone script"
        shapes = [
            Shape(phase.world_size, phase.ranks_per_node, launcher=subject.launcher, alone=alone)
            for phase in subject.phases
        ]
        signature = self._signature_here(subject, shapes)
        shims = {
            n: shim.unless for n, shim in subject.shims.items() if covers(shim.devices, self.device)
        }
        outcomes: list[Outcome] = []
        # The phases of a scenario share a scratch folder.
        with ownership.scratch(self.pool.session.folder, prefix="") as scratch:
            stand_ins = scratch / ".stand-ins"
            variables = {"TMPDIR": str(scratch)} if subject.apart else {}
            if self.device == "emulated":
                variables[limits.STAND_INS] = str(stand_ins)
            for phase, shape, then in zip(subject.phases, shapes, [*shapes[1:], None], strict=True):
                if self._script:
                    plan = plans.plan_for(subject, phase, scratch, self._variables)
                    if subject.starts_own_ranks:
                        variables |= plans.for_own_ranks(self.pool.place(shape))
                        launcher = "spawn" if shape.launcher == "torchrun" else shape.launcher
                        shape = shape._replace(alone=True, launcher=launcher)
                    job: Message = {"kind": "script", "variables": variables}
                    outcome = self.pool.run(
                        job, shape, timeout=subject.timeout, seed=seed, echo=echo, plan=plan
                    )
                    outcome = plans.as_the_user_sees_it(subject, outcome)
                else:
                    job = {
                        "kind": "scenario",
                        "code": str(subject.code),
                        "function": phase.function,
                        "params": phase.params,
                        "shims": shims,
                        "cwd": str(scratch),
                        "workdir": str(scratch),
                        "variables": variables,
                    }
                    ahead = then if self.gpus else None
                    outcome = self.pool.run(
                        job, shape, timeout=subject.timeout, seed=seed, then=ahead, echo=echo
                    )
                outcomes.append(outcome)
                for need in outcome.noted("unmet"):
                    raise UnmetNeed(f"{need}, and {outcome.placement.why_not_nccl}")
                if outcome.failure:
                    self.require_nvcc_if_named(outcome.failure.message)
                    self.require_real_gpu_if_named(
                        outcome.failure.traceback or outcome.failure.message
                    )
                    break
            stood_in = limits.stand_ins_noted(stand_ins)
        applied = [name for name in shims if name not in outcomes[-1].noted("unneeded")]
        verdict, reason = judge(subject, outcomes, signature)
        record = self.record(subject.spec, outcomes)
        return Trial(verdict, reason, outcomes, signature, applied + stood_in, self.device, record)

    def _signature_here(self, subject: Subject, shapes: list[Shape]) -> TriggerSignature | None:
        """Checks first that this machine meets every need that is known beforehand."""
        signed = [each for each in subject.signatures if covers(each.devices, self.device)]
        if not covers(subject.devices, self.device) or (subject.signatures and not signed):
            need = f"it is not declared for {self.device}"
            if self.device == "cpu" and covers(subject.devices, "emulated"):
                need += ". Without a GPU, choose the device emulated"
            raise UnmetNeed(need)
        if subject.needs_nvcc:
            self.require_nvcc_if_named("nvcc")
        for placement in (placements := [self.pool.place(shape) for shape in shapes]):
            if placement.unmet:
                raise UnmetNeed(placement.unmet)
            if subject.needs_nccl and placement.why_not_nccl:
                raise UnmetNeed(f"it needs NCCL, and {placement.why_not_nccl}")
        signature = signature_for(signed, self.device, placements[-1].backend)
        if signed and not signature:
            raise UnmetNeed(f"it is not declared for {self.device} with {placements[-1].backend}")
        return signature

    def require_nvcc_if_named(self, error: str) -> None:
        """On a GPU, some libraries cannot even be imported without it."""
        if (
            self.gpus
            and not self.interpreter.build.nvcc
            and re.search(r"CUDA_HOME|\bnvcc\b", error)
        ):
            raise UnmetNeed(_NO_NVCC)

    def require_real_gpu_if_named(self, error: str) -> None:
        """What the emulated GPU cannot run is no failure of the code that asked for it."""
        if self.device == "emulated" and (need := limits.unmet_need(error)):
            raise UnmetNeed(need)


class Runner:
    """Keeps the last environment's server alive, so give it subjects grouped by environment."""

    def __init__(self, settings: Settings, progress: Progress = silent) -> None:
        self.settings, self.progress = settings, progress
        self._live: dict[tuple[str, bool], Runtime] = {}
        self._unusable: dict[tuple[str, bool], CouldNotRun] = {}

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._live:
            self._live.popitem()[1].close()

    def runtime(self, spec: Spec, *, script: bool = False, beside: Sequence[Spec] = ()) -> Runtime:
        key = spec.identity, script
        if key in self._unusable:
            raise self._unusable[key]
        if key not in self._live:
            for other in self._live.keys() - {(each.identity, script) for each in beside}:
                runtime = self._live.pop(other)
                if key not in self._live and other[1] == script and runtime.spec.can_serve(spec):
                    self._live[key] = runtime
                else:
                    runtime.close()
        if key not in self._live:
            try:
                self._live[key] = Runtime(spec, self.settings, self.progress, script=script)
            except CouldNotRun as error:
                self._unusable[key] = error
                raise
        self._live[key].spec = spec  # it may preload more
        return self._live[key]

    def run(self, subject: Subject, seed: int = 0, echo: Echo | None = None) -> Trial:
        """`echo` gets rank 0's output as it comes. What cannot be run is a verdict too."""
        try:
            script = subject.kind != "scenario"
            runtime = self.runtime(subject.spec, script=script, beside=subject.beside)
            try:
                if script or self.settings.interpreter:
                    return runtime.run(subject, seed, echo)
                with imports.remembered(runtime.pool.session, runtime.interpreter, subject.code):
                    return runtime.run(subject, seed, echo)
            except CouldNotRun as error:
                runtime.require_nvcc_if_named(str(error))
                runtime.require_real_gpu_if_named(str(error))
                raise
        except UnmetNeed as need:
            return Trial("skipped", str(need))
        except (CouldNotRun, OSError) as error:
            return Trial("environment-error", str(error))
