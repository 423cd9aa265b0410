"""An environment made ready to run scenarios: built, probed, given a device and a server."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardcase.cases.schema import Phase
from shardcase.environments import store
from shardcase.environments.installer import Progress, silent
from shardcase.environments.interpreter import Interpreter, probe, probe_given, require_driver
from shardcase.environments.spec import Spec
from shardcase.environments.variables import SCRATCH, base_variables
from shardcase.launch.group import Group
from shardcase.launch.options import Device, DeviceChoice, Launcher
from shardcase.launch.outcome import Outcome
from shardcase.launch.placement import Placement, place
from shardcase.launch.session import Session


@dataclass(frozen=True)
class Settings:
    """How to run, as opposed to what."""

    device: DeviceChoice = "auto"
    launcher: Launcher = "fork"
    interpreter: Interpreter | None = None
    """The user's own, to use in place of every environment."""
    lane: tuple[int, int] = (0, 1)
    """Which of how many side-by-side jobs this is. Each has GPUs of its own."""

    @classmethod
    def checked(
        cls,
        device: DeviceChoice = "auto",
        launcher: Launcher = "fork",
        python: str | Path | None = None,
    ) -> "Settings":
        """Settings from a user's options. What cannot work fails here, before anything is built."""
        interpreter = probe_given(python, base_variables(built=False)) if python else None
        if interpreter:
            interpreter.gpus_for(device)
        elif device == "cuda":
            require_driver()
        return cls(device, launcher, interpreter)


@dataclass(frozen=True)
class Played:
    phase: Phase
    placement: Placement
    outcome: Outcome


class Stage:
    def __init__(self, spec: Spec, settings: Settings, progress: Progress = silent) -> None:
        self.spec, self.settings = spec, settings
        variables = base_variables(built=settings.interpreter is None)
        self.interpreter = settings.interpreter or probe(store.ensure(spec, progress), variables)
        gpus = self.interpreter.gpus_for(settings.device)
        self.gpus = gpus[settings.lane[0] :: settings.lane[1]] or gpus
        self.device: Device = "cuda" if gpus else "cpu"
        # Libraries that compile at run time look for tools, such as ninja, on PATH.
        path = os.pathsep.join([str(self.interpreter.path.parent), variables.get("PATH", "")])
        self._own_variables = spec.variables_on(self.device)
        self._variables = {**variables, "PATH": path, **self._own_variables}
        self._session: Session | None = None

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._session:
            self._session.close()

    def play(
        self,
        scenario: Path,
        phases: Sequence[Phase],
        *,
        shims: Sequence[str] = (),
        timeout: float,
        seed: int = 0,
        launcher: Launcher | None = None,
    ) -> list[Played]:
        """Run each phase on fresh ranks, in one scratch folder, as far as the first failure."""
        session = self._live_session()
        played = []
        with tempfile.TemporaryDirectory(dir=session.folder, ignore_cleanup_errors=True) as workdir:
            for phase in phases:
                job = {
                    "kind": "scenario",
                    "scenario": str(scenario),
                    "function": phase.function,
                    "params": phase.params,
                    "shims": list(shims),
                    "cwd": workdir,
                    "workdir": workdir,
                    "variables": {},
                }
                placement = place(phase.world_size, phase.ranks_per_node, self.gpus)
                group = Group(session, placement, launcher=launcher)
                played.append(Played(phase, placement, group.run(job, timeout=timeout, seed=seed)))
                group.stop()
                if played[-1].outcome.failure:
                    break
        return played

    def _live_session(self) -> Session:
        if not (self._session and self._session.alive):
            self.close()
            self._session = Session(
                self.interpreter.path,
                self._variables,
                launcher=self.settings.launcher,
                preload=self.spec.preload,
                on_cuda=self.device == "cuda",
                scratch=[name for name in SCRATCH if name not in self._own_variables],
            )
        return self._session
