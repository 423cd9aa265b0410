"""The libraries at work: the question at the real size, and the miniature under `verify`.

If the miniature differs from its reference, it runs again with one option turned off at a time, to
find the option that causes the difference.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardcase._support import ownership
from shardcase._support.files import write_atomically
from shardcase.environments import emulator
from shardcase.environments.installer import Progress
from shardcase.environments.spec import Spec
from shardcase.errors import CouldNotRun
from shardcase.launch.options import DeviceChoice
from shardcase.launch.pool import Shape
from shardcase.preflight import asking, frameworks, scripts
from shardcase.preflight.environment import Where, releases_of
from shardcase.preflight.launch import Launch
from shardcase.preflight.miniature import REFERENCE, Machine, Miniature, NoMiniature
from shardcase.preflight.scripts import Question
from shardcase.reporting import verification
from shardcase.results.preflight import Preflight, Problem
from shardcase.results.verification import VerifiedRun
from shardcase.verify import command, runs
from shardcase.verify.sides import Role, Side

_LACKS_A_TOOL = re.compile(r"CUDA_HOME|\bnvcc\b|[Nn]inja|No module named")
_LACKS_A_GPU = re.compile(r"CUDA|[Gg]loo.* (not |un)support|not implemented for|'CPU' backend")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0"}
"""A miniature downloads nothing. On a GPU, transformers would fetch kernels for every model."""


def machine_failures(device: str) -> list[re.Pattern[str]]:
    """Errors that tell of this machine, and not of the launch.

    On a real GPU, torch words a launch's own faults as CUDA errors, such as an illegal access.
    """
    if device == "cuda":
        return [_LACKS_A_TOOL]
    return [_LACKS_A_TOOL, _LACKS_A_GPU]


class Bench:
    """An environment with the libraries, whose server has imported them once for all launches."""

    def __init__(self, side: Side, timeout: float) -> None:
        spec = replace(side.spec, variables={**side.spec.variables, **_OFFLINE})
        self.side, self._timeout = Side(side.runner, spec), timeout
        self._look()

    def use(self, device: DeviceChoice) -> None:
        runner = self.side.runner
        runner.close()
        runner.settings = replace(runner.settings, device=device)
        self._look()

    def _look(self) -> None:
        runtime = self.side.runner.runtime(self.spec, script=True)
        self.machine = Machine(releases_of(runtime.interpreter), runtime.device)

    def prefer_emulated(self) -> None:
        """With no GPU, the emulated one lets the launch's own options stay on, as a CPU cannot."""
        runner = self.side.runner
        try:
            emulator.prepare(runner.runtime(self.spec, script=True).interpreter, runner.progress)
        except CouldNotRun as error:
            runner.progress(f"Using the CPU. {error}")
        else:
            self.use("emulated")

    @property
    def spec(self) -> Spec:
        """As `verify` will launch it, so that the question shares the miniature's server."""
        return self.side.traced_spec

    def preload(self, modules: Sequence[str]) -> None:
        """Call it before the first launch: another list means another server."""
        spec = self.side.spec
        self.side = Side(self.side.runner, replace(spec, preload=(*spec.preload, *modules)))

    def ask(self, launch: Launch, question: Question) -> asking.Reply:
        runner = self.side.runner
        runner.progress(f"Asking the libraries, as rank 0 of {launch.world_size}")
        return asking.ask(launch, question, runner, self.spec, self._timeout)

    def choose_backend(self, tiny: Miniature) -> None:
        """That which the harness found to work for so many ranks on this machine's GPUs."""
        if self.machine.device != "cuda":
            return
        runtime = self.side.runner.runtime(self.spec, script=True)
        placement = runtime.pool.place(Shape(tiny.ranks))
        if placement.why_not_nccl and tiny.needs_nccl:
            raise NoMiniature(f"it needs NCCL, and {placement.why_not_nccl}")
        tiny.settings["backend"] = placement.backend

    def run(self, tiny: Miniature, answer: Preflight) -> Miniature:
        """Adds its verdict to the answer, and returns the miniature that this is about."""
        run = self._verified(tiny)
        if run.first and _may_be_rounding(run, tiny):
            dtype = tiny.settings["dtype"]
            answer.not_exercised.append(
                f"{dtype}: a gradient differed by {run.first.error:.2g} against a tolerance of "
                f"{run.first.tolerance:.2g}, which the order of a sum can cause. The verdict is "
                "that of the miniature in fp32."
            )
            tiny = tiny.without(dtype)
            run = self._verified(tiny)
        answer.runs.append(run)
        if run.verdict in ("diverges", "failed"):
            for option, other in tiny.ablations():
                self.side.runner.progress(f"Trying the miniature without {option}")
                answer.ablations[option] = self._verified(other).verdict
            answer.problems.append(_as_problem(run, answer))
        return tiny

    def _verified(self, tiny: Miniature) -> VerifiedRun:
        with ownership.scratch() as folder:
            script = folder / "miniature.py"
            write_atomically(script, tiny.script({}))
            request = command.Request(
                script,
                runs.parse(REFERENCE),
                [runs.parse(tiny.run)],
                timeout=self._timeout,
                in_place=True,  # it writes only to {dir}
                machine_failures=machine_failures(self.machine.device),
            )
            sides: dict[Role, Side] = {"reference": self.side, "run": self.side}
            [run] = command.verify(request, sides).document.runs
        return run


@contextlib.contextmanager
def bench(launch: Launch, where: Where, say: Progress) -> Iterator[Bench]:
    """On the interpreter that `where` names, or else on the engine's pinned libraries."""
    with ownership.scratch() as folder:
        script = folder / "miniature.py"
        write_atomically(script, scripts.requirements_block(frameworks.engine(launch).requirements))
        with command.sides_for(script, where.python, where.given, (), where.device, say) as sides:
            made = Bench(sides["run"], where.timeout)
            if where.device == "auto" and made.machine.device == "cpu":
                made.prefer_emulated()
            yield made


def _may_be_rounding(run: VerifiedRun, tiny: Miniature) -> bool:
    """Ranks add their gradients in half precision, and where those cancel, little is left."""
    first = run.first
    if not first or first.kind != "gradient" or tiny.settings["dtype"] == "fp32":
        return False
    return first.error < min(3 * first.tolerance, 0.2) and not first.factor


def _as_problem(run: VerifiedRun, answer: Preflight) -> Problem:
    lines = verification.lines(run)
    what = lines[0]
    if run.first:
        what = " ".join([f"{lines[0]}:", lines[1], *run.first.explanation[:2]])
    cures = [option for option, verdict in answer.ablations.items() if verdict == "equal"]
    if cures:
        finding = f"It is equal without {', or without '.join(cures)}."
        remedy = f"Launch without {' or without '.join(cures)}, or try another release with --with."
    else:
        finding = "Leaving out any one option does not cure it."
        remedy = "Try another release with --with."
    if answer.known:
        remedy += " The known faults below may name the fix."
    return Problem(
        explanation=f"The miniature {what.rstrip('.')}. {finding}",
        remedy=f"{remedy} --script writes a reproducer.",
    )
