"""A sharded DTensor was given to an operation together with a plain tensor."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 119

_SIGNS = (
    Sign(
        r"got mixed torch\.Tensor and DTensor",
        "One operation was given a sharded DTensor and a plain tensor.",
        "Under FSDP2, a weight is whole only inside its own module's forward: call the module, "
        "not its weight or a sub-method, and shard tied weights together. In a recomputed layer, "
        "try reshard_after_forward=False. In an optimizer or clipping, keep the two kinds apart. "
        "Elsewhere convert with full_tensor() or distribute_tensor().",
        Weight.CERTAIN,
    ),
    Sign(
        r"found no DeviceMesh from dtensor args for (?P<operation>c10d\.\w+)",
        "A DTensor was given to {operation}, which takes plain tensors.",
        "Pass to_local() or full_tensor(). Do not shard a model twice or wrap it in DDP.",
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
