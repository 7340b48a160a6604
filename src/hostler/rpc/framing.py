"""Messages out of a byte stream, as lines or as WebSocket frames (RFC 6455). No IO."""

import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from hostler.model.errors import Disconnected

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
FINAL = MASKED = 0x80
FRAGMENT_BYTES = 2**20  # peers limit a frame more tightly than a message
START_BYTES = 256
# A mask keeps a payload from passing for HTTP at a proxy. JSON without a line break cannot, so ours changes nothing.
NO_MASK = bytes(4)

_CONTROL_LINE = re.compile(rb'\{"method":"(ping|pong)","params":"(\d{1,20})"\}')


class Control(Struct, frozen=True):
    opcode: int
    payload: bytes


class Oversized(Struct, frozen=True):
    """A message past the limit, of which all but the start was dropped."""

    start: bytes


Item = bytes | Control | Oversized
Buffer = bytes | memoryview


class Framing(Protocol):
    def feed(self, data: bytes) -> Iterator[Item]:
        """What `data` completes. Raises `Disconnected` if the stream can no longer be followed."""

    def message(self, parts: Sequence[bytes]) -> list[Buffer]:
        """What to write for the message that `parts` make up."""

    def control(self, opcode: int, payload: bytes) -> bytes: ...


class _Pieces:
    """Gathers one message after another."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._size = 0

    def add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= self._limit or self._size - len(piece) < START_BYTES:
            self._pieces.append(piece)

    def finish(self, piece: bytes) -> bytes | Oversized:
        if not self._pieces and len(piece) <= self._limit:
            return piece
        self.add(piece)
        whole, size = b"".join(self._pieces), self._size
        self._pieces, self._size = [], 0
        return whole if size <= self._limit else Oversized(whole[:START_BYTES])


class Lines:
    """A message to a line. A ping is a notification, which only a peer that knows it may be sent."""

    def __init__(self, limit: int) -> None:
        self._pieces = _Pieces(limit)

    def feed(self, data: bytes) -> Iterator[Item]:
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            line = self._pieces.finish(data[start:end])
            start = end + 1
            if isinstance(line, Oversized):
                yield line
            elif control := _CONTROL_LINE.match(line):
                yield Control(PING if control[1] == b"ping" else PONG, control[2])
            elif line and not line.isspace():
                yield line
        if start < len(data):
            self._pieces.add(data[start:])

    def message(self, parts: Sequence[bytes]) -> list[Buffer]:
        return [*parts, b"\n"]

    def control(self, opcode: int, payload: bytes) -> bytes:
        if opcode == CLOSE:
            return b""
        return b'{"method":"%b","params":"%b"}\n' % (b"ping" if opcode == PING else b"pong", payload)


class Frames:
    """A payload is taken as it comes, so one past the limit costs no more than the limit."""

    def __init__(self, limit: int, *, client: bool) -> None:
        self._client = client
        self._pieces = _Pieces(limit)
        self._unparsed = b""  # less than a header, or than a control frame
        self._left = 0  # of the current frame's payload
        self._mask = NO_MASK
        self._final = True

    def feed(self, data: bytes) -> Iterator[Item]:
        data, self._unparsed = self._unparsed + data, b""
        at, end = 0, len(data)
        while at < end:
            if not self._left:
                if not (header := self._header(data, at)):
                    self._unparsed = data[at:]
                    return
                opcode, final, self._mask, at, size = header
                if opcode >= CLOSE:
                    yield Control(opcode, _masked(data[at : at + size], self._mask))
                    at += size
                    continue
                if (opcode == CONTINUATION) == self._final:
                    raise _broken("a fragment out of turn")
                self._final, self._left = final, size
            piece = _masked(data[at : at + self._left], self._mask)
            at += len(piece)
            self._left -= len(piece)
            if self._final and not self._left:
                yield self._pieces.finish(piece)
            elif piece:
                self._pieces.add(piece)
                turn = len(piece) % 4
                self._mask = self._mask[turn:] + self._mask[:turn]

    def message(self, parts: Sequence[bytes]) -> list[Buffer]:
        size = sum(map(len, parts))
        if size <= FRAGMENT_BYTES:
            return [self._head(FINAL | TEXT, size), *parts]
        buffers: list[Buffer] = []
        for part in parts:
            for at in range(0, len(part), FRAGMENT_BYTES):
                piece = memoryview(part)[at : at + FRAGMENT_BYTES]
                size -= len(piece)
                buffers += self._head((CONTINUATION if buffers else TEXT) | (0 if size else FINAL), len(piece)), piece
        return buffers

    def control(self, opcode: int, payload: bytes) -> bytes:
        return self._head(FINAL | opcode, len(payload)) + payload

    def _head(self, first: int, size: int) -> bytes:
        flag, mask = (MASKED, NO_MASK) if self._client else (0, b"")
        if size < 126:
            return bytes((first, flag | size)) + mask
        if size < 2**16:
            return bytes((first, flag | 126)) + size.to_bytes(2) + mask
        return bytes((first, flag | 127)) + size.to_bytes(8) + mask

    def _header(self, data: bytes, at: int) -> tuple[int, bool, bytes, int, int] | None:
        """The opcode, whether the frame is final, its mask, and its payload's start and size."""
        if at + 2 > len(data):
            return None
        opcode, final, size = data[at] & ~FINAL, data[at] >= FINAL, data[at + 1] & ~MASKED
        if opcode not in (TEXT, BINARY, CONTINUATION, CLOSE, PING, PONG):
            raise _broken("an unknown kind of frame")
        if (data[at + 1] >= MASKED) == self._client:
            raise _broken("a frame that is masked wrongly")
        if opcode >= CLOSE and (size > 125 or not final):
            raise _broken("a control frame that is long or in pieces")
        at += 2
        if size > 125:
            width = 2 if size == 126 else 8
            size = int.from_bytes(data[at : at + width])
            at += width
        mask = NO_MASK
        if not self._client:
            mask = data[at : at + 4]
            at += 4
        return None if at + (size if opcode >= CLOSE else 0) > len(data) else (opcode, final, mask, at, size)


def _masked(data: bytes, mask: bytes) -> bytes:
    if mask == NO_MASK:
        return data
    size = len(data)
    return (int.from_bytes(data) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)


def _broken(fault: str) -> Disconnected:
    return Disconnected(f"The peer broke the WebSocket protocol: it sent {fault}.")
