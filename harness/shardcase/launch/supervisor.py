"""A thread that answers, for one view, the calls that seccomp holds back."""

import os
import select
import socket
import struct
import threading

from shardcase.worker.plan import View
from shardcase.worker.views import seccomp
from shardcase.worker.views.guard import Guard

_CREDENTIALS = struct.Struct("iII")


class Supervisor:
    def __init__(self, view: View) -> None:
        self.guard = Guard(view)
        """Replaced for each launch, since each has folders of its own to write in."""
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(seccomp.address(view))
        self._door.listen(socket.SOMAXCONN)
        self._stopped, self._stop = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="shardcase-guard", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Any process that is still in the view can change no file from now on."""
        self._stop.shutdown(socket.SHUT_WR)
        self._thread.join()
        for connection in (self._stop, self._stopped, self._door):
            connection.close()

    def _serve(self) -> None:
        poller, listeners = select.poll(), set[int]()
        poller.register(self._door, select.POLLIN)
        poller.register(self._stopped, select.POLLIN)
        try:
            while True:
                for descriptor, events in poller.poll():
                    if descriptor == self._stopped.fileno():
                        return
                    if descriptor == self._door.fileno():
                        for listener in self._admit():
                            listeners.add(listener)
                            poller.register(listener, select.POLLIN)
                    elif events & select.POLLIN:
                        seccomp.answer(descriptor, self.guard)
                    else:  # the rank has gone, with all that it started
                        poller.unregister(descriptor)
                        listeners.remove(descriptor)
                        os.close(descriptor)
        finally:
            for listener in listeners:
                os.close(listener)

    def _admit(self) -> list[int]:
        """The socket is abstract, so every user of the machine can connect to it."""
        with self._door.accept()[0] as connection:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            if _CREDENTIALS.unpack(peer)[1] != os.geteuid():
                return []
            return socket.recv_fds(connection, 1, 1)[1]
