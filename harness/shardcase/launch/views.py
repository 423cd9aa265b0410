"""Private views of the files, as the controller makes, reads and removes them.

`shardcase.worker.views` says how they work, and has the part that runs in a rank.
"""

import contextlib
import errno
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import get_args

from shardcase._support import ownership, paths
from shardcase._support.files import digest
from shardcase._support.masking import mask_files
from shardcase.errors import BadInput, CouldNotRun
from shardcase.launch import caches
from shardcase.launch.outcome import Failure, Frame, Outcome
from shardcase.launch.scratch import Scratch
from shardcase.launch.supervisor import Supervisor
from shardcase.worker import views
from shardcase.worker.places import BOOT
from shardcase.worker.plan import Protection, View
from shardcase.worker.views import guard, mirror, overlay

CHOICE = "SHARDCASE_PROTECTION"
"""The variable that names a protection to use, in place of the strongest that the host allows."""
DESCRIPTIONS: dict[Protection, str] = {
    "overlay": "overlay mounts keep every write of the script private",
    "landlock": "the script works in a private copy, and Landlock refuses a write outside it",
    "seccomp": "the script works in a private copy, and seccomp stops a write outside it",
    "python": (
        "the script works in a private copy. A write outside it is stopped if it comes from "
        "Python, torch.save or safetensors. This host cannot watch other native code"
    ),
    "none": "the script works on the real files",
}
# Each protection in the order of trying, and whether the controller supervises it.
_CANDIDATES: tuple[tuple[Protection, bool], ...] = (
    ("overlay", False),
    ("landlock", True),
    ("seccomp", True),
    ("landlock", False),
    ("python", False),
)
_ENTRIES_LOOKED_AT = 200
_LONGEST_TEMPORARY_FOLDER = 60
_OVERLAYS_REFUSAL = re.compile(
    "|".join(re.escape(os.strerror(code)) for code in (errno.EROFS, errno.EOVERFLOW, errno.EXDEV))
    + rf"|\[Errno {errno.EBUSY}\]"
)
_WAYS_OUT = (
    "Have the script write below its working folder or to {dir}, or name that place in one of "
    "its arguments. With --in-place it changes the real files."
)


@dataclass(frozen=True)
class Host:
    """The protection that works here."""

    protection: Protection
    supervised: bool
    scratch: str
    """The folder whose disk can hold a view."""
    why_not_stronger: str | None = None


def host() -> Host:
    """Found by trying each, since neither the kernel's version nor its settings tell."""
    chosen = os.environ.get(CHOICE) or None
    known = [name for name in get_args(Protection) if name != "none"]
    if chosen not in (None, *known):
        raise BadInput(f"{CHOICE} is {chosen!r}. Choose from: {', '.join(known)}.")
    return _host(chosen, os.getcwd(), tempfile.gettempdir())


@functools.cache
def _host(chosen: str | None, project: str, temporary: str) -> Host:
    reasons: dict[Protection, str] = {}
    for protection, supervised in _CANDIDATES:
        if chosen not in (None, protection):
            continue
        places = [temporary]
        if protection == "overlay":  # a container's /tmp is on an overlay, and can hold no layer
            places.append(str(paths.cache() / "views"))
        for place in places:
            candidate = Host(protection, supervised, place)
            if not (why_not := _why_not(candidate, project)):
                stronger = [f"{name}: {why}" for name, why in reasons.items() if name != protection]
                return replace(candidate, why_not_stronger="; ".join(stronger) or None)
            reasons.setdefault(protection, why_not)
    listed = "; ".join(f"{name}: {why}" for name, why in reasons.items())
    raise CouldNotRun(f"The script cannot be given a private view of the files ({listed}).")


def _why_not(candidate: Host, project: str) -> str | None:
    if sys.platform != "linux" and candidate.protection != "python":
        return "it needs Linux"
    if candidate.protection == "overlay" and (foreign := _foreign_entry(project)):
        return f"{foreign} has another owner or group than you, which a user's overlay cannot copy"
    try:
        os.makedirs(candidate.scratch, exist_ok=True)
        with Scratch() as real, FileView(candidate, {}, [], [str(real)]) as view:
            (real / "kept").touch()
            (real / "empty").mkdir()
            fields = json.dumps(asdict(view.for_launch([], [], [])))
            done = subprocess.run(
                [sys.executable, "-I", "-S", BOOT, "views.trial", fields, real, project],
                env={},
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            if (real / "kept").read_bytes():
                return "it let a write through"
    except OSError as error:
        return f"{candidate.scratch}: {error.strerror}"
    if done.returncode:
        return done.stderr.strip().rpartition("\n")[2] or f"it ended with {done.returncode}"
    return None


def _foreign_entry(project: str) -> str | None:
    """A group's shared folder is the usual case. A mirror serves it better."""
    with contextlib.suppress(OSError), os.scandir(project) as entries:
        for entry in islice(entries, _ENTRIES_LOOKED_AT):
            facts = entry.stat(follow_symlinks=False)
            is_writable = not entry.is_symlink() and os.access(entry, os.W_OK)
            if is_writable and overlay.is_foreign(facts):
                return entry.path
    return None


class Views:
    """The views of one command. They have nothing in common but downloads and compiled code."""

    def __init__(self, shared: Sequence[Path] = ()) -> None:
        """Scripts write directly in the folders that are `shared`, which must be ours."""
        self.host, self._shared = host(), [str(folder) for folder in shared]
        self._scratch = Scratch(self.host.scratch)

    def __enter__(self) -> "Views":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._scratch.close()

    def new(self) -> "FileView":
        """The files as the user has them."""
        project = [os.getcwd()]
        stores = {cache: self._scratch.path / digest(cache) for cache in caches.folders(project)}
        return FileView(self.host, stores, self._shared, project)


class FileView:
    """One view. Each launch that is made in it sees what the earlier ones wrote."""

    def __init__(
        self, host: Host, stores: dict[str, Path], shared: list[str], project: list[str]
    ) -> None:
        self._project, self._arguments = project, list[str]()
        self._is_mirror, self._built = host.protection != "overlay", False
        with contextlib.ExitStack() as stack:
            folder, memory = stack.enter_context(Scratch(host.scratch)), ""
            if not self._is_mirror and os.access(overlay.SHARED_MEMORY, os.W_OK):
                memory = str(stack.enter_context(Scratch(overlay.SHARED_MEMORY)))
            short = folder
            if self._is_mirror and len(str(folder)) > _LONGEST_TEMPORARY_FOLDER:
                short = stack.enter_context(Scratch("/tmp"))
            for store in stores.values():
                store.mkdir(exist_ok=True)
            kept = {cache: str(store) for cache, store in stores.items()}
            self._view = View(
                host.protection,
                str(folder),
                memory,
                shared,
                kept,
                [],
                host.supervised,
                str(short / "tmp"),
            )
            stack.callback(self._forget)
            self._supervisor = Supervisor(self._view) if host.supervised else None
            if self._supervisor:
                stack.callback(self._supervisor.close)
            self._closing = stack.pop_all()

    def __enter__(self) -> "FileView":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.close()

    def for_launch(
        self, files: Sequence[Path], arguments: Sequence[str], shared: Sequence[Path]
    ) -> View:
        """Get ready for a program of these `files`. Its ranks also write directly in `shared`."""
        for folder in shared:
            folder.mkdir(parents=True, exist_ok=True)
        real = [os.path.realpath(file) for file in files]
        project = list(dict.fromkeys([*self._project, *map(os.path.dirname, real)]))
        self._arguments += filter(None, map(_path_in, arguments))
        near = [*project, os.path.expanduser("~"), *self._arguments, *_named_by_variables()]
        near = sorted({*self._view.near, *map(os.path.realpath, near), *_linked_from(project)})
        self._view = view = replace(
            self._view,
            shared=sorted({*self._view.shared, *map(os.path.realpath, shared)}),
            near=near,
            foreign=sorted(set(filter(None, map(overlay.nearest_foreign_folder, near)))),
        )
        if self._supervisor:
            self._supervisor.guard = guard.Guard(view)
        if self._is_mirror and not self._built:
            self._built = True
            mirror.build(view, [each for each in project if self.inside(each) != each])
            for file in real:
                if self.inside(file) != file:
                    mirror.open_up(view, file)
        return view

    def inside(self, path: str) -> str:
        """What a script in the view calls that file of the user's."""
        return views.inside(self._view, path)

    def outside(self, text: str) -> str:
        """The text, with the user's own names for the files that a script named in the view."""
        if not self._is_mirror:
            return text
        text = text.replace(self._view.temporary, tempfile.gettempdir())
        return text.replace(mirror.root(self._view), "")

    def argument(self, word: str) -> str:
        """In a mirror, an absolute path among the arguments is made to lead there too."""
        path = _path_in(word)
        if path and word.endswith(path) and re.fullmatch(r"([^=]*=)?", word.removesuffix(path)):
            return word.removesuffix(path) + self.inside(path)
        return word

    def with_real_paths(self, outcome: Outcome) -> Outcome:
        """The user knows nothing of the mirror, and it will be gone when they read of it."""
        if not self._is_mirror:
            return outcome

        real = self.outside

        def frames(stack: list[Frame]) -> list[Frame]:
            return [replace(frame, path=real(frame.path)) for frame in stack]

        if failure := outcome.failure:
            failure = replace(
                failure,
                message=real(failure.message),
                traceback=real(failure.traceback),
                frames=frames(failure.frames),
                stacks={rank: frames(stack) for rank, stack in failure.stacks.items()},
            )
        notes = [n | {"read": real(n["read"])} if "read" in n else n for n in outcome.notes]
        return replace(outcome, failure=failure, logs=list(map(real, outcome.logs)), notes=notes)

    def refusal(self, failure: Failure | None) -> str | None:
        """Why the launch says nothing about the script, if the view got in its way."""
        if self._is_mirror and (refused := guard.refused(self._view)):
            return (
                f"the script was stopped before {refused[0]} on a host with no overlay mounts. "
                + _WAYS_OUT
            )
        if failure and not self._is_mirror and _OVERLAYS_REFUSAL.search(failure.message):
            return (
                f"a write could not be kept private, and was refused ({failure.headline}). That "
                "happens to a file with another owner or group than yours, to a mount point, and "
                f"on a disk that takes no overlay. {_WAYS_OUT}"
            )
        return None

    def keep(self, folder: Path) -> int:
        """Copy what was written, and count it. Files outside the project go below `elsewhere`."""
        count = 0
        for name, file in (mirror if self._is_mirror else overlay).written(self._view):
            path, project = Path(name), self._project[0]
            if path.is_relative_to(project):
                copy = folder / "project" / path.relative_to(project)
            else:
                copy = folder / "elsewhere" / path.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(PermissionError):  # the script made it unreadable
                shutil.copy2(file, copy)
                count += 1
        mask_files(folder)  # a script often saves its settings, and this folder may be published
        return count

    def _forget(self) -> None:
        """Remove what this view has left outside its own folders."""
        view = self._view
        for cache, store in view.caches.items():
            for output in caches.outputs_in(Path(store, "upper"), cache, self._arguments):
                ownership.remove(output)
                if self._is_mirror and os.path.lexists(real := os.path.join(cache, output.name)):
                    mirror.stand_in(real, str(output))
        if self._is_mirror:
            ownership.remove_bytecode(paths.cache() / "bytecode" / view.folder.lstrip("/"))
        if made := list(filter(os.path.lexists, guard.made_in_shared_memory(view))):
            with Scratch(overlay.SHARED_MEMORY) as trash:
                for path in made:
                    with contextlib.suppress(FileNotFoundError):
                        path.rename(trash / path.name)


def _path_in(argument: str) -> str | None:
    """The absolute path in a word such as `/data/out` or `--output=/data/out`."""
    value = argument if argument.startswith("/") else argument.partition("=")[2]
    top = re.match(r"/(?!(proc|sys|dev(?!/shm/))\b)[^/]+", value)
    return value if top and os.path.isdir(top[0]) else None


def _named_by_variables() -> Iterator[str]:
    """Folders such as $SCRATCH and $HF_HOME."""
    for name, value in os.environ.items():
        if name.startswith(("SHARDCASE_", "PYTHON", "LD_")) or name.endswith("PATH"):
            continue
        is_folder = value.startswith("/") and os.path.isdir(value) and os.access(value, os.W_OK)
        if _path_in(value) == value and (is_folder or name in caches.VARIABLES):
            yield value


def _linked_from(folders: Sequence[str]) -> Iterator[str]:
    """Such as a `checkpoints` that leads to a larger disk."""
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            links = [entry for entry in islice(entries, _ENTRIES_LOOKED_AT) if entry.is_symlink()]
            yield from map(os.path.realpath, links)
