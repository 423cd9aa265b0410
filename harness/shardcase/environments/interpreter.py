"""An interpreter, and what it turned out to have."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel

from shardcase._support.files import digest
from shardcase.environments import locks
from shardcase.environments.spec import Spec, name_of
from shardcase.environments.torch_build import TorchBuild
from shardcase.errors import BadInput, CouldNotRun
from shardcase.launch.gpus import Gpu, driver
from shardcase.launch.options import DeviceChoice
from shardcase.worker.places import BOOT
from shardcase.worker.text import clipped

OLDEST_PYTHON = (3, 10)


class Cuda(BaseModel):
    driver: str
    cuda: str | None
    nccl: str | None
    nvcc: bool
    gpus: list[Gpu]


class Interpreter(BaseModel):
    path: Path
    python: str
    packages: dict[str, str]
    build: TorchBuild = TorchBuild()
    search_path: list[str] = []
    over: Path | None = None
    """The user's interpreter, if this is an overlay of it."""

    def version_of(self, package: str) -> str | None:
        return self.packages.get(canonicalize_name(package))

    def pins_of(self, spec: Spec) -> dict[str, str]:
        """The exact versions that the spec's lock, or else the spec itself, gives here."""
        short = ".".join(self.python.split(".")[:2])
        markers = {"python_full_version": self.python, "python_version": short}
        return {
            canonicalize_name(requirement.name): clause.version
            for requirement in map(Requirement, locks.known_pins(spec) or spec.requirements)
            if not requirement.marker or requirement.marker.evaluate(markers)
            for clause in requirement.specifier
            if clause.operator == "=="
        }

    def differences(self, spec: Spec) -> dict[str, tuple[str, str | None]]:
        """Pinned and found versions. An absent package is listed only if the spec names it."""
        named, found = (
            set(map(name_of, spec.requirements)),
            {"python": self.python, **self.packages},
        )
        fits = self.python.startswith(tuple(f"{version}." for version in spec.pythons))
        python = {} if fits else {"python": spec.python_range or spec.python}
        return {
            name: (pinned, found.get(name))
            for name, pinned in (python | self.pins_of(spec)).items()
            if pinned not in (found.get(name), found.get(name, "").partition("+")[0])
            if name in found or name in named
        }

    @property
    def why_no_gpu(self) -> str | None:
        if not driver().gpus:
            return driver().problem
        why = self.build.why_no_gpu(driver())
        return why and f"torch {self.version_of('torch')} in {self.path} {why}"

    @property
    def cuda(self) -> Cuda | None:
        if self.why_no_gpu:
            return None
        return Cuda(
            driver=driver().version or "",
            cuda=self.build.cuda,
            nccl=self.build.nccl,
            nvcc=self.build.nvcc,
            gpus=driver().gpus,
        )

    @property
    def fingerprint(self) -> str:
        """Changes whenever what was compiled or proven for this interpreter may no longer hold."""
        gpus = sorted({gpu.capability or "" for gpu in driver().gpus})
        return digest(str(self.path), sorted(self.packages.items()), driver().version, gpus)

    def gpus_for(self, choice: DeviceChoice) -> list[Gpu]:
        """The GPUs that ranks may use. They are real ones, and "cuda" never does without."""
        if choice == "cuda":
            driver().require()
            if self.why_no_gpu:
                raise CouldNotRun(f"CUDA was asked for, but {self.why_no_gpu}.")
        return [] if choice in ("cpu", "emulated") or self.why_no_gpu else driver().gpus


def probe(python: Path, variables: Mapping[str, str]) -> Interpreter:
    command = [str(python), str(BOOT), "probe"]
    try:
        done = subprocess.run(
            command, env=variables, capture_output=True, text=True, errors="replace", timeout=600
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CouldNotRun(f"{python} cannot be run: {error}") from None
    if done.returncode:
        raise CouldNotRun(f"{python} is broken:\n{clipped(done.stderr, 2000)}")
    return Interpreter(path=python, **json.loads(done.stdout.splitlines()[-1]))


def probe_given(given: str | Path, variables: Mapping[str, str]) -> Interpreter:
    """The interpreter that a user named: a program, a name on PATH or a virtual environment."""
    path = Path(given).expanduser()
    if os.sep in str(given):  # Path drops the "./" that keeps a name from being sought on PATH
        path = path.absolute()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if not found:
        raise BadInput(f"--python: there is no interpreter at {given}.")
    python = Path(os.path.abspath(found))  # resolving the link would leave the environment
    try:
        asked = subprocess.run(
            [python, "-V"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
        version = re.match(rb"Python (\d+)\.(\d+)", asked.stdout + asked.stderr)
    except (OSError, subprocess.TimeoutExpired):
        version = None
    if not version:
        raise BadInput(f"--python: {python} is not a working Python interpreter.")
    if (int(version[1]), int(version[2])) < OLDEST_PYTHON:
        oldest = ".".join(map(str, OLDEST_PYTHON))
        raise BadInput(
            f"--python: {python} is {version[0].decode()}; ranks need {oldest} or newer."
        )
    interpreter = probe(python, variables)
    if not interpreter.version_of("torch"):
        # It may be the active environment, so the message does not blame the option.
        raise BadInput(
            f"{python} has no torch. Install it there, or name another interpreter with --python."
        )
    return interpreter
