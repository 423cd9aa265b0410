import socket

import pytest

from shardcase.worker.channel import Channel


def test_messages_arrive_whole_however_the_bytes_are_cut():
    left, right = socket.socketpair()
    with left, right:
        Channel(left).send(event="é", blob=b"\x00\xff")
        wire = right.recv(1000)
        reader = Channel(right)
        for byte in wire * 2:
            left.send(bytes([byte]))
            reader.read()
        assert list(reader.inbox) == [{"event": "é", "blob": b"\x00\xff"}] * 2


def test_another_protocol_is_refused():
    left, right = socket.socketpair()
    with left, right:
        left.send(b"\x02" + bytes(16))
        with pytest.raises(RuntimeError, match="protocol 2, expected 1"):
            Channel(right).receive()
