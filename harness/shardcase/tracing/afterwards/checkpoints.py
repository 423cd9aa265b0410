"""Reading every tensor of a saved file by its key, and running none of the code that it names."""

import json
import pickle
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shardcase.tracing.afterwards.answers import SavedFile
from shardcase.tracing.hooks import names

_BUILDS_TENSORS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
_INSIDE_A_MODULE = ("_modules", "_parameters", "_buffers", "_local_tensor")
_MAX_DEPTH = 40
_SAFETENSORS_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "BOOL": "bool",
    "U8": "uint8",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
}


def read(saved: SavedFile) -> dict[str, Tensor]:
    """Keys are dotted paths, without the levels that wrappers such as DDP add."""
    path = Path(saved.copy)
    if saved.format == "safetensors":
        found = _read_safetensors(path)
    elif saved.format == "distributed":
        found = _read_distributed(path)
    else:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
        value = torch.load(path, "cpu", _INERT_PICKLE, weights_only=False, mmap=is_archive)
        found = _tensors(value, "", set())
    return {names.unwrapped(key): tensor for key, tensor in found if tensor.numel()}


def _read_safetensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """Without the library, which a script may have used only in another environment."""
    data = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8)
    length = int.from_bytes(bytes(data[:8].tolist()), "little")
    header = json.loads(bytes(data[8 : 8 + length].tolist()))
    header.pop("__metadata__", None)
    for key, entry in header.items():
        start, stop = (8 + length + offset for offset in entry["data_offsets"])
        if start < stop and entry["dtype"] in _SAFETENSORS_TYPES:
            dtype = getattr(torch, _SAFETENSORS_TYPES[entry["dtype"]])
            yield key, data[start:stop].clone().view(dtype).view(entry["shape"])


def _read_distributed(path: Path) -> Iterator[tuple[str, Tensor]]:
    import torch.distributed.checkpoint as dcp

    reader, state = dcp.FileSystemReader(path), {}
    for key, entry in reader.read_metadata().state_dict_metadata.items():
        if isinstance(entry, dcp.TensorStorageMetadata):
            state[key] = torch.zeros(entry.size, dtype=entry.properties.dtype)
    planner = dcp.DefaultLoadPlanner(flatten_state_dict=False)
    dcp.load(state, storage_reader=reader, planner=planner, no_dist=True)
    yield from state.items()


class _Inert(dict[Any, Any]):
    """Stands for any object or call in a pickle, and keeps what it was given."""

    def __new__(cls, *arguments: object, **_: object) -> "_Inert":
        made = super().__new__(cls)
        vars(made)["parts"] = list(arguments)
        return made

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.append(state)

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: object) -> "_Inert":
        return _Inert(*arguments)

    def append(self, item: object) -> None:
        vars(self)["parts"].append(item)

    def extend(self, items: list[object]) -> None:
        vars(self)["parts"].extend(items)


def _subclass(build: Any, _: object, arguments: tuple[object, ...], state: object) -> object:
    """A subclass of Tensor has its values in itself, or in its state as a DTensor does."""
    built = build(*arguments)
    if isinstance(built, Tensor):
        return built
    if isinstance(state, tuple):  # its dict and its slots
        return _Inert(*state)
    return state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in _BUILDS_TENSORS:
            return getattr(torch._utils, name)
        if module == "torch._tensor" and name == "_rebuild_from_type_v2":
            return _subclass
        if module == "torch" and isinstance(getattr(torch, name, None), torch.dtype):
            return getattr(torch, name)
        if (module, name) in (("collections", "OrderedDict"), ("torch.storage", "UntypedStorage")):
            return super().find_class(module, name)
        return _Inert


_INERT_PICKLE = types.SimpleNamespace(
    __name__="pickle",
    Unpickler=_InertUnpickler,
    load=lambda file, **options: _InertUnpickler(file, **options).load(),
)


def _tensors(value: object, key: str, around: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield key, value
        return
    if id(value) in around or len(around) > _MAX_DEPTH:
        return
    items: list[tuple[object, object]] = []
    if isinstance(value, dict):
        items += value.items()
    if isinstance(value, list | tuple):
        items += enumerate(value)
    if isinstance(value, _Inert):
        items += [("", part) for part in vars(value)["parts"]]
    for inner, item in items:
        if inner in _INSIDE_A_MODULE:
            inner = ""
        yield from _tensors(item, names.join(key, str(inner)), around | {id(value)})
