"""Whole messages over a socket, with back-pressure both ways and pings that tell what has arrived."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import cast

from hostler.model.errors import Disconnected
from hostler.rpc.framing import CLOSE, PING, PONG, Control, Framing, Oversized

READ_AHEAD = WRITE_AHEAD = 2**18
MAX_HEAD = 2**14
QUICK_ACK = getattr(socket, "TCP_QUICKACK", 0)
NORMAL, PROTOCOL_ERROR = (1000).to_bytes(2), (1002).to_bytes(2)


class Channel(asyncio.Protocol):
    """Without a `framing` it begins as HTTP: the first message is the head, and the rest waits for `upgrade`."""

    def __init__(self, framing: Framing | None, on_made: Callable[["Channel"], None] | None = None) -> None:
        self.on_pong: Callable[[int], None] | None = None  # all that was sent before that ping has arrived
        self.error: Disconnected | None = None  # set once nothing more will arrive
        self.writable = True
        self.on_room: set[Callable[[], None]] = set()  # each is called once, when it is `writable` again
        self._framing = framing
        self._on_made = on_made
        self._loop = asyncio.get_running_loop()
        self._early = b""
        self._messages: deque[bytes | Oversized] = deque()
        self._held = 0
        self._reading = True
        self._receiver: asyncio.Future[None] | None = None
        self._room = asyncio.Event()
        self._pings = 0
        self._unanswered_since: float | None = None
        self._owed_pong: bytes | None = None
        self.lost = asyncio.Event()

    async def receive(self) -> bytes | Oversized:
        """The next message, for one caller at a time. After the last, raises `Disconnected`."""
        while not self._messages:
            if self.error:
                raise self.error
            self._held = 0
            if not self._reading and not self.transport.is_closing():
                self._reading = True
                self.transport.resume_reading()
            self._receiver = self._loop.create_future()
            await self._receiver
        return self._messages.popleft()

    def send(self, *parts: bytes) -> None:
        """Send the message that `parts` make up, without waiting for room. Nothing happens if the peer has left."""
        if self._framing and not self.transport.is_closing():
            self.transport.writelines(self._framing.message(parts))

    async def drain(self) -> None:
        """Wait for room, or for the connection's end."""
        while not self.writable and not self.lost.is_set():
            self._room.clear()
            await self._room.wait()

    def ping(self) -> int:
        """Returns the number that `on_pong` will hear, unless it hears a later one."""
        self._pings += 1
        self._unanswered_since = self._unanswered_since or monotonic()
        self._control(PING, b"%d" % self._pings)
        return self._pings

    def silence(self) -> float:
        """For how many seconds a ping has been out with nothing at all heard since."""
        return monotonic() - self._unanswered_since if self._unanswered_since else 0.0

    def hurry(self) -> None:
        """Call it when no answer is about to carry TCP's acknowledgement, which is otherwise put off for 40 ms.

        A peer that leaves Nagle's algorithm on, as Codex does, sends nothing more until then.
        """
        if QUICK_ACK and not self.transport.is_closing():
            with suppress(OSError):  # it may not be TCP
                self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, QUICK_ACK, 1)

    def upgrade(self, framing: Framing) -> None:
        self._framing = framing
        self.data_received(self._early.partition(b"\r\n\r\n")[2])

    def stop_receiving(self) -> None:
        self._end(Disconnected("The connection closed."))

    def close(self, reason: bytes = NORMAL) -> None:
        """Say goodbye, and close once all is written."""
        self._control(CLOSE, reason)
        self.stop_receiving()
        self.transport.close()

    def abort(self) -> None:
        if not self.lost.is_set():
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(WRITE_AHEAD)
        if self._on_made:
            self._on_made(self)

    def data_received(self, data: bytes) -> None:
        self._unanswered_since = None
        if self.error:
            return
        if self._framing is None:
            self._take_head(data)
            return
        try:
            for item in self._framing.feed(data):
                if isinstance(item, Control):
                    self._on_control(item)
                else:
                    self._messages.append(item)
        except Disconnected as error:
            self._end(error)
            self.close(PROTOCOL_ERROR + str(error).encode()[:123])
        if self._messages:
            self._held += len(data)
            if self._held > READ_AHEAD and self._reading and not self.error:
                self._reading = False
                self.transport.pause_reading()
            self._wake()

    def eof_received(self) -> bool:
        self.stop_receiving()
        return self.transport.can_write_eof()  # the peer may still wait for answers

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(Disconnected(f"The connection broke: {exc}." if exc else "The connection closed."))
        self.lost.set()
        self._room.set()

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self._room.set()
        while self.on_room:
            self.on_room.pop()()
        if self._owed_pong is not None:
            self._loop.call_soon(self._control, PONG, self._owed_pong)
            self._owed_pong = None

    def _take_head(self, data: bytes) -> None:
        had_head = b"\r\n\r\n" in self._early
        self._early += data
        head, found, _ = self._early.partition(b"\r\n\r\n")
        if len(head) > MAX_HEAD or len(self._early) > 2 * READ_AHEAD:
            self.close()
        elif found and not had_head:
            self._messages.append(head)
            self._wake()

    def _on_control(self, control: Control) -> None:
        if control.opcode == CLOSE:
            self.close()
        elif control.opcode == PING and self.writable:
            self._control(PONG, control.payload)
        elif control.opcode == PING:  # the latest answers for all, so a peer that does not read cannot grow the buffer
            self._owed_pong = control.payload
        elif self.on_pong and control.payload.isdigit():
            self.hurry()
            self.on_pong(int(control.payload))

    def _control(self, opcode: int, payload: bytes) -> None:
        if self._framing and not self.transport.is_closing():
            self.transport.write(self._framing.control(opcode, payload))

    def _end(self, error: Disconnected) -> None:
        self.error = self.error or error
        self._wake()

    def _wake(self) -> None:
        if self._receiver and not self._receiver.done():
            self._receiver.set_result(None)
