"""Whether the files that a run saved hold the whole model that the reference's files hold.

A file that one rank writes for all must have each tensor under the reference's key. Where each rank
writes a file of its own, or the format is another, the values may lie anywhere in those files.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import torch
from torch import Tensor

from shardcase.tracing import storage, tensors
from shardcase.tracing.afterwards import checkpoints
from shardcase.tracing.afterwards.answers import FileComparison, SavedFile, SavedFiles, SavedTensor
from shardcase.tracing.parameters import parameters_of

_NOT_THE_MODEL = re.compile(r"optim|exp_avg|moment|(^|\.)(opt|state\.\d+|grads?)(\.|$)|rng|random")
_CLOSE = 1e-6
_SAMPLES = 4096
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Model:
    """Which of a file's tensors are the model's. Optimizer states, logs and counters are not."""

    def __init__(self, reference: str) -> None:
        ranks = storage.read_ranks(reference).values()
        parameters = parameters_of(ranks)
        self._weights = {name for parameter in parameters for name in parameter.names}
        self._shapes = {tuple(sorted(parameter.shape)) for parameter in parameters}
        captures = (capture for rank in ranks for capture in rank.step(0).captures)
        self._buffers = {capture.name for capture in captures if capture.like is None}

    def is_buffer(self, key: str) -> bool:
        return _named(key, self._buffers) and not _named(key, self._weights)

    def part_of(self, held: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: tensor for key, tensor in held.items() if self._has(key, tensor)}

    def _has(self, key: str, tensor: Tensor) -> bool:
        if _named(key, self._weights):
            return True
        if _named(key, self._buffers):
            return tensor.is_floating_point()
        # An export may rename the weights, and an average may be a list.
        is_weight = tensor.ndim > 1 or key.endswith(("weight", "bias"))
        has_shape = tuple(sorted(tensor.shape)) in self._shapes
        return is_weight and has_shape and not _NOT_THE_MODEL.search(key)


def _named(key: str, known: set[str]) -> bool:
    levels = key.split(".")
    for depth in range(len(levels)):
        if ".".join(levels[depth:]) in known:
            return not _NOT_THE_MODEL.search(".".join(levels[:depth]))
    return False


@dataclass(eq=False)
class _File:
    saved: SavedFile
    tensors: dict[str, Tensor]
    model: dict[str, Tensor]

    @property
    def name(self) -> str:
        return self.saved.name


def _read_all(listing: Path, model: _Model, unreadable: list[str]) -> list[_File]:
    files = []
    for saved in storage.read(listing, SavedFiles).files:
        try:
            held = checkpoints.read(saved)
        except Exception:  # a pickle or a format may fail in any way
            unreadable.append(saved.name)
        else:
            files.append(_File(saved, held, model.part_of(held)))
    return files


def compare(reference: str, their_listing: Path, our_listing: Path) -> FileComparison:
    model, found = _Model(reference), FileComparison()
    theirs = _read_all(their_listing, model, found.unreadable)
    ours = _read_all(our_listing, model, found.unreadable)
    found.holding_models = [file.name for file in ours if file.model or _has_partitions(file)]
    by_name = {file.name: file for file in ours}
    last_holder = {key: file for file in theirs for key in file.model}
    for file in theirs:
        if not file.model or file.name in found.unreadable:
            continue
        keys = list(file.model)
        if file.name in by_name:
            group, by_value = _written_with(by_name[file.name], ours, theirs)
        else:
            # The sides may rightly save at other times. What the reference saved last must be kept.
            keys = [key for key in keys if last_holder[key] is file]
            group, by_value = ours, True
        if not keys:
            found.without_counterpart.append(file.name)
        for key in keys:
            described = _compare_tensor(file, key, group)
            described.is_buffer = model.is_buffer(key)
            reshaped = described.run_shape not in (None, described.shape)
            is_close = described.error is not None and described.error <= _CLOSE
            if (by_value or reshaped or described.run_shape is None) and not is_close:
                pool = (tensor for other in group for tensor in other.tensors.values())
                described.missing = _share_missing(file.model[key], pool)
            found.tensors.append(described)
    return found


def _has_partitions(file: _File) -> bool:
    """A flat partition has neither the name nor the shape of a weight."""
    return any(
        t.is_floating_point() and t.ndim == 1 and len(t) > 256 for t in file.tensors.values()
    )


def _written_with(
    file: _File, ours: Sequence[_File], theirs: Sequence[_File]
) -> tuple[list[_File], bool]:
    """The files that share the model with this one, and whether a key may mean another layer."""
    folder, pattern = PurePath(file.name).parent, re.sub(r"\d+", "#", file.name)
    beside = [
        other for other in ours if other is not file and PurePath(other.name).parent == folder
    ]
    if not file.model:  # as DeepSpeed's, when each layer of a pipeline has a file of its own
        return [file, *beside], True
    # Other ranks' files are numbered as earlier checkpoints are, but another rank wrote them.
    numbered = [other for other in ours if re.sub(r"\d+", "#", other.name) == pattern]
    by_others = [other for other in numbered if other.saved.ranks != file.saved.ranks]
    # One rank may also cut its save into more files than the reference does.
    known = {other.name for other in (*theirs, *by_others)}
    more = [other for other in numbered if other in beside and other.name not in known]
    return [file, *by_others, *more], bool(by_others)


def _compare_tensor(file: _File, key: str, group: Sequence[_File]) -> SavedTensor:
    """Against the run's nearest tensor of that key, or its ranks' shards put side by side."""
    theirs = file.model[key]
    dtype, spacing = tensors.dtype_name(theirs.dtype), tensors.spacing(theirs.dtype)
    found = SavedTensor(file.name, key, list(theirs.shape), dtype, spacing)
    named = [(other, other.tensors[key]) for other in group if key in other.tensors]
    if not named:
        return found
    found.run_file, found.run_shape = named[0][0].name, list(named[0][1].shape)
    shards = [tensor for _, tensor in sorted(named, key=lambda pair: pair[0].saved.ranks)]
    joined = [(named[0][0], tensor) for tensor in _side_by_side(shards, theirs.shape)]
    for other, ours in [*named, *joined]:
        if ours.shape != theirs.shape:
            continue
        coarser = tensors.coarser(theirs.dtype, ours.dtype)
        if ours.is_floating_point():  # a run may be finer than the reference
            ours = ours.to(coarser)
        error = _error(ours, theirs)
        if found.error is None or error < found.error:
            found.run_file, found.run_shape, found.error = other.name, found.shape, error
            found.run_dtype = tensors.dtype_name(ours.dtype)
            found.run_spacing = tensors.spacing(ours.dtype)
            found.rounded_error = error and _error(ours.to(coarser), theirs.to(coarser))
    return found


def _error(ours: Tensor, theirs: Tensor) -> float:
    ours, theirs = tensors.flat(ours), tensors.flat(theirs)
    if tensors.identical(ours, theirs):
        return 0.0
    return tensors.difference(ours, theirs).error()


def _side_by_side(shards: Sequence[Tensor], shape: torch.Size) -> Iterable[Tensor]:
    first = shards[0]
    for axis, length in enumerate(shape):
        if first.ndim != len(shape) or first.shape[axis] >= length:
            continue
        parts = shards[: -(-length // first.shape[axis])]
        if all(part.shape == first.shape and part.dtype == first.dtype for part in parts):
            yield torch.cat(list(parts), axis)


def _share_missing(wanted: Tensor, pool: Iterable[Tensor]) -> float:
    """The share of a tensor's elements that are in none of the pool's, beside a neighbour.

    One value is found by chance, above all in half precision. Eight bytes' worth of neighbouring
    values are not, and any shard, fused matrix or flat partition keeps most neighbours together.
    """
    values = tensors.flat(wanted)
    places = torch.arange(0, len(values), -(-len(values) // _SAMPLES))
    found = torch.zeros(len(places), dtype=torch.bool)
    for tensor in pool:
        if tensor.is_floating_point() != values.is_floating_point() or found.all():
            continue
        dtype = tensors.coarser(values.dtype, tensor.dtype)
        length = 8 // dtype.itemsize
        length = max(1, min(length, len(values) // 16))  # or its shards may be shorter than that
        versions = [tensor]
        if tensor.ndim == 2 and tensor.shape[::-1] == wanted.shape:
            versions.append(tensor.T)
        # Each sampled element is looked for in every run of neighbours that it is a part of.
        starts = (places[:, None] - torch.arange(length)).clamp(0, len(values) - length)
        queries = _packed(values[starts[..., None] + torch.arange(length)].to(dtype))
        for version in versions:
            for part in _overlapping(tensors.flat(version), length):
                keys = _packed(part.to(dtype).unfold(0, length, 1))
                hits = keys[torch.isin(keys, queries)]
                found |= torch.isin(queries, hits).any(1)
    return 1 - float(found.double().mean())


def _overlapping(values: Tensor, length: int) -> Iterable[Tensor]:
    size = 1 << 20
    for start in range(0, len(values) - length + 1, size):
        yield values[start : start + size + length - 1]


def _packed(runs: Tensor) -> Tensor:
    """The bytes of each run of values along the last axis, as one number."""
    bits = 8 * runs.element_size()
    words = runs.contiguous().view(_WORDS[runs.element_size()]).long()
    keys = words[..., 0]
    for number in range(1, runs.shape[-1]):
        keys = (keys << bits) + words[..., number]
    return keys
