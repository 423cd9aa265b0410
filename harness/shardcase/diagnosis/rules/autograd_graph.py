"""What the forward pass saved for the backward pass was changed or freed in between."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 118

_SIGNS = (
    Sign(
        r"needed for gradient computation has been modified by an inplace operation",
        "A tensor that the backward pass needs was changed in place after the forward pass.",
        "torch.autograd.set_detect_anomaly(True) names its operation. Look for an in-place "
        "operation or an optimizer step before backward. With two forward passes under DDP, pass "
        "broadcast_buffers=False, since DDP rewrites the buffers at each.",
        Weight.CERTAIN,
    ),
    Sign(
        r"a view of a leaf Variable that requires grad is being used in an in-place"
        r"|a leaf Variable that requires grad is being used in an in-place"
        r"|is a view and is being modified inplace",
        "An in-place operation was applied to a tensor that autograd must keep.",
        "Clone the tensor first, or use the operation's out-of-place form.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Trying to backward through the graph a second time",
        "A tensor from an earlier backward pass is part of this loss.",
        "Detach what is kept between steps, or add the losses and call backward once.",
        Weight.CERTAIN,
    ),
    Sign(
        r"Recomputed values for the following tensors have different metadata"
        r"|different number of tensors was saved during the original forward",
        "Activation checkpointing recomputed a layer, and got other tensors than the first time.",
        "Turn off the KV cache and anything else that changes the layer between the two passes. "
        "Under ZeRO-3 or FSDP, try use_reentrant=True.",
        Weight.POSSIBLE,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
