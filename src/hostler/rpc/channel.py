"""Whole messages over a connection, with pings that tell what has arrived."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import monotonic

from hostler.model.errors import Disconnected
from hostler.rpc.stream import LineStream, Stream

CONTROL_LINE = re.compile(rb'\{"method":"(ping|pong)","params":"(\d{1,20})"\}')


class Channel(Stream, ABC):
    """Pings and pongs are heard only during `receive`."""

    on_pong: Callable[[int], None] | None = None  # all that was sent before that ping has arrived
    takes_any_frame = False  # whether the peer does; if so, it is spared the joining of fragments
    _pings = 0
    _unanswered_since: float | None = None
    _owed_pong = b""

    @abstractmethod
    async def receive(self) -> bytes:
        """The next message, for one caller at a time. After the last, raises the `error`."""

    @abstractmethod
    def send(self, *parts: bytes) -> None:
        """Send the message that `parts` make up, without waiting for room. Nothing happens if the peer has left."""

    @abstractmethod
    def _control(self, payload: bytes, *, pong: bool) -> None: ...

    async def opened(self) -> None:
        """Wait until it can carry messages. Raises `Disconnected` if it never will."""
        await self.made

    def ping(self) -> int:
        """Returns the number that `on_pong` will hear, unless it hears a later one."""
        self._pings += 1
        self._unanswered_since = self._unanswered_since or monotonic()
        self._control(b"%d" % self._pings, pong=False)
        return self._pings

    def silence(self) -> float:
        """For how many seconds a ping has been out with not a byte heard since."""
        return monotonic() - self._unanswered_since if self._unanswered_since else 0.0

    def hurry(self) -> None:
        """Call it when no answer is about to carry TCP's acknowledgement, which is otherwise put off for 40 ms.

        A peer that leaves Nagle's algorithm on, as Codex does, sends nothing more until then.
        """

    def hang_up(self) -> None:
        """Close once all is written."""
        self.transport.close()

    def data_received(self, data: bytes) -> None:
        self._unanswered_since = None
        super().data_received(data)

    def _on_control(self, payload: bytes, *, pong: bool) -> None:
        if not pong:  # the latest answers for all, so a peer that does not read cannot grow the buffer
            self._owed_pong = payload
            self.when_writable(self._pong)
        elif self.on_pong and payload.isdigit():
            self.hurry()
            self.on_pong(int(payload))

    def _pong(self) -> None:
        self._control(self._owed_pong, pong=True)


class LineChannel(Channel, LineStream):
    """A message to a line. A ping is a notification, which only a peer that knows it may be sent."""

    half_open = True  # the peer may still wait for answers

    async def receive(self) -> bytes:
        while True:
            (line,) = await self.read(one=True)
            if control := CONTROL_LINE.match(line):
                self._on_control(control[2], pong=control[1] == b"pong")
            elif line and not line.isspace():
                return line

    def send(self, *parts: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.writelines([*parts, b"\n"])

    def _control(self, payload: bytes, *, pong: bool) -> None:
        self.send(b'{"method":"%b","params":"%b"}' % (b"pong" if pong else b"ping", payload))


def unreachable(target: str, error: OSError) -> Disconnected:
    return Disconnected(f"Cannot reach {target}: {error}. Check the address, and that the server runs.")
