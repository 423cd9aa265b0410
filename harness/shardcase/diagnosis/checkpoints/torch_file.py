"""One file written by torch.save, read without its tensors' data."""

import io
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from shardcase.diagnosis.checkpoints import metadata
from shardcase.diagnosis.checkpoints.metadata import Damaged, count, label, table
from shardcase.diagnosis.checkpoints.pickles import PERSISTENT, Call, Name, read_pickle
from shardcase.diagnosis.checkpoints.tensors import Tensor, shape_of

_STORAGES = {
    "Double": ("float64", 8),
    "Float": ("float32", 4),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Long": ("int64", 8),
    "Int": ("int32", 4),
    "Short": ("int16", 2),
    "Char": ("int8", 1),
    "Byte": ("uint8", 1),
    "Bool": ("bool", 1),
}
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError)


def read_torch_file(path: Path) -> dict[Any, Any]:
    """The saved dict, as plain containers with a `Tensor` for each tensor."""
    saved = read_saved(path)
    if not isinstance(saved, dict):
        raise Damaged("holds no state dict")
    return saved


def read_saved(path: Path) -> object:
    """The saved value, whatever its type."""
    start = metadata.head(path, 64)
    converter = _Converter(path)
    if start.startswith(b"PK"):
        raw, sizes = _read_zip(path)
        saved = converter.convert(read_pickle(io.BytesIO(raw), path))
        if any(sizes.get(key, -1) < size for key, size in converter.storages.items()):
            raise Damaged("lacks some of its tensors' data")
    elif _LEGACY_MAGIC in start:
        saved = _read_legacy(path, converter)
    else:
        raise Damaged("was not written by torch.save")
    return saved


def read_weights(path: Path) -> dict[str, Tensor]:
    return named_tensors(read_torch_file(path))


def named_tensors(state: object, prefix: str = "") -> dict[str, Tensor]:
    """The tensors of a state dict, which Megatron nests."""
    found: dict[str, Tensor] = {}
    for key, value in table(state).items():
        name = f"{prefix}{key}"[:300]
        if isinstance(value, Tensor):
            found[name] = value
        elif isinstance(value, dict):
            found |= named_tensors(value, f"{name}.")
    return found


class _BoundedFile(io.FileIO):
    """zipfile reads an archive's whole directory at once, however large it claims to be."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > metadata.MAX_BYTES:
            raise metadata.too_large(Path(str(self.name)))
        return super().read(size)


def _read_zip(path: Path) -> tuple[bytes, dict[str, int]]:
    """The archive's pickle, and the size of each storage beside it."""
    with _BoundedFile(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                entries = {e.filename.partition("/")[2]: e for e in archive.infolist()}
                entry = entries.get("data.pkl")
                if not entry or entry.compress_type not in (0, zipfile.ZIP_DEFLATED):
                    raise Damaged("is an archive that torch.save did not write")
                if entry.file_size > metadata.MAX_BYTES:
                    raise metadata.too_large(path)
                with archive.open(entry) as member:
                    raw = member.read(metadata.MAX_BYTES)
        except (*_ZIP_ERRORS, RuntimeError, ValueError):
            raise Damaged(f"is truncated or corrupt ({path.stat().st_size:,} bytes)") from None
    return raw, {name.removeprefix("data/"): e.file_size for name, e in entries.items()}


def _read_legacy(path: Path, converter: "_Converter") -> object:
    """Before torch 1.6: five pickles, of which the fourth is the value, then each storage."""
    stream = io.BytesIO(metadata.head(path, metadata.MAX_BYTES))
    try:
        pickles = [read_pickle(stream, path) for _ in range(5)]
    except Damaged:
        if stream.tell() == metadata.MAX_BYTES:
            raise metadata.too_large(path) from None
        raise
    saved = converter.convert(pickles[3])
    needed = stream.tell() + sum(8 + size for size in converter.storages.values())
    if (size := path.stat().st_size) < needed:
        raise Damaged(f"is truncated ({size:,} of {needed:,} bytes)")
    return saved


class _Converter:
    """Turns what a pickle would have called into a finite tree of plain values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.storages: dict[str, int] = {}
        self.values = 0
        self.open: set[int] = set()

    def convert(self, value: object) -> object:
        """The plain value that a pickled one stands for. A cycle is cut with None."""
        # Shared references let a small pickle describe a vast tree.
        self.values += 1
        if self.values > metadata.MAX_OPERATIONS:
            raise metadata.past_limit(self.path, f"{metadata.MAX_OPERATIONS:,} values")
        if not isinstance(value, dict | list | tuple | Call):
            return None if isinstance(value, Name) else value
        if id(value) in self.open:
            return None
        if len(self.open) >= metadata.MAX_DEPTH:
            raise metadata.too_deep(self.path)
        self.open.add(id(value))
        try:
            if isinstance(value, dict):
                return {k: self.convert(v) for k, v in value.items() if not isinstance(k, Call)}
            if isinstance(value, Call):
                return self._object(value)
            return [self.convert(item) for item in value]
        finally:
            self.open.remove(id(value))

    def _object(self, call: Call) -> object:
        """A tensor where the call would rebuild one, and otherwise the fields of the object."""
        match call.function.removeprefix("torch._utils._rebuild_"), call.arguments:
            case "tensor" | "tensor_v2", (storage, _, shape, *_):
                return tensor_of(self._storage(storage), shape)
            case "tensor_v3", (storage, _, shape, _, _, _, Name(dtype), *_):
                self._storage(storage)
                return tensor_of(dtype.removeprefix("torch."), shape)
            case "meta_tensor_no_storage", _:
                raise Damaged("holds meta tensors, which have shapes but no data")
            case "parameter" | "parameter_with_state" | "torch.Size", (inner, *_):
                return self.convert(inner)
            case "torch._tensor._rebuild_from_type_v2", (Name(inner), _, tuple(arguments), *_):
                return self.convert(Call(inner, arguments))
            case "deepspeed.runtime.zero.config.ZeroStageEnum", (stage,):
                return count(stage)
        return self.convert(call.fields)

    def _storage(self, storage: object) -> str:
        """Note how many bytes a storage needs, and give its dtype."""
        if isinstance(storage, Call) and storage.function == PERSISTENT and storage.arguments:
            match storage.arguments[0]:
                case ("storage", Name(kind), key, _, elements, *_):
                    short = kind.rpartition(".")[2].removesuffix("Storage")
                    dtype, width = _STORAGES.get(short, (short.lower(), 1))
                    self.storages[label(key) or ""] = (count(elements) or 0) * width
                    return dtype
        raise Damaged("holds a tensor without a storage")


def tensor_of(dtype: str, size: object) -> Tensor:
    """`size` is a pickled `torch.Size`, or a tuple."""
    if isinstance(size, Call) and size.arguments:
        size = size.arguments[0]
    shape = shape_of(size)
    if shape is None:
        raise Damaged("holds a tensor with an impossible shape")
    return Tensor(dtype[:40], shape)
