"""The line between the parent and one worker: a socket pair, and shared memory for large frames.

The two take turns, so one area serves both directions. It has no name, and is gone with the last of them.
"""

import os
import pickle
import select
import socket
from contextlib import suppress
from typing import Self

from warpwise.runtime.remote.packing import Frame, Packet

Message = list[Packet]

_LARGE_FRAME = 1 << 16
_KEPT_BYTES = 64 << 20  # pages that stay allocated, since fresh ones cost more than the copy
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Channel:
    def __init__(self, connection: socket.socket, memory: int) -> None:
        connection.settimeout(None)  # whatever `socket.setdefaulttimeout` says
        self.memory = memory  # a file descriptor, or -1 without shared memory
        self._socket = connection
        self._reader = connection.makefile("rb")
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    @classmethod
    def pair(cls) -> tuple[Self, socket.socket]:
        """The parent's channel, and the socket for the worker's."""
        near, far = socket.socketpair()
        memory = -1
        with suppress(AttributeError, OSError):
            memory = os.memfd_create("warpwise")
        return cls(near, memory), far

    def send(self, message: Message) -> None:
        layout: list[list[tuple[int, int | None]]] = []  # each frame's size, and its offset if it is shared
        unshared: list[Frame] = []
        used = 0
        for packet in message:
            layout.append([])
            for frame in packet:
                if len(frame) >= _LARGE_FRAME and self._share(frame, used):
                    layout[-1].append((len(frame), used))
                    used += len(frame)
                else:
                    layout[-1].append((len(frame), None))
                    unshared.append(frame)
        header = pickle.dumps(layout)
        frames = [len(header).to_bytes(8), header, *unshared]
        for frame in [b"".join(frames)] if sum(map(len, frames)) < _LARGE_FRAME else frames:
            self._socket.sendall(frame, _NO_SIGPIPE)

    def ready(self, seconds: float) -> bool:
        return bool(self._poller.poll(seconds * 1000))

    def receive(self) -> Message:
        """Raises EOFError if the other side is gone."""
        layout = pickle.loads(self._read(int.from_bytes(self._read(8))))
        message: Message = [[self._read(size, offset) for size, offset in packet] for packet in layout]
        if sum(size for packet in layout for size, offset in packet if offset is not None) > _KEPT_BYTES:
            os.ftruncate(self.memory, _KEPT_BYTES)
        return message

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # reaches the other side even if a fork holds a copy
        self._reader.close()
        self._socket.close()
        if self.memory >= 0:
            os.close(self.memory)

    def _share(self, frame: Frame, offset: int) -> bool:
        """Writing, unlike a mapping, reports full memory as an error rather than with SIGBUS."""
        view, written = memoryview(frame), 0
        try:
            while written < len(view):
                written += os.pwrite(self.memory, view[written:], offset + written)
        except OSError:
            return False
        return True

    def _read(self, size: int, offset: int | None = None) -> bytearray:
        frame = bytearray(size)
        view, filled = memoryview(frame), 0
        while filled < size:
            if offset is None:
                got = self._reader.readinto(view[filled:])
            else:
                got = os.preadv(self.memory, [view[filled:]], offset + filled)
            if not got:
                raise EOFError
            filled += got
        return frame
