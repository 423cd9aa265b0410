"""How the ranks of each launch are started, which is learned from the launches before it.

    forked from the server    At first. It is the quickest, but the ranks share a hash seed.
    forked from templates     Once the script's code is seen to go through a set. Each rank then has
                              its own seed, and the script's libraries are imported only once.
    in new interpreters       If importing anything ahead of the script could change what it does.

What a command has learned is kept in the cache, until the script or its environment changes.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping

from pydantic import BaseModel, ValidationError

from shardcase._support import ownership, paths
from shardcase._support.files import write_atomically
from shardcase.errors import CouldNotRun
from shardcase.launch.options import Launcher
from shardcase.launch.outcome import Outcome
from shardcase.running import programs
from shardcase.verify import hashes
from shardcase.verify.devices import StartAgain
from shardcase.verify.request import Request
from shardcase.verify.sides import Role, Side
from shardcase.worker.libraries import is_installed
from shardcase.worker.plan import Templates


class Habits(BaseModel):
    """What launches have shown about a script."""

    emulated: bool = False
    """Whether it was given the emulated GPU because it asked for a GPU."""
    depends_on_hashes: bool = False
    needs_new_interpreters: bool = False
    libraries: dict[Role, list[str]] = {}
    """What a template may import for it."""
    stamps: dict[str, tuple[int, int] | None] = {}
    """The size and time of each of its own files, when all this was seen."""


class Starting:
    def __init__(self, request: Request, sides: Mapping[Role, Side], *, ahead: bool) -> None:
        """Without `ahead`, no library is imported ahead of the script."""
        self._request, self._ahead = request, ahead
        self._one_side = sides["reference"] is sides["run"]
        self._say = sides["run"].runner.progress
        self._is_early = request.launcher is None and programs.sets_early_variables(request.script)
        self._has_learned = self._checks_a_crash = False
        self._read: set[str] = set()
        """The source files that have been searched for sets."""
        self.habits, self._file = Habits(), None
        if request.launcher is None:
            with contextlib.suppress(CouldNotRun, OSError, ValidationError):
                self._file = paths.cache() / "habits" / _key(request, sides) / "habits.json"
                known = Habits.model_validate_json(self._file.read_bytes())
                if known.stamps == _stamps(known.stamps):
                    self.habits = known
        self._stamp([str(request.script), *request.reference.legs[0].arguments])

    @property
    def launcher(self) -> Launcher:
        if self._is_early or self.habits.needs_new_interpreters:
            return "spawn"
        return self._request.launcher or "fork"

    def _owner(self, role: Role) -> Role:
        return "reference" if self._one_side else role

    def templates(
        self, role: Role, *, resumes: bool = False, trains: bool = True
    ) -> Templates | None:
        """A leg that `resumes` moves each rank on to the next template, for another hash seed."""
        if self.launcher != "fork" or not self.habits.depends_on_hashes:
            return None
        runs = self._request.runs
        seats = max(leg.ranks for run in runs for leg in run.legs)
        if any(len(run.legs) > 1 for run in runs):
            seats = max(seats, 2)
        if role == "reference" and not self._one_side:
            seats = 1
        modules = self.habits.libraries.get(self._owner(role), []) if self._ahead else []
        return Templates(
            modules, seats, turn=int(resumes), stop_if_imports_draw=trains and self._has_learned
        )

    def learns(self, role: Role) -> bool:
        """Whether the next launch should list the libraries that it imports."""
        is_ours_to_choose = self._request.launcher is None and self.launcher == "fork"
        return is_ours_to_choose and self._owner(role) not in self.habits.libraries

    def consider(self, role: Role, outcome: Outcome) -> None:
        """Raises `StartAgain` if the ranks should not have been forked."""
        if outcome.noted("imports_draw"):
            # The launch that imported them itself went on with other random numbers than this one.
            self._has_learned = False
            raise StartAgain(from_the_reference=True)
        if late := outcome.noted("imported_too_early"):
            self.habits.needs_new_interpreters = True
            self._say(f"Each rank starts in a new interpreter from here on, since {late[0]}")
            raise StartAgain(from_the_reference=role == "reference")
        self._consider_a_crash(role, outcome)
        if outcome.why_not_fork and self.templates(role):
            self.habits.needs_new_interpreters = True
            self._say(f"Each rank starts in a new interpreter, since {outcome.why_not_fork}")
        if (listed := outcome.noted("libraries")) and not outcome.failure:
            self.habits.libraries[self._owner(role)] = listed[0]
            self._has_learned = True

    def _consider_a_crash(self, role: Role, outcome: Outcome) -> None:
        """A crash counts only if it also happens where nothing was imported ahead."""
        failure, templates = outcome.failure, self.templates(role)
        if failure is None or failure.kind == "hang" or outcome.noted("asks_for_a_gpu"):
            return
        if self._checks_a_crash:  # it does, so the templates were not to blame
            self._checks_a_crash = self.habits.needs_new_interpreters = False
        elif templates and templates.modules:
            self._checks_a_crash = self.habits.needs_new_interpreters = True
            self._say("It crashed, so it is started again with each rank in a new interpreter")
            raise StartAgain(from_the_reference=role == "reference")

    def consider_imports(self, files: set[str]) -> bool:
        """Returns whether ranks that imported these should have had hash seeds of their own."""
        if self._request.launcher is not None:
            return False
        self._stamp(file for file in files if not is_installed(file))
        if self.habits.depends_on_hashes or self.launcher != "fork":
            return False
        self.habits.depends_on_hashes = hashes.any_depends_on_hashes(sorted(files - self._read))
        self._read |= files
        return self.habits.depends_on_hashes

    def forget_libraries(self) -> None:
        """On another device the script may import others."""
        self.habits.libraries.clear()

    def _stamp(self, files: Iterable[str]) -> None:
        found = (os.path.abspath(file) for file in files if os.path.isfile(file))
        self.habits.stamps = _stamps(found) | self.habits.stamps

    def save(self, *, emulated: bool) -> None:
        """A cache that cannot be written only costs the next command some time."""
        self.habits.emulated = emulated
        if self._file and self.habits.libraries:
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                ownership.mark(self._file.parent)
                write_atomically(self._file, self.habits.model_dump_json())


def _key(request: Request, sides: Mapping[Role, Side]) -> str:
    facts: list[object] = [os.getcwd(), request.name, request.reference.legs]
    for side in sides.values():
        interpreter = side.runtime().interpreter
        facts += [side.runner.settings.device, interpreter.path, interpreter.packages]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _stamps(files: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    stamps: dict[str, tuple[int, int] | None] = {}
    for file in files:
        stamps[file] = None
        with contextlib.suppress(OSError):
            facts = os.stat(file)
            stamps[file] = facts.st_size, facts.st_mtime_ns
    return stamps
