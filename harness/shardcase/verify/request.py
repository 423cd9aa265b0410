"""What a user asked `verify` for, checked before anything is built or launched."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardcase.errors import BadInput
from shardcase.launch.options import Launcher
from shardcase.running import programs
from shardcase.running.scripts import TIMEOUT, read_script
from shardcase.verify import runs
from shardcase.verify.runs import Run


@dataclass(frozen=True)
class Request:
    script: Path
    """A file, or else the name of a console script or of an installed module."""
    reference: Run
    runs: Sequence[Run]
    steps: int | None = None
    timeout: float = TIMEOUT
    launcher: Launcher | None = "fork"
    """None forks the ranks, unless the script's code could depend on their sharing a hash seed."""
    in_place: bool = False
    """Whether the script works on the user's real files, and not on a private view of them."""
    keep_files: bool = False
    """Whether what each launch wrote is copied into the run folder."""
    machine_failures: Sequence[re.Pattern[str]] = ()
    """An error that matches one says that this machine cannot run the script, and is no fault."""

    module: str | None = None
    """What to run as `python -m` does. `script` is then its file, if the project has that."""
    may_emulate: bool = False
    """Whether `--device auto` may give the emulated GPU to a script that asks for a GPU."""

    @property
    def name(self) -> str:
        """The program, as the user wrote it."""
        return f"-m {self.module}" if self.module else str(self.script)

    @classmethod
    def checked(
        cls,
        script: Path,
        texts: Sequence[str] = (),
        *,
        module: bool = False,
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
        name = str(script) if module else None
        if name:
            script = programs.module_file(name) or script
        if script.is_file() or not (module or programs.is_a_command(script)):
            read_script(script)
        theirs = runs.parse(reference, arguments, option="--reference")
        if len(theirs.legs) > 1:
            raise BadInput(
                f"--reference {reference!r}: the reference runs straight through, in one leg."
            )
        ours = [] if ranks is None else runs.on_ranks(ranks, arguments)
        ours += [runs.parse(text, arguments) for text in texts]
        if not ours:
            raise BadInput("There is no run to verify. Give --ranks 2,4 or --run '4: ARGUMENTS'.")
        return cls(
            script,
            theirs,
            ours,
            steps,
            timeout,
            launcher,
            in_place,
            keep_files,
            module=name,
            may_emulate=True,
        )
