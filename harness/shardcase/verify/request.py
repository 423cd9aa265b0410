"""What a user asked `verify` for, checked before anything is built or launched."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardcase.errors import BadInput
from shardcase.launch.options import Launcher
from shardcase.running.scripts import TIMEOUT, read_script
from shardcase.verify import runs
from shardcase.verify.runs import Run


@dataclass(frozen=True)
class Request:
    script: Path
    reference: Run
    runs: Sequence[Run]
    steps: int | None = None
    timeout: float = TIMEOUT
    launcher: Launcher = "fork"
    in_place: bool = False
    """Whether the script works on the user's real files, and not on a private view of them."""
    keep_files: bool = False
    """Whether what each launch wrote is copied into the run folder."""

    @property
    def name(self) -> str:
        """The program, as the user wrote it."""
        return str(self.script)

    @classmethod
    def checked(
        cls,
        script: Path,
        texts: Sequence[str] = (),
        *,
        ranks: str | None = None,
        reference: str = "1:",
        arguments: Sequence[str] = (),
        steps: int | None = None,
        timeout: float = TIMEOUT,
        launcher: Launcher | None = None,
        in_place: bool = False,
        keep_files: bool = False,
    ) -> "Request":
        """From a user's words. What is malformed fails here, before anything is built."""
        source = read_script(script)
        theirs = runs.parse(reference, arguments, option="--reference")
        if len(theirs.legs) > 1:
            raise BadInput(
                f"--reference {reference!r}: the reference runs straight through, in one leg."
            )
        ours = [] if ranks is None else runs.on_ranks(ranks, arguments)
        ours += [runs.parse(text, arguments) for text in texts]
        if not ours:
            raise BadInput("There is no run to verify. Give --ranks 2,4 or --run '4: ARGUMENTS'.")
        launcher = launcher or ("spawn" if depends_on_hashes(source) else "fork")
        return cls(script, theirs, ours, steps, timeout, launcher, in_place, keep_files)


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
