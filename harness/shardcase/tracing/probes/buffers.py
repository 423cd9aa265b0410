"""Buffers, persistent or not: batch norm's statistics, a router's bias, rotary frequencies."""

from collections.abc import Iterator

from shardcase.tracing.hooks import names
from shardcase.tracing.probes import TensorProbe
from shardcase.tracing.scene import Captured
from shardcase.tracing.trace import ProbeInfo


class Buffers(TensorProbe):
    kind = "buffer"
    info = ProbeInfo(
        noun="buffer",
        advice="The gradients agree, so look at what updates it: statistics of a batch must be "
        "reduced over the ranks, and taken once for each batch.",
        computed=True,
    )

    def capture(self) -> Iterator[Captured]:
        for path, module in self.scene.names.modules.items():
            for name, buffer in module.named_buffers(recurse=False):
                yield Captured(names.join(path, name), buffer)
