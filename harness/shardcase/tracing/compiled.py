"""Following a run that is compiled.

Compiled code would skip the hooks on modules, or trace through them, so only the optimizer is
watched. Where its tensors lie in the reference is known from the same leg's uncompiled launch.
"""

from collections.abc import Sequence

from shardcase.tracing import storage, tensors
from shardcase.tracing.follower import Follower
from shardcase.tracing.placement.recording import Entry
from shardcase.tracing.placement.selections import Piece, from_elements
from shardcase.tracing.placement.weights import Weight
from shardcase.tracing.scene import Scene, Update


class CompiledFollower(Follower):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        assert scene.options.compiled_after is not None
        uncompiled = storage.read_ranks(scene.options.compiled_after)[scene.rank]
        self._file = tensors.TensorFile(uncompiled.folder / storage.WEIGHTS)
        scene.layout = uncompiled.layout
        scene.layout.steps, scene.layout.stopped = 0, False
        scene.step = scene.layout.start
        self._entries = self.recording.entries(scene.step)

    def prepare(self, updates: Sequence[Update]) -> list[Weight]:
        return []

    def _find_pieces(self, update: Update) -> list[tuple[Piece[Entry], int]]:
        layout, found = self.scene.layout, []
        for number, link in enumerate(layout.links):
            if link.tensor == update.position:
                entry = self._entries[layout.pieces[number].parameter]
                local, where = (from_elements(e, self._file) for e in (link.local, link.where))
                found.append((Piece(local, entry, where), number))
        return found

    def describe(self) -> None:
        """The layout is the uncompiled launch's."""
