"""Which device a verification runs on, under `--device auto` on a machine with no GPU.

It begins on the CPU. Many scripts cannot run there, and many others would take a path that their
authors never use. So a script that asks whether there is a GPU, or fails for lack of one, is
started again on the emulated GPU. If that cannot run it either, the CPU has the last word.
"""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from shardcase.errors import CouldNotRun
from shardcase.running.runner import Runner, Trial
from shardcase.verify.sides import Role, Side

_NEEDS_A_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|no GPUs found|have NCCL built in"
    r"|has no attribute '_cuda_|'\w*CUDA' backend|ATen_cuda|not linked with support for cuda"
    r"|deserialize object on a CUDA device|no accelerator|Cannot access accelerator"
    r"|No module named 'flash_attn'",  # the emulated GPU has a stand-in for it
    re.IGNORECASE,
)


class StartAgain(Exception):
    """A launch showed that the script must be started in another way."""

    def __init__(self, *, from_the_reference: bool) -> None:
        self.from_the_reference = from_the_reference


class Devices:
    def __init__(self, sides: Mapping[Role, Side], *, may_emulate: bool) -> None:
        self.sides, self._given = sides, sides
        self.note: str | None = None
        """For the answer: why it did not simply run on the CPU."""
        is_auto = may_emulate and sides["run"].runner.settings.device == "auto"
        self._stage: Literal["trying the CPU", "emulated", "settled"] = "settled"
        if is_auto:
            self._stage = "trying the CPU"
        self._has_passed = False
        self._failed_when_emulated: Trial | None = None
        self._runners = contextlib.ExitStack()

    def close(self) -> None:
        self._runners.close()

    @property
    def emulates(self) -> bool:
        return self._stage == "emulated"

    def expect_a_gpu(self) -> None:
        """The script asked for one when it was last verified, so the CPU need not be tried."""
        if self.undecided("run"):
            self._emulate()

    def undecided(self, role: Role) -> bool:
        """Whether a launch is on the CPU, and should be stopped as soon as it asks for a GPU."""
        if self._stage != "trying the CPU":
            return False
        side = self.sides[role]
        with contextlib.suppress(CouldNotRun):  # the launch will say so
            return side.runtime().device == "cpu"
        return False

    def consider(self, trial: Trial) -> Trial:
        """Returns the trial to go by, or changes the device and raises `StartAgain`."""
        if self._stage == "trying the CPU" and trial.device == "cpu" and _wants_a_gpu(trial):
            self._emulate()
            raise StartAgain(from_the_reference=True)
        if self._stage == "emulated" and self._may_be_the_emulator_s(trial):
            self._failed_when_emulated = trial
            self._use_the_cpu(trial.failure.headline if trial.failure else str(trial.reason))
            raise StartAgain(from_the_reference=True)
        if self._failed_when_emulated and trial.failure and not self._has_passed:
            self.note = "Device: the script ran neither on the emulated GPU nor on the CPU."
            return self._failed_when_emulated
        self._has_passed |= trial.verdict == "passed"
        return trial

    def _may_be_the_emulator_s(self, trial: Trial) -> bool:
        if trial.failure is None:
            return trial.verdict == "skipped"  # it lacks a kernel
        # Once the reference has run there, a crash is the run's own.
        is_plain = trial.failure.kind == "hang" or trial.failure.type == "ModuleNotFoundError"
        return not (self._has_passed or is_plain)

    def _emulate(self) -> None:
        emulated: dict[Runner, Runner] = {}
        for side in self._given.values():
            if side.runner not in emulated:
                settings = replace(side.runner.settings, device="emulated")
                runner = Runner(settings, side.runner.progress)
                emulated[side.runner] = self._runners.enter_context(runner)
        self.sides = {role: Side(emulated[s.runner], s.spec) for role, s in self._given.items()}
        self._stage, self._has_passed = "emulated", False
        self.note = (
            "Device: the script asks for a GPU and there is none, so it ran on the emulated GPU. "
            "--device cpu hides the GPU."
        )
        self.sides["run"].runner.progress("The script asks for a GPU. Using the emulated one")
        try:
            for side in self.sides.values():
                side.runtime()
        except CouldNotRun as error:
            self._use_the_cpu(str(error))

    def _use_the_cpu(self, why: str) -> None:
        self._runners.close()
        self.sides, self._stage, self._has_passed = self._given, "settled", False
        self.note = (
            "Device: the script asks for a GPU, but ran on the CPU, where it may take another "
            f"path. The emulated GPU did not serve: {why}"
        )
        self.sides["run"].runner.progress("The emulated GPU cannot run it. Using the CPU")


def _wants_a_gpu(trial: Trial) -> bool:
    if any(outcome.noted("asks_for_a_gpu") for outcome in trial.outcomes):
        return True
    return bool(trial.failure and _NEEDS_A_GPU.search(trial.failure.message))
