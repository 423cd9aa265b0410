"""Ranks that are each forked from an interpreter of their own, called a template.

Ranks that are forked from the server share its hash seed. Under torchrun each has its own, and so
does each template. A template also imports the program's libraries, once for all its launches.
It does that in a private view of the files. If an import changes any, its ranks would miss the
change, so they are new interpreters instead.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Sequence

from shardcase.worker import cuda_driver, libraries, system
from shardcase.worker.channel import Channel, Message
from shardcase.worker.launchers import Started, fork, meet_in_a_file, start_python
from shardcase.worker.places import BOOT
from shardcase.worker.plan import View
from shardcase.worker.views import visit

_MOST_FOR_A_SEAT = 2
"""Libraries that read the world size need one for the reference and one for the run."""


class _Template:
    """The server's end of one."""

    def __init__(self, seat: int, request: Message, variables: dict[str, str]) -> None:
        self.seat, self.modules = seat, _wanted(request)["modules"]
        view = _view_for_imports(request)
        self.is_private = view is not None
        self._variables = variables
        self._answer: Message | None = None
        ours, theirs = socket.socketpair()
        fork.PRIVATE.append(ours)
        self._channel = Channel(ours)
        handed = [theirs.detach()]
        try:
            if view:
                handed.append(os.dup(visit.user_namespace()))
            for descriptor in handed:
                os.set_inheritable(descriptor, True)
            arguments = [str(BOOT), "launchers.templates", *map(str, handed)]
            self.pid = start_python(arguments, "/dev/stderr", variables)
        finally:
            for descriptor in handed:
                os.close(descriptor)
        folder = os.path.dirname(request["ranks"][0]["plan"]["folder"])
        self._channel.send(
            preload=request["preload"], modules=self.modules, view=view, folder=folder
        )

    def _imported(self) -> Message:
        if self._answer is None:
            try:
                self._answer = self._channel.receive()
            except EOFError:
                self._answer = {"unsafe": "an import ended the interpreter", "read": []}
        return self._answer

    @property
    def why_unsafe(self) -> str | None:
        reason: str | None = self._imported()["unsafe"]
        return reason

    def fits(self, variables: dict[str, str]) -> bool:
        """Whether its imports would have read the same values in a rank with these variables."""
        if variables == self._variables:
            return True
        read = self._imported()["read"]
        return all(variables.get(name) == self._variables.get(name) for name in read)

    def start(self, config: Message, learned: Sequence[str]) -> int:
        try:
            self._channel.send(config=config, learned=learned)
            return int(self._channel.receive()["pid"])
        except (EOFError, ConnectionError):  # the server takes those for the controller's end
            self.end()
            raise ChildProcessError("the interpreter that ranks are forked from has died") from None

    def end(self) -> None:
        _templates.remove(self)
        fork.PRIVATE.remove(self._channel.socket)
        self._channel.close()
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)


_templates: list[_Template] = []
_chosen: list[_Template] = []
_learned: dict[str, None] = {}


def pids() -> set[int]:
    return {template.pid for template in _templates}


def _wanted(request: Message) -> Message:
    """The fields of `plan.Templates`."""
    wanted: Message = request["ranks"][0]["plan"]["templates"]
    return wanted


def _view_for_imports(request: Message) -> Message | None:
    """The fields of `plan.View`. Libraries are imported ahead only with overlays or in place."""
    view: Message | None = request["ranks"][0]["plan"]["view"]
    return view if _wanted(request)["modules"] else None


def prepare(request: Message) -> str | None:
    """Choose a template for each rank. Returns why forking is unsafe, if it is."""
    wanted, ranks = _wanted(request), request["ranks"]
    _learned.update(dict.fromkeys(request["learned"]))
    meet_in_a_file(ranks)
    is_private = _view_for_imports(request) is not None
    for template in list(_templates):
        if template.modules != wanted["modules"] or template.is_private != is_private:
            template.end()
    # Those for a later launch begin now, so that all import side by side.
    seats = max(wanted["seats"], len(ranks))
    taken = {(config["rank"] + wanted["turn"]) % seats: config["variables"] for config in ranks}
    for seat in range(seats):
        if not any(template.seat == seat for template in _templates):
            likely = ranks[0]["variables"] | {"RANK": str(seat), "LOCAL_RANK": str(seat)}
            _templates.append(_Template(seat, request, taken.get(seat, likely)))
    _chosen[:] = [_fitting(seat, request, variables) for seat, variables in taken.items()]
    return next(filter(None, (template.why_unsafe for template in _chosen)), None)


def _fitting(seat: int, request: Message, variables: dict[str, str]) -> _Template:
    seated = [template for template in _templates if template.seat == seat]
    for template in seated:
        if template.fits(variables):
            return template
    if len(seated) >= _MOST_FOR_A_SEAT:
        seated[-1].end()
    _templates.append(_Template(seat, request, variables))
    return _templates[-1]


def start(ranks: Sequence[Message]) -> Started:
    for template, config in zip(_chosen, ranks, strict=True):
        yield template.start(config, list(_learned)), config["rank"]


def main(descriptor: str, users: str | None = None) -> None:
    """The template itself."""
    if users:
        visit.move_in(int(users))
    system.die_with_parent()
    server = os.getppid()
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    fork.PRIVATE.append(connection)
    channel = Channel(connection)
    request = channel.receive()
    imported = libraries.Imported()
    with system.no_collections():
        unsafe = fork.prepare(request["preload"], [])
        if not unsafe:
            with cuda_driver.kept_asleep():
                unsafe = _load(imported, request)
            fork.settle()
    libraries.AHEAD.append(imported)
    channel.send(unsafe=unsafe or fork.why_unsafe(), read=list(imported.variables))
    with contextlib.suppress(EOFError):
        while True:
            request = channel.receive()
            fork.prepare([], request["learned"])
            _fork_for(server, request["config"], channel)


def _load(imported: libraries.Imported, request: Message) -> str | None:
    """Returns why no rank may be forked from this process, if that is so."""
    if request["view"] is None:
        return imported.load(request["modules"])
    with visit.visiting(View(**request["view"]), request["folder"]) as written:
        unsafe = imported.load(request["modules"])
    imported.written = written
    if written.others and not unsafe:
        return f"a library changes {written.others[0]} as it is imported"
    return unsafe


def _fork_for(server: int, config: Message, channel: Channel) -> None:
    """The rank is a grandchild whose parent ends at once, so that the server adopts it."""
    if between := os.fork():
        os.waitpid(between, 0)
        return
    try:
        if pid := os.fork():
            channel.send(pid=pid)
            return
        while os.getppid() != server:
            os.kill(server, 0)
            time.sleep(0.001)
        fork.become_a_rank(config)
    finally:
        os._exit(0)
