"""Which interpreter has the libraries that a launch uses."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from shardcase.environments.interpreter import Interpreter, probe_given
from shardcase.environments.variables import base_variables
from shardcase.errors import BadInput
from shardcase.launch.options import DeviceChoice
from shardcase.preflight import frameworks
from shardcase.preflight.launch import Launch
from shardcase.preflight.release import Releases


@dataclass(frozen=True)
class Where:
    """The environment and the device, as `verify` takes them."""

    python: str | None = None
    given: Sequence[str] = ()
    device: DeviceChoice = "auto"
    timeout: float = 300


def libraries(launch: Launch) -> list[str]:
    """What the question and the miniature import."""
    names = [name for each in frameworks.of(launch) for name in each.libraries(launch)]
    return list(dict.fromkeys(["torch", *names]))


def at_hand(launch: Launch, where: Where) -> Interpreter | None:
    """The interpreter that was named, or else the active one if it has the libraries."""
    if where.python == "":
        raise BadInput("--python: the path is empty.")
    if where.python:
        return probe_given(where.python, base_variables(built=False))
    from shardcase.running.check import active_python  # slow to import

    with contextlib.suppress(BadInput):
        active = probe_given(active_python(), base_variables(built=False))
        if all(map(active.version_of, libraries(launch))):
            return active
    return None


def releases_of(interpreter: Interpreter | None) -> Releases:
    if interpreter:
        return Releases(interpreter.packages, interpreter.search_path)
    return Releases()
