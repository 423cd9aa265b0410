"""The model as the script leaves it: after its last update, or with the weights that it chose."""

from collections.abc import Iterator

from torch import nn

from shardcase.tracing import tensors
from shardcase.tracing.placement.selections import Piece, share_of, whole
from shardcase.tracing.probes import TensorProbe
from shardcase.tracing.scene import Captured
from shardcase.tracing.trace import ProbeInfo


class FinalWeights(TensorProbe):
    kind = "final-weights"
    info = ProbeInfo(
        noun="final weight",
        advice="Every update agreed, so the last one did not reach the model, or the script then "
        "chose or made other weights.",
    )
    only_at_the_end = True

    def capture(self) -> Iterator[Captured]:
        seen = set()
        for name, tensor in self.scene.names.weights():
            weight = self.scene.weights.by_name.get(name)
            if weight is None or not weight.used or not tensors.readable(tensor):
                continue
            # FSDP1 leaves views behind, which may be of a copy that it no longer keeps up to date.
            if isinstance(tensor, nn.Parameter) and list(tensor.shape) == weight.shape:
                seen.add(weight)
                everything = whole(tensors.local(tensor).numel())
                yield Captured("", tensor, [Piece(everything, weight, share_of(tensor))])
        # Under FSDP1, the model's weights are the flat shards that its optimizer steps.
        for tensor, pieces in self.scene.located.values():
            is_flat = hasattr(tensor, "_is_flat_param") or hasattr(tensor, "_fsdp_flattened")
            if is_flat and (rest := [piece for piece in pieces if piece.source not in seen]):
                yield Captured("", tensor, rest)
