"""Averaged copies of the model, such as an exponential moving average.

No interface says what an average is. It is a module, a dict or a list that has the names or the
shapes of the trained weights, resembles them, and is not simply those of some step.
"""

import gc
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.hooks import names
from shardcase.tracing.placement.selections import Piece, share_of, whole
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.probes import TensorProbe
from shardcase.tracing.recorder import Recorder
from shardcase.tracing.scene import Captured
from shardcase.tracing.trace import ProbeInfo

Copy = dict[Weight, Tensor]

_LEAST_SHARE = 0.1
"""Of the trained elements. One frozen layer is no copy of a trained one that has its shape."""
_EARLY_STEPS = 3
"""Until an average is found, it is looked for in these, at each power of two, and at the end."""


class Averages(TensorProbe):
    kind = "average"
    info = ProbeInfo(
        noun="averaged weight",
        advice="The model's own weights agree, so look at when the average is updated, at its "
        "decay, and at whether it is saved and loaded.",
    )

    def __init__(self, side: Recorder | Follower) -> None:
        super().__init__(side)
        self._history: dict[str, list[Tensor]] = {}
        self._previous: dict[str, Tensor] = {}
        self._latest: list[tuple[str, Copy]] = []
        self._has_averages = self._ended = False

    def script_ended(self) -> None:
        self._ended = True
        super().script_ended()

    def capture(self) -> Iterator[Captured]:
        if isinstance(self.side, Recorder):
            self._remember_weights()
        if not self._worth_searching():
            return
        found = self._copies()
        if isinstance(self.side, Recorder):
            found = [(label, copy) for label, copy in found if self._is_average(copy)]
            self._has_averages |= bool(found)
        # Where the script trains in a function, its average has gone by the time that it ends.
        if self._ended and (not found or isinstance(self.side, Follower)):
            found += self._latest
        self._latest = found
        for number, (kind, copy) in enumerate(found):
            label = kind
            if any(kind == other for other, _ in found[:number]):
                label = f"{kind}#{number + 1}"
            sample = torch.cat([_sample(copy[weight]).float() for weight in _largest(copy)])
            # A script may keep its average up to date on one rank alone.
            idle = tensors.identical(self._previous.get(label, sample), sample)
            self._previous[label] = sample
            for weight, tensor in copy.items():
                piece = Piece(whole(tensors.local(tensor).numel()), weight, share_of(tensor))
                yield Captured(names.join(label, weight.name), tensor, [piece], spare=idle)

    def _worth_searching(self) -> bool:
        step = self.scene.step
        if not self.scene.located:
            return False
        if isinstance(self.side, Follower):
            records = (rank.step(step) for rank in self.side.recording.ranks.values())
            return any(c.probe == self.kind for record in records for c in record.captures)
        return self._has_averages or self._ended or step <= _EARLY_STEPS or step.bit_count() == 1

    def _remember_weights(self) -> None:
        for name, tensor in self.scene.names.weights():
            if tensors.readable(tensor):
                self._history.setdefault(name, []).append(_sample(tensor))

    def _is_average(self, copy: Copy) -> bool:
        """Gradients and moments do not resemble the weights, and a snapshot equals them."""
        return any(self._is_averaged(weight, copy[weight]) for weight in _largest(copy))

    def _is_averaged(self, weight: Weight, tensor: Tensor) -> bool:
        sample, past = _sample(tensor), self._history.get(weight.name, [])
        if not past or len(past[-1]) != len(sample):
            return False
        if any(torch.equal(old.to(sample.dtype), sample) for old in past):
            return False
        return float(torch.cosine_similarity(past[-1].float(), sample.float(), 0)) > 0.5

    def _copies(self) -> list[tuple[str, Copy]]:
        """Whatever mirrors the trained weights, each with a name."""
        live = dict(self.scene.names.weights())
        known = self.scene.weights.by_name
        model = {name: known[name] for name in live if name in known}
        trained = {name: w for name, w in model.items() if w.trainable and w.used}
        stepped = [tensor for tensor, _ in self.scene.located.values()]
        own = _addresses([*(live[name] for name in trained), *stepped])
        least = _LEAST_SHARE * sum(weight.size for weight in set(trained.values()))
        parts = _large_parts(trained, least)
        found: list[tuple[str, Copy]] = []
        for kind, group in _groups(model, trained):
            group = {name: t for name, t in group.items() if not own & _addresses([t])}
            for copy in _matches(group, parts):
                addresses = _addresses(list(copy.values()))
                if not addresses <= own:
                    own |= addresses
                    found.append((kind, copy))
        return found


def _largest(copy: Copy) -> list[Weight]:
    """Several, since most of an embedding may never change."""
    return sorted(copy, key=lambda weight: -weight.size)[:8]


def _sample(tensor: Tensor) -> Tensor:
    """A few values from all over it."""
    values = tensors.local(tensor).reshape(-1)
    return values[:: max(1, len(values) // 64) | 1][:64].cpu().clone()


def _addresses(group: list[Tensor]) -> set[int]:
    return {tensors.local(tensor).data_ptr() for tensor in group if tensors.readable(tensor)}


def _groups(
    model: dict[str, Weight], trained: dict[str, Weight]
) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Every named set of tensors in this process. A list is named by the model's own order."""
    for root in names.roots():
        paths = ((module, path) for module, path in names.walk(root, "") if path is not None)
        held = {names.join(p, name): t for m, p in paths for name, t in names.own_weights(m)}
        yield type(root).__name__, held
    orders = [
        list(dict.fromkeys(weight.name for weight in weights.values()))
        for weights in (trained, model)
    ]
    for item in gc.get_objects():
        if issubclass(type(item), dict) and item:
            keys, values = list(dict.keys(item)), list(dict.values(item))
        elif type(item) in (list, tuple) and item:
            keys, values = [], item
        else:
            continue
        if not all(issubclass(type(value), Tensor) for value in values):
            continue
        if keys and all(isinstance(key, str) for key in keys):
            yield "average", dict(zip(map(names.unwrapped, keys), values, strict=True))
        for order in orders:
            if len(order) == len(values):
                yield "average", dict(zip(order, values, strict=True))


def _large_parts(trained: dict[str, Weight], least: float) -> list[dict[str, Weight]]:
    """The model and its outer modules, each with its weights by their names inside it."""
    parts = []
    for prefix in _prefixes(trained):
        below = {n.removeprefix(prefix): w for n, w in trained.items() if n.startswith(prefix)}
        if below and sum(weight.size for weight in set(below.values())) >= least:
            parts.append(below)
    return parts


def _matches(group: dict[str, Tensor], parts: list[dict[str, Weight]]) -> Iterator[Copy]:
    """Each part of the model that the group mirrors in full, under any prefix of its own."""
    for part, prefix in itertools.product(parts, _prefixes(group)):
        if prefix + next(iter(part)) not in group:
            continue
        copy = {}
        for name, weight in part.items():
            tensor = group.get(prefix + name)
            if tensor is not None and list(tensor.shape) == weight.shape:
                copy[weight] = tensor
        usable = all(tensors.readable(t) and t.is_floating_point() for t in copy.values())
        if usable and len(copy) == len(set(part.values())):
            yield copy


def _prefixes(named: dict[str, Tensor] | dict[str, Weight]) -> list[str]:
    """The outer levels of the names, shortest first, each with its dot."""
    found = {""}
    for name in named:
        levels = name.split(".")[:-1]
        found.update(f"{'.'.join(levels[:depth])}." for depth in (1, 2) if depth <= len(levels))
    return sorted(found, key=lambda prefix: (prefix.count("."), prefix))
