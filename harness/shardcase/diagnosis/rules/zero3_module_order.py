"""ZeRO-3 fetches weights ahead in the order of an earlier step, and this step had another."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 123

_SIGNS = (
    Sign(
        r"still have inflight params|already in registry|tracing error at step"
        r"|'status': 'INFLIGHT'|Cannot partition a param in flight",
        "ZeRO-3 fetched weights for modules that then ran in another order, or not at all, as with "
        "experts, generation or a switch to evaluation.",
        "Upgrade DeepSpeed, which has mended several such faults. Mark blocks that branch with "
        "deepspeed.utils.set_z3_leaf_modules, set stage3_prefetch_bucket_size to 0, or use ZeRO-2.",
        Weight.POSSIBLE,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
