"""Ways to start ranks. Each module has `start(ranks)`, which yields `(pid, rank)` for each child.

`ranks` holds one configuration for each rank, as `shardcase.worker.rank.run` takes it. Every child
leads a process group of its own, so that killing the group takes its helpers too.
"""

import json
import os
import socket
import sys
from collections.abc import Iterator, Sequence

from shardcase.worker.channel import Message
from shardcase.worker.rendezvous import LOOPBACK

Started = Iterator[tuple[int, int | None]]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def meet_in_a_file(ranks: Sequence[Message]) -> None:
    """Have the ranks rendezvous through a FileStore.

    A TCPStore listens on every interface, and each client asks DNS for the name of the loopback
    address, which can stall for seconds. The address is set only because libraries insist on one.
    """
    address = {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(free_port())}
    for config in (each for each in ranks if each["backend"]):
        config["variables"] |= address
        config["store"] = f"{ranks[0]['files']}.store"


def save(config: Message) -> str:
    """Leave a configuration where a new interpreter can read it."""
    path = f"{config['files']}.json"
    with open(path, "w", encoding="utf-8") as file:
        json.dump(config, file)
    return path


def start_python(arguments: Sequence[str], log: str, variables: dict[str, str]) -> int:
    # Not subprocess: a Popen object would compete with the server for the exit status.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    return os.posix_spawn(
        sys.executable,
        [sys.executable, *arguments],
        {**os.environ, **variables},
        file_actions=[(os.POSIX_SPAWN_OPEN, 1, log, flags, 0o600), (os.POSIX_SPAWN_DUP2, 1, 2)],
        setpgroup=0,
    )
