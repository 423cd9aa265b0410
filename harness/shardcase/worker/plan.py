"""What the controller tells a rank about a user's program, before the rank has done anything."""

from dataclasses import dataclass, field
from typing import Any, Literal

Protection = Literal["overlay", "landlock", "seccomp", "python", "none"]
"""What keeps a script's writes away from the user's files, strongest first. See docs/files.md."""
Start = Literal["on ranks", "own ranks", "alone"]
"""As torchrun would start it, as one process that starts its ranks, or as a plain script."""


@dataclass(frozen=True)
class View:
    """A private view of the files. All paths are absolute, and lead through no symbolic link."""

    protection: Protection
    folder: str
    """Holds whatever is written in this view."""
    memory: str = ""
    """The same for what is written in /dev/shm, which must stay in memory."""
    shared: list[str] = field(default_factory=list)
    """Folders of shardcase's own, which are written directly."""
    caches: dict[str, str] = field(default_factory=dict)
    """Each download or compile cache, and where what is added to it waits for the next launch."""
    near: list[str] = field(default_factory=list)
    """Paths that the script is likely to write to or below."""
    supervised: bool = False
    """Whether the controller is asked before each write, through seccomp."""
    temporary: str = ""
    """A short name for a mirror's temporary folder, since a socket's path holds only 107 bytes."""
    foreign: list[str] = field(default_factory=list)
    """Other users' folders above the `near` paths. Each needs an overlay of its own."""


@dataclass(frozen=True)
class Program:
    kind: Literal["file", "module"]
    name: str
    """An absolute path, or what follows `python -m`."""


@dataclass(frozen=True)
class Templates:
    """The interpreters that ranks are forked from, one for each. See `launchers/templates.py`."""

    modules: list[str]
    """What they import ahead of the program."""
    seats: int
    """How many the largest launch will need."""
    turn: int = 0
    """The seat of rank 0."""
    stop_if_imports_draw: bool = False
    """Whether to end the launch at once if those imports draw random numbers."""


@dataclass(frozen=True)
class LaunchPlan:
    """The device is not here: each rank has its own, and the emulated one is a start-up hook."""

    program: Program
    arguments: list[str]
    start: Start
    cwd: str
    folder: str
    """Where the processes of this one launch find each other."""
    view: View | None = None
    trace: dict[str, Any] | None = None
    """The tracer's options. With them, the program is followed into the processes it starts."""
    note_reads: bool = False
    stop_if_it_asks_for_a_gpu: bool = False
    """For a launch on the CPU, when the emulated GPU could be had."""
    templates: Templates | None = None
    list_libraries: bool = False
    """Whether the ranks report the modules that a template could import for them."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "LaunchPlan":
        view = View(**fields["view"]) if fields["view"] else None
        templates = Templates(**fields["templates"]) if fields["templates"] else None
        program = Program(**fields["program"])
        return cls(**{**fields, "program": program, "view": view, "templates": templates})
