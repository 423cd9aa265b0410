"""ms-swift. It trains through transformers' Trainer, so its files choose the engine."""

from collections.abc import Iterator

from shardcase.preflight.framework import Framework
from shardcase.preflight.launch import Launch
from shardcase.preflight.release import Releases


class MsSwift(Framework):
    name = "ms-swift"
    package = "ms-swift"
    by_name = True
    is_engine = False

    def not_exercised(self, launch: Launch, releases: Releases) -> Iterator[str]:
        yield "ms-swift's own code."
