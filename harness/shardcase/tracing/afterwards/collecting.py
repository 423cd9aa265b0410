"""Copying the files of tensors that a launch saved, out of its private view of the files."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from shardcase.tracing import storage
from shardcase.tracing.afterwards.answers import FileFormat, SavedFile, SavedFiles

_MODEL_SUFFIXES = (
    *(".pt", ".pth", ".bin", ".ckpt", ".tar", ".safetensors"),
    *(".npz", ".npy", ".pkl", ".pickle", ".onnx", ".gguf", ".h5", ".msgpack"),
)
"""A file with one of these is listed even if it cannot be read."""
_LEGACY_TORCH = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def collect(destination: Path, shared: Path, traces: Sequence[Path]) -> SavedFiles:
    """`shared` is what `{dir}` stood for, and `traces` has each leg's folder."""
    writers: dict[Path, set[int]] = {shared: set()}
    for trace in traces:
        if (listing := trace / storage.WRITTEN).exists():
            for rank, path in map(json.loads, listing.read_text(encoding="utf-8").splitlines()):
                writers.setdefault(Path(path), set()).add(rank)
    began = [(trace / storage.BEGAN).stat().st_mtime_ns for trace in traces]
    times: dict[Path, int] = {}
    for path in (file for written in writers for file in _files(written)):
        time = path.stat().st_mtime_ns
        if time >= began[0]:  # or it was only moved
            if path.name == ".metadata" or path.suffix == ".distcp":
                path = path.parent
            times[path] = max(time, times.get(path, 0))
    found = SavedFiles()
    for path in sorted(times, key=lambda path: (times[path], path)):
        saved = SavedFile(_name(path, shared), _format(path), ranks=sorted(writers.get(path, ())))
        saved.leg = sum(time <= times[path] for time in began) - 1
        if saved.format != "other":
            saved.copy = _copy(path, destination / str(len(found.files)))
        if saved.copy or path.suffix in _MODEL_SUFFIXES:
            found.files.append(saved)
    return found


def _files(path: Path) -> Iterator[Path]:
    """A link to a folder is not followed, since it may be to a data set."""
    if path.is_file():
        yield path
    elif path.is_dir() and not path.is_symlink():
        for inner in path.iterdir():
            yield from _files(inner)


def _name(path: Path, shared: Path) -> str:
    if path.is_relative_to(shared):
        return str(Path("{dir}", path.relative_to(shared)))
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def _format(path: Path) -> FileFormat:
    if path.is_dir():
        return "distributed"
    with path.open("rb") as file:
        start = file.read(256)
    if (start.startswith(b"PK") and b"data.pkl" in start) or _LEGACY_TORCH in start[:64]:
        return "torch"
    if start[8:10] == b'{"' and not start[4:8].strip(b"\0"):
        return "safetensors"
    return "other"


def _copy(path: Path, folder: Path) -> str:
    folder.mkdir()
    if not path.is_dir():
        return str(shutil.copyfile(path, folder / path.name))
    for part in [*path.glob(".metadata"), *path.glob("*.distcp")]:
        shutil.copyfile(part, folder / part.name)
    return str(folder)
