"""NCCL could not use the network or the links between the GPUs."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 125

_SIGNS = (
    Sign(
        r"nccl(?:System|Internal)Error|unhandled system error|(?i:internal check failed)",
        "NCCL failed in a call to the system or in setting up its links. Its message does not say "
        "which.",
        "Run with NCCL_DEBUG=INFO and read the first WARN. Set NCCL_SOCKET_IFNAME to an interface "
        "that all nodes share, and enlarge /dev/shm in a container. NCCL_IB_DISABLE=1 and "
        "NCCL_P2P_DISABLE=1 each test one kind of link.",
        Weight.REMOTE,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
