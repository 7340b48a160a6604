"""One blocking client for both execution servers.

It acknowledges each read at once. Codex's server leaves Nagle's algorithm on, and would otherwise wait 40 ms for that.
"""

import itertools
import socket
from collections import deque
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from benchmarks.stage import PATIENCE_SECONDS
from hostler.execution import wire
from hostler.rpc import jsonrpc
from hostler.rpc.framing import PING, PONG, Control, Frames

P = TypeVar("P")
R = TypeVar("R")

UPGRADE = (
    "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nAuthorization: Bearer {}\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
DECODERS = {name: msgspec.json.Decoder(kind).decode for name, kind in wire.NOTIFICATIONS.items()}


class RawClient:
    def __init__(self, url: str, token: str, cwd: Path) -> None:
        self.cwd = cwd
        self._socket = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(UPGRADE.format(token).encode())
        if b" 101 " not in (head := self._socket.recv(4096)):
            raise RuntimeError(f"{url} answered {head!r}.")
        self._frames = Frames(wire.MAX_ANSWER_BYTES, client=True)
        self._buffer = memoryview(bytearray(2**20))
        self._ids = itertools.count(1)
        self._messages = deque[bytes]()
        self._notifications = deque[jsonrpc.Message]()
        self.call(wire.INITIALIZE, wire.Initialize("benchmark"))
        self._send(wire.encode({"method": "initialized", "params": {}}))

    def close(self) -> None:
        self._socket.close()

    def call(self, method: wire.Method[P, R], params: P) -> R:
        id = self.ask(method, params)
        while (message := self._receive()).id != id:
            self._notifications.append(message)
        return msgspec.json.decode(message.result, type=method.result)

    def ask(self, method: wire.Method[P, Any], params: P) -> int:
        """Does not wait for the answer. An error is raised by whichever read meets it."""
        self._send(wire.request(id := next(self._ids), method, params))
        return id

    def start(self, *argv: str, tty: bool = False, sandbox: msgspec.Raw = wire.NULL) -> str:
        name, env = f"p{next(self._ids)}", {"PATH": "/usr/bin:/bin"}
        self.ask(wire.START, wire.Start(name, list(argv), wire.to_uri(str(self.cwd)), env, tty, sandbox=sandbox))
        return name

    def notification(self) -> Any:
        while not (message := self._notifications.popleft() if self._notifications else self._receive()).method:
            pass
        return DECODERS[message.method](message.params)

    def finish(self, count: int = 1) -> int:
        """Wait until that many processes have closed with success, and give the size of their output."""
        size = heard = total = 0
        last = b""
        while count or heard < total:  # Codex's server may send a close before what it follows
            heard += 1
            match event := self.notification():
                case wire.ProcessOutput():
                    size += len(last := wire.unpack(event.chunk))
                case wire.ProcessClosed():
                    count, total = count - 1, total + event.seq
                case wire.ProcessExited() if event.exit_code:
                    raise RuntimeError(f"A command exited with {event.exit_code}, after {last[-500:]!r}.")
        return size

    def _send(self, message: bytes) -> None:
        self._socket.sendall(b"".join(self._frames.message([message])))

    def _receive(self) -> jsonrpc.Message:
        while not self._messages:
            if not (size := self._socket.recv_into(self._buffer)):
                raise RuntimeError("The server hung up.")
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            for item in self._frames.feed(bytes(self._buffer[:size])):
                if isinstance(item, bytes):
                    self._messages.append(item)
                elif isinstance(item, Control) and item.opcode == PING:
                    self._socket.sendall(self._frames.control(PONG, item.payload))
        message = jsonrpc.decode(self._messages.popleft())
        if message.error:
            raise RuntimeError(f"The server refused a call: {message.error.message}")
        return message
