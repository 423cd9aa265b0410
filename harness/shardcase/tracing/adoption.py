"""Giving a run the reference's initial weights, where it only drew other random ones.

They are given by name, before a library has copied or cut them. How a plain shard was cut is an
assumption here, which only a forward pass that agrees bears out.
"""

import gc
import sys

from torch import Tensor

from shardcase.tracing import tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.hooks import names
from shardcase.tracing.placement import shards
from shardcase.tracing.placement.recording import Entry
from shardcase.tracing.placement.selections import Selection, assign, count, share_of, whole


class Adopter:
    def __init__(self, follower: Follower) -> None:
        self._scene = follower.scene
        self._entries = follower.recording.entries(0)
        self._aliases = follower.aliases
        self._adopted: set[int] = set()
        self._alive: list[Tensor] = []
        self._in_shards: set[str] = set()
        """The names of weights that are whole only at times, and are new tensors each time."""

    def take_for(self, parameters: set[int]) -> None:
        """As an optimizer is given these parameters, which every rank does at the same point."""
        sharded = getattr(sys.modules.get("torch.distributed.fsdp"), "FullyShardedDataParallel", ())
        for root in names.roots():
            wrapper = next((each for each in root.modules() if isinstance(each, sharded)), None)
            if wrapper is None or parameters.isdisjoint(map(id, root.parameters())):
                continue
            if id(wrapper) not in self._adopted:
                self._adopted.add(id(wrapper))
                # FSDP1 has cut the weights already. It cuts them again as this block ends.
                with sharded.summon_full_params(root):  # type: ignore[union-attr]
                    self._scene.names.add_owners(set(map(id, root.parameters())))
                    self.take_initial_weights()
                    self._in_shards.update(name for name, _ in self._scene.names.weights())
        self._scene.names.add_owners(parameters)
        self.take_initial_weights()

    def take_initial_weights(self) -> None:
        new = [
            (name, tensor)
            for name, tensor in self._scene.names.weights()
            if id(tensor) not in self._adopted and tensors.readable(tensor)
            if name not in self._in_shards
        ]
        if not new:
            return
        others = _other_tensors({id(tensor) for _, tensor in self._scene.names.weights()})
        for name, tensor in new:
            entry = self._entry(name)
            if entry is None or id(tensor) in self._adopted:
                continue
            self._adopted.add(id(tensor))
            self._alive.append(tensor)  # or a later one could take its id
            where = self._elements(name, tensor, entry)
            if where is None:
                continue
            for target in [*_copies(tensor, others), tensor]:
                assign(target, whole(count(where)), entry.read(where))

    def _entry(self, name: str) -> Entry | None:
        if name in self._aliases:
            name, self._scene.layout.assumed_cuts = self._aliases[name], True
        named = [entry for entry in self._entries if name in entry.parameter.names]
        named = [entry for entry in named if self._scene.rank in entry.parameter.holders] or named
        if len(named) != 1:
            return None
        return named[0]

    def _elements(self, name: str, tensor: Tensor, entry: Entry) -> Selection | None:
        if list(tensor.shape) == entry.shape:
            return share_of(tensor)
        if tensors.is_distributed(tensor):
            return None
        fused = 1
        if self._scene.options.adopt == "fused":
            fused = shards.fused_in(name)
        cut = shards.usual_cut(tensor.shape, entry.shape, self._scene.rank, fused)
        if cut is not None:
            self._scene.layout.assumed_cuts = True
        return cut


def _other_tensors(weights: set[int]) -> list[Tensor]:
    found = (item for item in gc.get_objects() if issubclass(type(item), Tensor))
    return [tensor for tensor in found if id(tensor) not in weights and tensors.readable(tensor)]


def _copies(tensor: Tensor, others: list[Tensor]) -> list[Tensor]:
    """A moving average, a frozen reference model or a master copy that was made from a weight."""
    values, shape = tensors.flat(tensor), tensors.local(tensor).shape
    if tensors.is_constant(values):
        return []
    alike = (other for other in others if tensors.local(other).shape == shape)
    return [o for o in alike if o.is_floating_point() and tensors.same(tensors.flat(o), values)]
