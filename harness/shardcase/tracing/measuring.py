"""Lining up the tensors that a probe took from a run with those that it took from the reference.

A version of the weights, such as their average, lies where the weights do. Any other tensor is
found by its name, and may be a slice of the reference's.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.hooks import names
from shardcase.tracing.placement import shards
from shardcase.tracing.placement.recording import Entry, Part
from shardcase.tracing.placement.selections import Piece, Selection, block, label, share_of, whole
from shardcase.tracing.scene import Captured
from shardcase.tracing.trace import Capture, Difference, Measurement


def measure(follower: Follower, probe: str, captured: Sequence[Captured]) -> list[Measurement]:
    """Where a run has several candidates for one of the reference's tensors, the nearest counts."""
    theirs = _Captures(follower, probe)
    nearest: dict[tuple[str, str], Measurement] = {}
    for one in captured:
        if one.pieces:
            found = _as_weights(follower, theirs, one)
        else:
            found = _by_name(follower, theirs, one)
        for measurement in found:
            key = measurement.name, measurement.label
            other = nearest.get(key)
            if other is None or measurement.difference.error() < other.difference.error():
                nearest[key] = measurement
    return list(nearest.values())


class _Captures:
    """What the reference's ranks wrote for one probe, before this step."""

    def __init__(self, follower: Follower, probe: str) -> None:
        self.probe = probe
        self.by_name: dict[str, list[tuple[int, Capture]]] = {}
        self.by_weight: dict[tuple[int, str], list[Capture]] = {}
        for rank, trace in follower.recording.ranks.items():
            for capture in trace.step(follower.scene.step).captures:
                if capture.probe != probe:
                    continue
                if capture.like is None:
                    self.by_name.setdefault(capture.name, []).append((rank, capture))
                else:
                    self.by_weight.setdefault((rank, capture.like), []).append(capture)

    def versions_of(self, entry: Entry) -> dict[str, list[Part]]:
        found: dict[str, list[Part]] = {}
        for rank, name in entry.parameter.holders.items():
            for capture in self.by_weight.get((rank, name), []):
                found.setdefault(capture.name, []).append(Part(rank, capture.share, capture.stored))
        return found


def _as_weights(follower: Follower, theirs: _Captures, one: Captured) -> Iterator[Measurement]:
    for own in one.pieces:
        for piece in follower.in_reference(own):
            entry = piece.source
            for name, parts in theirs.versions_of(entry).items():
                ours = tensors.flat(one.tensor)[piece.local]
                wanted = follower.recording.assemble(parts, entry.size, piece.where)
                found = _measured(theirs.probe, name, ours, wanted, label(piece.where))
                # Where one side's forward pass uses rounded weights, so does what is made of them.
                used = getattr(torch, own.source.stored.dtype)
                if used != entry.dtype:
                    coarser = tensors.spacing(tensors.coarser(used, entry.dtype))
                    found.rounding = max(found.rounding, coarser)
                found.spare = one.spare or _is_last_update(follower, piece, ours, found)
                yield found


def _is_last_update(
    follower: Follower, piece: Piece[Entry], ours: Tensor, found: Measurement
) -> bool:
    """A script may leave it to one rank to load its best weights, merge them or round them."""
    if not found.difference.dd or found.name not in piece.source.parameter.names:
        return False
    last = follower.scene.step - 1
    latest = piece.source.stepped_at(last, "after", piece.where)
    if latest is None:
        latest = piece.source.seen_at(last, piece.where)
    return latest is not None and tensors.same(ours, latest)


def _by_name(follower: Follower, theirs: _Captures, one: Captured) -> Iterator[Measurement]:
    path, _, attribute = one.name.rpartition(".")
    if counterpart := follower.counterparts().get(path):
        path = counterpart.name
    name = names.join(path, attribute)
    held = theirs.by_name.get(name, [])
    ours = tensors.flat(one.tensor)
    for rank, capture in held:
        size = math.prod(capture.shape)
        parts = [Part(rank, capture.share, capture.stored)]
        if capture.stored.size < size:  # a DTensor
            parts = [Part(holder, part.share, part.stored) for holder, part in held]
        wanted = follower.recording.assemble(parts, size, whole(size))
        sliced = list(one.tensor.shape) != capture.shape
        for where in _places(follower, one.tensor, capture.shape):
            found = _measured(theirs.probe, name, ours, wanted[where], "")
            found.certain = (ours.is_floating_point() or ours.is_complex()) and not sliced
            found.spare = one.spare
            yield found
            if not found.difference.dd:
                return


def _places(follower: Follower, tensor: Tensor, full: Sequence[int]) -> Iterator[Selection]:
    """The elements of a tensor of shape `full` that this one may hold."""
    if list(tensor.shape) == full:
        yield share_of(tensor)
        return
    shape, scene = tensors.local(tensor).shape, follower.scene
    for picks in shards.even_cuts(shape, full, scene.rank, scene.world_size):
        yield block(full, picks)
    if shape and shape[1:] == tuple(full[1:]) and full and full[0] % shape[0] == 0:
        parts = full[0] // shape[0]  # every so many rows, as a batch may be dealt
        yield block(full, {0: torch.arange(scene.rank % parts, full[0], parts, device="cpu")})


def _measured(probe: str, name: str, ours: Tensor, theirs: Tensor, place: str) -> Measurement:
    """A run may be finer than the reference. If it is coarser, what it lost counts."""
    if tensors.spacing(theirs.dtype) > tensors.spacing(ours.dtype) > 0:
        ours = ours.to(theirs.dtype)
    found = Measurement(probe, name, Difference(), place, tensors.spacing(theirs.dtype) / 8)
    if not tensors.identical(ours, theirs):
        if ours.is_complex() and theirs.is_complex():
            ours, theirs = (torch.view_as_real(side).flatten() for side in (ours, theirs))
        found.difference = tensors.difference(ours, theirs)
        if ours.is_floating_point() and tensors.identical(ours, theirs.to(ours.dtype)):
            found.rounded_to = tensors.dtype_name(ours.dtype)
    return found
