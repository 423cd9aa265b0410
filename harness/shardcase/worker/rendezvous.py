"""Keeping a program's rendezvous on the loopback address, and off the ports that it names.

Scripts and launchers fix ports such as 29500. Two launches at once would collide there, and so
would one with the user's real training. So each port that a `TCPStore` is given stands for a free
one, which the processes of a launch agree on through links in a folder.
"""

import contextlib
import errno
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

LOOPBACK = "127.0.0.1"

_PARAMETERS = (
    "host_name",
    "port",
    "world_size",
    "is_master",
    "timeout",
    "wait_for_workers",
    "multi_tenant",
    "master_listen_fd",
    "use_libuv",
)


class Ports:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._held: list[object] = []
        self._hosted: set[int] = set()
        self._launchers: int | None = None

    def _link(self, port: int) -> str:
        return os.path.join(self._folder, f"port-{port}")

    def _keep_as_it_is(self, port: int) -> None:
        with contextlib.suppress(FileExistsError):
            os.symlink(str(port), self._link(port))

    def _reserve(self, port: int) -> int:
        """Bound but not listening, it is given to nobody else, and a store can still take it."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._held.append(holder)
        holder.bind((LOOPBACK, port))
        return int(holder.getsockname()[1])

    def given_by_the_launcher(self, port: int) -> None:
        """That one is free already. Its store lasts, as the one in torchrun's agent does."""
        self._launchers = port
        self._keep_as_it_is(port)
        with contextlib.suppress(OSError):  # its store is up
            self._reserve(port)

    def _in_place_of(self, port: int) -> int:
        if not os.path.islink(self._link(port)):
            free = self._reserve(0)
            self._keep_as_it_is(free)
            with contextlib.suppress(FileExistsError):  # another rank was quicker
                os.symlink(str(free), self._link(port))
        return int(os.readlink(self._link(port)))

    def redirect_stores(self, on_second_host: Callable[[], object]) -> None:
        """Call it once torch is imported. `on_second_host` hears that two processes host a port."""
        store_type = getattr(sys.modules["torch"].distributed, "TCPStore", None)
        if store_type is None:
            return
        real = store_type.__init__

        def create(store: Any, *args: Any, **kwargs: Any) -> None:
            options = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
            if options.get("master_listen_fd") is None:
                self._redirect(options, on_second_host)
            else:
                self._keep_as_it_is(options["port"])
            real(store, **options)
            if options.get("is_master") and options["port"] == self._launchers:
                self._held.append(store)

        store_type.__init__ = create

    def _redirect(self, options: dict[str, Any], on_second_host: Callable[[], object]) -> None:
        port = options["port"]
        options["host_name"] = LOOPBACK
        options["port"] = port = self._in_place_of(port) if port else 0
        if not options.get("is_master"):
            return
        try:
            # Left to itself, a TCPStore listens on every interface.
            listener = socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            # torch shares one server between the stores of a process, or else gives its own error.
            if port not in self._hosted:
                on_second_host()
            return
        options["port"] = port = listener.getsockname()[1]
        options["master_listen_fd"] = listener.detach()
        self._keep_as_it_is(port)
        self._hosted.add(port)
