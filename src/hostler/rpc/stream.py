"""Connections with back-pressure both ways."""

import asyncio
import select
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import cast

from hostler.model.errors import Disconnected, HostlerError, TooLarge
from hostler.rpc.lines import LineSplitter

READ_AHEAD = 2**18
READ_BYTES = 2**16


class Stream(asyncio.Protocol):
    """A connection's life, and its room for writing."""

    def __init__(self) -> None:
        self.writable = True
        self.error: HostlerError | None = None  # set once nothing more will arrive
        self.made: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._room = asyncio.Event()
        self._on_room: set[Callable[[], None]] = set()

    async def drain(self) -> None:
        """Wait for room, or for the connection's end."""
        if not self.writable:
            await self._room.wait()

    def when_writable(self, call: Callable[[], None]) -> None:
        """It is called once, however often it was given meanwhile."""
        if self.writable:
            call()
        else:
            self._on_room.add(call)

    def end(self, error: HostlerError) -> None:
        """Whoever reads gets `error`, after what has arrived."""
        self.error = self.error or error

    def close(self) -> None:
        if self.made.done() and not self.made.cancelled():
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if not self.made.done():
            self.made.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.end(Disconnected("The connection closed."))
        self._room.set()
        if not self.lost.done():
            self.lost.set_result(None)

    def pause_writing(self) -> None:
        self.writable = False
        self._room.clear()

    def resume_writing(self) -> None:
        self.writable = True
        self._room.set()
        while self._on_room:
            asyncio.get_running_loop().call_soon(self._on_room.pop())


class LineStream(Stream, asyncio.BufferedProtocol):
    """Hands over all the lines that have arrived at once, where asyncio's streams would take a call for each."""

    half_open = False  # whether it can still be written to after the peer's end of input

    def __init__(self, splitter: LineSplitter) -> None:
        super().__init__()
        self._splitter = splitter
        self._lines: deque[bytes] = deque()
        self._held = 0
        self._readable = asyncio.Event()

    async def read(self, *, one: bool = False) -> list[bytes]:
        """The lines that have arrived: at least one, and with `one`, no more."""
        while not self._lines:
            if self.error:
                raise self.error
            self._readable.clear()
            if self._held > READ_AHEAD:
                self.transport.resume_reading()
            self._held = 0
            await self._readable.wait()
        return [self._lines.popleft() for _ in range(1 if one else len(self._lines))]

    async def write(self, data: bytes) -> None:
        if self.transport.is_closing():
            raise Disconnected("The connection closed.")
        self.send(data)
        await self.drain()

    def send(self, data: bytes) -> None:
        """Write without waiting for room. Nothing happens if the peer has left."""
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def usable(self) -> bool:
        """Whether the peer is still there, even if the event loop has not yet had the time to notice."""
        if self.error or self.transport.is_closing():
            return False
        poll = select.poll()
        poll.register(self.transport.get_extra_info("socket").fileno(), select.POLLHUP)
        return not poll.poll(0)

    @contextmanager
    def cancelling_on_loss(self) -> Iterator[None]:
        """Cancel the current task if the peer leaves during the block."""
        task = asyncio.current_task()

        def cancel(_: object) -> None:
            assert task
            task.cancel()

        self.lost.add_done_callback(cancel)
        try:
            yield
        finally:
            self.lost.remove_done_callback(cancel)

    def end(self, error: HostlerError) -> None:
        super().end(error)
        self._readable.set()

    def eof_received(self) -> bool:
        if self.half_open:
            self.end(Disconnected("The connection closed."))
        return self.half_open

    @cached_property
    def _buffer(self) -> memoryview:
        """Without it, asyncio's own loop maps and unmaps 256 KiB for each read. uvloop has a buffer of its own."""
        return memoryview(bytearray(READ_BYTES))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(bytes(self._buffer[:nbytes]))

    def data_received(self, data: bytes) -> None:
        try:
            lines = self._splitter.feed(data)
        except TooLarge as error:
            self.end(error)
            self.transport.pause_reading()
            return
        if lines:
            self._lines += lines
            self._held += sum(map(len, lines)) + len(lines)
            if self._held > READ_AHEAD:
                self.transport.pause_reading()
            self._readable.set()
