"""A new interpreter for each rank."""

from collections.abc import Sequence

from shardcase.worker.channel import Message
from shardcase.worker.launchers import Started, meet_in_a_file, save, start_python
from shardcase.worker.places import BOOT


def start(ranks: Sequence[Message]) -> Started:
    meet_in_a_file(ranks)
    for config in ranks:
        arguments = [str(BOOT), "rank", save(config)]
        yield start_python(arguments, f"{config['files']}.log", config["variables"]), config["rank"]
