"""One rank: join the process group, then run jobs until the server ends this process.

A rank with a launch plan joins nothing, and its one job is to run a user's program.

A rank exits only when told to, after a script. One that raised stays alive, so that its peers see
no broken connection and the first cause stands alone.
"""

import contextlib
import faulthandler
import importlib
import itertools
import json
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from shardcase.worker import extensions, jobs, process_group, scripts, system
from shardcase.worker.channel import TO_CONTROLLER, Channel, Message
from shardcase.worker.plan import LaunchPlan

STACK_SIGNAL = signal.SIGUSR2


def main(path: str) -> NoReturn:
    run(json.loads(Path(path).read_bytes()))


def run(config: Message) -> NoReturn:
    system.die_with_parent()
    # faulthandler writes from the signal handler itself, so it works with the GIL held.
    stack = os.open(f"{config['files']}.stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.enable(stack)
    faulthandler.register(STACK_SIGNAL, stack)
    pid, known = os.getpid(), len(sys.modules)
    channel = TO_CONTROLLER[pid] = Channel.connect(config["address"])
    channel.send(event="hello", group=config["group"], rank=config["rank"], pid=pid)
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    plan = LaunchPlan.from_json(config["plan"]) if config["plan"] else None
    try:
        try:
            if plan:  # the kernel lets only a process with one thread enter a view
                scripts.enter(plan)
        finally:
            threading.Thread(
                target=_listen, args=(channel, inbox), name="shardcase", daemon=True
            ).start()
        work = partial(scripts.run, plan, config) if plan else _join(config)
    except BaseException as error:
        _flush()
        channel.send(event="raised", at=time.monotonic(), starting=True, **jobs.describe(error))
        while True:
            signal.pause()
    channel.send(event="up")
    while True:
        job = inbox.get()
        if job["kind"] == "exit":
            scripts.leave(0)
        try:
            report = {"event": "returned", **work(job)}
        except BaseException as error:
            report = {"event": "raised", "at": time.monotonic(), **jobs.describe(error, job)}
        _flush()
        if os.getpid() != pid:  # a child that the job forked, and let return
            os._exit(0)
        imported = []
        if len(sys.modules) > known:
            imported = list(itertools.islice(sys.modules.copy(), known, None))
            known = len(sys.modules)
        left = plan is None and not process_group.is_joined()
        channel.send(imported=imported, left_group=left, **report)


def _join(config: Message) -> Callable[[Message], Message]:
    """Returns what runs a job in the group."""
    extensions.watch()
    for name in config["preload"]:
        importlib.import_module(name)
    return partial(jobs.run, context=process_group.join(config))


def _listen(channel: Channel, inbox: "queue.SimpleQueue[Message]") -> None:
    """Answer the controller even while the main thread waits in a collective."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = channel.receive()
            if message["op"] == "job":
                inbox.put(message)
                continue
            _flush()
            last = process_group.last_collective() if message["collective"] else None
            channel.send(event="alive", collective=last, cpu=time.process_time())


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
