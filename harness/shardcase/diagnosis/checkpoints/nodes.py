"""One node's copy of a checkpoint that each node saved to its own disk.

Such a copy holds only the files of its own ranks, and a resume on the same nodes reads no others.
"""

from collections.abc import Collection

from shardcase.diagnosis.checkpoints.description import Checkpoint


def own_ranks(
    checkpoint: Checkpoint, what: str, seen: Collection[int], ranks: int, option: str
) -> range:
    """The ranks whose files must be here. The others' are listed as not checked.

    No file records the size of a node. Nodes are of one size and hold consecutive ranks, so this
    is the smallest such node that has every rank in `seen`.
    """
    if not seen or max(seen) >= ranks:
        return range(ranks)
    size = next(
        size
        for size in range(1, ranks + 1)
        if ranks % size == 0 and min(seen) // size == max(seen) // size
    )
    first = min(seen) // size * size
    if size < ranks:
        own = f"rank {first}" if size == 1 else f"ranks {first} to {first + size - 1}"
        checkpoint.unchecked.append(
            f"The run had {option}, and this copy holds {what} of {own}, of {ranks}. The others "
            "should be on their own nodes: inspect each node's copy."
        )
    return range(first, first + size)
