"""torch's own launcher: one agent for each node of the layout."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from shardcase.worker import system
from shardcase.worker.channel import Channel, Message
from shardcase.worker.launchers import Started, free_port, save, start_python
from shardcase.worker.places import BOOT
from shardcase.worker.rendezvous import LOOPBACK


def start(ranks: Sequence[Message]) -> Started:
    paths = [save(config) for config in ranks]
    per_node = int(ranks[0]["variables"]["LOCAL_WORLD_SIZE"])
    port = free_port()
    for node, first in enumerate(ranks[::per_node]):
        arguments = [
            *("-m", "torch.distributed.run", "--max-restarts=0"),
            *(f"--nnodes={len(ranks) // per_node}", f"--node-rank={node}"),
            *(f"--nproc-per-node={per_node}", f"--master-addr={LOOPBACK}", f"--master-port={port}"),
            f"--log-dir={first['files']}.agent",
            *(str(BOOT), "launchers.torchrun", *paths),
        ]
        yield start_python(arguments, f"{first['files']}.log", {}), None


def main(*paths: str) -> None:
    """What the agent starts: the rank's parent, which tells the controller how the rank ended.

    It outlives the rank. Otherwise the agent would end the other ranks before they are looked at.
    """
    system.die_with_parent()
    path = paths[int(os.environ["RANK"])]
    config = json.loads(Path(path).read_bytes())
    pid = start_python([str(BOOT), "rank", path], f"{config['files']}.log", config["variables"])
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    channel = Channel.connect(config["address"])
    channel.send(event="exit", group=config["group"], rank=config["rank"], code=code)
    try:
        channel.receive()
    except EOFError:
        sys.exit()
