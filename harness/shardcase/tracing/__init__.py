"""Watching an unmodified training script from inside its ranks, for `shardcase verify`.

trace.py        what a rank writes and the controller reads, as dataclasses
storage.py      those dataclasses on disk
parameters.py   the reference's parameters, put together from what its ranks held
hooks/          turn torch's own calls into moments: a forward pass, an optimizer step, a save
tracer.py       tells steps apart, and calls every probe at each moment
scene.py        what a probe can see at a moment
probes/         one file for each thing that is compared
recorder.py     what the probes of the reference share: they write values to disk
follower.py     what the probes of a run share: they measure against the reference's
placement/      which of the reference's elements a shard or a flat partition holds
measuring.py    lining up any other tensor, such as a buffer, with the reference's
adoption.py     giving a run the reference's initial weights
replay.py       training the reference on a run's data
compiled.py     following a run that is compiled, at its optimizer alone
afterwards/     comparisons of outputs and of saved files, once the launches are over
tensors.py      reading, measuring and storing any tensor

The first three do not import torch, since the controller uses them too.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def watching(options: dict[str, Any] | None) -> AbstractContextManager[None]:
    """Trace whatever runs inside, if there are options. They are the fields of `trace.Options`."""
    if options is None:
        return nullcontext()
    from shardcase.tracing.trace import Options
    from shardcase.tracing.tracer import Tracer

    return Tracer(Options(**options)).watching()
