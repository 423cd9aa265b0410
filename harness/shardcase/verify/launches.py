"""Launching the script under the tracer, in the reference's environment or in the runs'."""

import ast
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from shardcase.corpus.schema import Phase
from shardcase.environments.spec import Spec
from shardcase.launch.options import Device, Launcher
from shardcase.launch.outcome import Failure
from shardcase.running.judge import Subject, exit_status
from shardcase.running.runner import Runner, Trial
from shardcase.tracing import records
from shardcase.tracing.records import Record
from shardcase.verify.divergence import CannotTell
from shardcase.verify.runs import Leg
from shardcase.worker.places import PACKAGE

Role = Literal["reference", "run"]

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
class Side:
    """An environment, and the runner that keeps its server warm."""

    runner: Runner
    spec: Spec


class Launches:
    def __init__(
        self,
        script: Path,
        sides: Mapping[Role, Side],
        scratch: Path,
        timeout: float,
        launcher: Launcher,
    ) -> None:
        self._script, self._sides, self._scratch = script.absolute(), sides, scratch
        self._timeout, self._launcher = timeout, launcher
        self.device: Device | None = None

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def trace(
        self, role: Role, leg: Leg, shared: Path, options: Record, *, doing: str, seed: int = 0
    ) -> Path:
        """Returns the trace's folder. `shared` is what `{dir}` stands for."""
        folder = self.folder()
        arguments = [word.replace("{dir}", str(shared)) for word in leg.arguments]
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
        launcher = self._launcher if code == self._script else None
        subject = Subject(
            spec, code, [phase], self._timeout, "script", proofs=(), launcher=launcher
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


def depends_on_hashes(source: str) -> bool:
    """Whether it calls `hash` or goes through a set. Forked ranks would hide that those differ."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return False

    def calls(node: ast.AST, *names: str) -> bool:
        return isinstance(node, ast.Call) and getattr(node.func, "id", None) in names

    def is_set(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp):
            return is_set(node.left) or is_set(node.right)
        return isinstance(node, ast.Set | ast.SetComp) or calls(node, "set", "frozenset")

    assigned = (n.targets for n in nodes if isinstance(n, ast.Assign) and is_set(n.value))
    sets = {ast.unparse(target) for targets in assigned for target in targets}
    listed = [n.iter for n in nodes if isinstance(n, ast.For | ast.comprehension)]
    for node in nodes:
        if isinstance(node, ast.Call) and calls(node, "list", "tuple", "enumerate", "zip"):
            listed += node.args
    ordered = any(is_set(node) or ast.unparse(node) in sets for node in listed)
    return ordered or any(calls(node, "hash") for node in nodes)
