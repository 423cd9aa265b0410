"""How the emulated GPU stands to the real one.

To torch, and so to a scenario, both are `cuda`. What a case declares for `cuda` therefore holds on
the emulated GPU too, unless it says something else for `emulated`. The reverse never holds: a
result is recorded under its own device, and one on the emulated GPU counts for no real one.
"""

from collections.abc import Sequence

from shardcase.launch.options import Device
from shardcase.worker.process_group import EMULATED

GPUS_IN_A_NODE = 8
"""Of the emulated GPU, unless a launch asks for larger nodes."""
EMULATED_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(GPUS_IN_A_NODE))),
    EMULATED: "1",
    # On a GPU, transformers would fetch compiled kernels from the hub, and none of them can run.
    "USE_HUB_KERNELS": "0",
}
"""For the server of an emulated session, whatever real GPUs the machine has or hides."""
EMULATED_NOTE = "The GPUs were emulated: no real kernel ran, and NCCL was gloo."
"""For every answer that was found on them."""


def covers(declared: Sequence[str], device: Device) -> bool:
    """Whether what a case declares for these devices holds on `device`."""
    return device in declared or (device == "emulated" and "cuda" in declared)


def emulated_node_size(world_size: int) -> int:
    """Nodes are equal, and as large as they can be."""
    return max(size for size in range(1, GPUS_IN_A_NODE + 1) if world_size % size == 0)
