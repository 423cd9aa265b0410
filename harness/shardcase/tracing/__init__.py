"""Watching an unmodified training script from inside its ranks, for `shardcase verify`.

`modules`, `optimizers` and `randomness` hook torch and report to a `tracer`. In the reference that
is a `recorder`, which writes every step to disk. In a run it is a `follower`, which measures each
weight, gradient and update against the `recording` and then takes the reference's in its place.

An optimizer's tensors are found in their own rank's weights (`partitions`), and those weights in
the reference's (`placement`). `outputs` compares what the modules read and returned.

Only `records`, the layout of a trace on disk, can be imported without torch.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def watching(options: dict[str, Any] | None) -> AbstractContextManager[None]:
    """Trace whatever runs inside, if there are options. With a `reference` in them, follow it."""
    if options is None:
        return nullcontext()
    from shardcase.tracing.follower import Follower
    from shardcase.tracing.recorder import Recorder

    return (Follower if "reference" in options else Recorder)(options).watching()
