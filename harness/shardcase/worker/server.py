"""The one long-lived process of a session. It starts ranks, reports their exits and ends them.

It has a single thread, so that it can fork. When the controller goes away, however that happens,
the server ends every process below it and removes the session's folder.
"""

import contextlib
import importlib
import os
import resource
import select
import shutil
import signal
import socket
import sys
import traceback
from dataclasses import dataclass, field

from shardcase.worker import system
from shardcase.worker.channel import Channel, Message
from shardcase.worker.launchers import fork, templates


@dataclass
class _Server:
    channel: Channel
    running: dict[int, tuple[int, int | None]] = field(default_factory=dict)
    """The group and rank of each child. A launcher's own process has no rank."""
    ending: dict[int, int] = field(default_factory=dict)
    """The group of each child that was killed and has not gone yet."""

    def start(self, request: Message) -> None:
        launcher, unsafe = request["launcher"], None
        plan = request["ranks"][0]["plan"]
        from_templates = launcher == "fork" and plan and plan["templates"]
        if from_templates:
            unsafe = templates.prepare(request)
        elif launcher == "fork":
            with system.no_collections():
                unsafe = fork.prepare(request["preload"], request["learned"])
        if unsafe:
            launcher = "spawn"
        module = importlib.import_module(f"shardcase.worker.launchers.{launcher}")
        if from_templates and not unsafe:
            module = templates
        self.channel.send(event="starting", group=request["group"], via=launcher, unsafe=unsafe)
        for pid, rank in module.start(request["ranks"]):
            self.running[pid] = (request["group"], rank)

    def stop(self, group: int) -> None:
        for pid in [pid for pid, (owner, _) in self.running.items() if owner == group]:
            _kill(pid)
            self.ending[pid] = self.running.pop(pid)[0]
        self._report_if_gone(group)

    def reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if pid in self.running:
                group, rank = self.running.pop(pid)
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
                code = os.waitstatus_to_exitcode(status)
                self.channel.send(event="exit", group=group, rank=rank, code=code)
            elif pid in self.ending:
                self._report_if_gone(self.ending.pop(pid))

    def _report_if_gone(self, group: int) -> None:
        if group in self.ending.values():
            return
        # While other ranks live, an adopted process may be a daemon that they still need.
        for pid in [] if self.running else system.children():
            if pid not in self.ending and pid not in templates.pids():
                _kill(pid)
                self.ending[pid] = group
        if group not in self.ending.values():
            self.channel.send(event="gone", group=group)

    def handle(self, request: Message) -> None:
        if request["op"] == "stop":
            self.stop(request["group"])
            return
        try:
            self.start(request)
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            place = "" if last.filename.startswith("<") else f" (at {last.filename}:{last.lineno})"
            why = f"{type(error).__name__}: {error}{place}"
            self.channel.send(event="unable", group=request["group"], why=why)

    def end_everything(self) -> None:
        pids = {*self.running, *self.ending, *system.children()}
        while pids:
            for pid in pids:
                _kill(pid)
            for pid in pids:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, 0)
            pids = set(system.children())


def _kill(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _serve(server: _Server, controller: int) -> None:
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    fork.PRIVATE += [server.channel.socket, woken, wake]
    poller = select.poll()
    poller.register(server.channel, select.POLLIN)
    poller.register(woken, select.POLLIN)
    # A process that the controller forked keeps the socket open, so its closing is not enough.
    while os.getppid() == controller:
        for descriptor, _ in poller.poll(500):
            if descriptor == woken.fileno():
                woken.recv(4096)
                server.reap()
            else:
                server.channel.read()
        while server.channel.inbox:
            server.handle(server.channel.inbox.popleft())


def main(descriptor: str, folder: str, controller: str) -> None:
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    server = _Server(Channel(connection))
    system.adopt_orphans()
    system.stop_preempting()
    # A core dump of a torch process is gigabytes, and holds the rank's sockets open meanwhile.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _serve(server, int(controller))
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        server.end_everything()
    shutil.rmtree(folder, ignore_errors=True)
    sys.stdout.flush()
    os._exit(0)
