"""Importing a program's libraries ahead of it, so that many launches pay for them once.

A first launch imports them itself, and a `Learner` lists those that are safe to import early. A
template then imports that list, and ranks are forked from it (see `launchers/templates.py`).

Importing early must not change what the program does. So `Imported` remembers which variables the
imports read and which functions they took by name. If the program turns out to change one of them,
the controller is told, and starts each rank in a new interpreter instead.
"""

import contextlib
import importlib
import os
import random
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

from shardcase.worker.places import FIXTURES, PACKAGE
from shardcase.worker.views.visit import Written

_CHANGES_A_FILE = ("os.mkdir", "os.remove", "os.rename", "os.link", "os.symlink", "os.rmdir")
_STARTS_A_THREAD = ("_thread.start_new_thread", "_thread.start_joinable_thread")
_NOT_THE_PROGRAM_S = ("<", sysconfig.get_path("stdlib"), str(PACKAGE), str(FIXTURES))


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _is_the_program_s(file: str) -> bool:
    return not (is_installed(file) or file.startswith(_NOT_THE_PROGRAM_S))


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def _being_imported() -> list[str]:
    """The installed modules whose import is running in this thread, innermost first."""
    names = []
    for frame in _frames():
        name, code = frame.f_globals.get("__name__", "__main__"), frame.f_code
        if code.co_name == "<module>" and name != "__main__" and is_installed(code.co_filename):
            names.append(name)
    return names


def _package(module: str) -> str:
    return module.partition(".")[0]


def _belongs_in_a_rank(event: str, arguments: tuple[Any, ...]) -> bool:
    """Whether an audit event shows an import that a template must not make.

    A rank does not see the files that its template wrote, and a thread does not survive a fork.
    """
    if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
        path = os.fsdecode(arguments[0])
        if not arguments[2] & (os.O_WRONLY | os.O_RDWR) or path == os.devnull:
            return False
    elif (event == "os.mkdir" and os.path.isdir(arguments[0])) or event not in (
        *_CHANGES_A_FILE,
        *_STARTS_A_THREAD,
    ):
        return False
    callers = [frame.f_globals.get("__name__", "") for frame in _frames()]
    asker = next((name for name in callers if name != __name__), "")
    if "tempfile" in callers or "importlib" in asker:  # a file of its own, or bytecode
        return False
    importing = _being_imported()
    return bool(importing) and _package(importing[0]) != "torch"


class _Arguments(list[str]):
    """A `sys.argv` that tells when an import reads it. A template has not got the program's."""

    def __init__(self, words: Sequence[str], was_read: Callable[[], object]) -> None:
        super().__init__(words)
        self._was_read = was_read

    def _note(self) -> None:
        if _being_imported():
            self._was_read()

    def __getitem__(self, index: Any) -> Any:
        if index != 0:  # libraries take the program's name for their messages
            self._note()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self._note()
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        self._note()
        return super().__contains__(word)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.copy(),)


class Learner:
    """Lists the installed modules that a program imports, without the packages that are unsafe."""

    def __init__(self) -> None:
        self._importers: dict[str, list[str]] = {}
        """For each file, in the order in which they began, the innermost import around it."""
        self._unsafe: set[str] = set()
        """The packages that were being imported as something happened that belongs in a rank."""
        self._pid = os.getpid()
        sys.addaudithook(self._audit)
        sys.argv = _Arguments(sys.argv, self._leave_out)

    def _leave_out(self) -> None:
        self._unsafe.update(map(_package, _being_imported()))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if os.getpid() != self._pid:
            return
        if event == "exec" and getattr(arguments[0], "co_name", "") == "<module>":
            file = arguments[0].co_filename
            if is_installed(file):
                self._importers[file] = _being_imported()[:1]
            elif _is_the_program_s(file) and os.path.isfile(file):
                self._leave_out()
        elif _belongs_in_a_rank(event, arguments):
            self._leave_out()

    def modules(self) -> list[str]:
        """In the program's order, and without those that another of them imports."""
        names = {}
        for name, module in sys.modules.copy().items():
            attributes = getattr(module, "__dict__", {})
            has_its_name = getattr(attributes.get("__spec__"), "name", None) == name
            if has_its_name and _package(name) not in self._unsafe:
                names[attributes.get("__file__")] = name
        safe = set(names.values())
        return [
            names[file]
            for file, importers in self._importers.copy().items()
            if file in names and safe.isdisjoint(importers)
        ]


class _Binding(NamedTuple):
    """A module's name for a function or a class."""

    turn: int
    """Which of the listed imports loaded the module. 0 is for those that were there before."""
    namespace: dict[str, Any]
    name: str


class _Unsafe(BaseException):
    """It is no `Exception`, so that the import which it stops cannot carry on without a part."""


class Imported:
    """In a template: imports a list of modules, and remembers what they depend on."""

    def __init__(self) -> None:
        self.variables: dict[str, str | None] = {}
        """Those that the imports read, with the values that this interpreter started with."""
        self._left: dict[str, str | None] = {}
        """The same, with the values that they had once the imports were over."""
        self._bindings: dict[int, tuple[object, list[_Binding]]] = {}
        self.drew = False
        """Whether they drew from a global generator."""
        self.written = Written()
        self._importing = False

    def load(self, modules: Sequence[str]) -> str | None:
        """Returns why no rank may be forked from this process, if that is so."""
        turns, states = dict.fromkeys(sys.modules, 0), _random_states()
        sys.addaudithook(self._audit)
        sys.argv = _Arguments(sys.argv, lambda: self._refuse("it reads sys.argv"))
        with self._noting_variables(), patch.object(self, "_importing", True):
            for turn, name in enumerate(modules, start=1):
                try:
                    importlib.import_module(name)
                except (Exception, SystemExit, _Unsafe) as error:
                    return f"importing {name} ahead of the program failed: {error!r}"
                turns = dict.fromkeys(sys.modules, turn) | turns
        self.drew = _random_states() != states
        self._left = {name: os.environ.get(name) for name in self.variables}
        self._note_bindings(turns)
        return None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._importing and _belongs_in_a_rank(event, arguments):
            self._refuse(f"{event} {arguments[0]}")

    def _refuse(self, why: str) -> None:
        if self._importing:
            raise _Unsafe(why)

    @contextlib.contextmanager
    def _noting_variables(self) -> Iterator[None]:
        """To go through all of them, as for a child's environment, is to ask for none."""
        kind: Any = type(os.environ)
        look_up, iterate, at_first = kind.__getitem__, kind.__iter__, dict(os.environ)
        going_through: set[str] = set()

        def noted(environment: Any, name: Any) -> Any:
            is_ours = environment is os.environ and isinstance(name, str)
            if is_ours and _library_s_line() not in going_through:
                self.variables[name] = at_first.get(name)
            return look_up(environment, name)

        def iterated(environment: Any) -> Any:
            going_through.add(_library_s_line())
            return iterate(environment)

        with patch.object(kind, "__getitem__", noted), patch.object(kind, "__iter__", iterated):
            yield

    def _note_bindings(self, turns: dict[str, int]) -> None:
        found: dict[int, list[_Binding]] = defaultdict(list)
        for module, turn in turns.items():
            namespace = getattr(sys.modules.get(module), "__dict__", {})
            for name, value in namespace.copy().items():
                if callable(value):
                    found[id(value)].append(_Binding(turn, namespace, name))
        for key, bindings in found.items():
            if len({binding.turn for binding in bindings}) > 1:
                self._bindings[key] = bindings[0].namespace[bindings[0].name], bindings

    def _replaced(self) -> Iterator[tuple[_Binding, _Binding]]:
        """Each name that was given a new value, with one that a later import has left stale."""
        for original, bindings in self._bindings.values():
            for source in bindings:
                if source.namespace.get(source.name) is original or not _offers(source, original):
                    continue
                for other in bindings:
                    if other.turn > source.turn and other.namespace.get(other.name) is original:
                        yield source, other

    def pass_on_hooks(self) -> None:
        """In a rank: a library that took one of torch's functions by name gets the tracer's."""
        for source, other in list(self._replaced()):
            other.namespace[other.name] = source.namespace[source.name]
        for key, (original, bindings) in list(self._bindings.items()):
            if any(each.namespace.get(each.name) is not original for each in bindings):
                del self._bindings[key]

    def what_came_too_late(self) -> str | None:
        """In a rank: something that was changed, and that an import might have seen."""
        for source, other in self._replaced():
            module, holder = source.namespace["__name__"], other.namespace["__name__"]
            return f"it replaces {module}.{source.name}, which {holder} imports"
        return None

    def watch_variables(self, too_late: Callable[[str], object]) -> None:
        """In a rank: `too_late` hears of each change to a variable that an import has read.

        A library that is running, and sets one for its own later use, is left to it.
        """
        for name, value in self._left.items():
            if os.environ.get(name) != value:
                too_late(f"a library reads {name} as it is imported")

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event not in ("os.putenv", "os.unsetenv"):
                return
            name, *values = map(os.fsdecode, arguments)
            if name in self._left and self._left[name] != next(iter(values), None):
                files = (frame.f_code.co_filename for frame in _frames())
                setter = next(
                    (f for f in files if is_installed(f) or _is_the_program_s(f)), "<unknown>"
                )
                if _is_the_program_s(setter) or _being_imported():
                    too_late(f"it sets {name}, which a library reads as it is imported")

        sys.addaudithook(audit)


def _offers(binding: _Binding, function: object) -> bool:
    """Whether others would import it from there: that module is of the function's own package."""
    home = getattr(function, "__module__", None)
    return not isinstance(home, str) or _package(home) == _package(binding.namespace["__name__"])


def _library_s_line() -> str:
    """The innermost line of an installed package that is running."""
    for frame in _frames():
        if is_installed(frame.f_code.co_filename):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return ""


def _random_states() -> list[object]:
    states = [random.getstate(), sys.modules["torch"].get_rng_state().tolist()]
    if generator := sys.modules.get("numpy.random"):
        _, key, position, *_ = generator.get_state()
        states.append((key.tolist(), position))
    return states


AHEAD: list[Imported] = []
"""What this process's template imported, if it has one."""
