"""Lines over a socket, with back-pressure both ways."""

import asyncio
import select
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from hostler.model.errors import Disconnected, HostlerError, TooLarge
from hostler.rpc.lines import LineSplitter

READ_AHEAD = 2**18


class LineStream(asyncio.Protocol):
    """Hands over all the lines that have arrived at once, where asyncio's streams would take a call for each."""

    def __init__(self, splitter: LineSplitter) -> None:
        self._splitter = splitter
        self._lines: deque[bytes] = deque()
        self._held = 0
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self.error: HostlerError | None = None  # set once nothing more will arrive
        self.made: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def read(self, *, one: bool = False) -> list[bytes]:
        """The lines that have arrived: at least one, and with `one`, no more."""
        while not self._lines:
            if self.error:
                raise self.error
            self._readable.clear()
            if self._held > READ_AHEAD:
                self._transport.resume_reading()
            self._held = 0
            await self._readable.wait()
        return [self._lines.popleft() for _ in range(1 if one else len(self._lines))]

    async def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            raise Disconnected("The connection closed.")
        self.send(data)
        await self._writable.wait()

    def send(self, data: bytes) -> None:
        """Write without waiting for room. Nothing happens if the peer has left."""
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def usable(self) -> bool:
        """Whether the peer is still there, even if the event loop has not yet had the time to notice."""
        if self.error or self._transport.is_closing():
            return False
        poll = select.poll()
        poll.register(self._transport.get_extra_info("socket").fileno(), select.POLLHUP)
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

    def close(self) -> None:
        if self.made.done() and not self.made.cancelled():
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if not self.made.done():
            self.made.set_result(None)

    def data_received(self, data: bytes) -> None:
        try:
            lines = self._splitter.feed(data)
        except TooLarge as error:
            self.error = error
            self._transport.pause_reading()
            self._readable.set()
            return
        if lines:
            self._lines += lines
            self._held += sum(map(len, lines)) + len(lines)
            if self._held > READ_AHEAD:
                self._transport.pause_reading()
            self._readable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.error = self.error or Disconnected("The connection closed.")
        self._readable.set()
        self._writable.set()
        if not self.lost.done():
            self.lost.set_result(None)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
