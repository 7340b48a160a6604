"""One thin client for both execution servers.

It acknowledges each message at once. Codex's server leaves Nagle's algorithm on, and would otherwise wait 40 ms.
"""

import itertools
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hostler.execution import wire
from hostler.rpc import jsonrpc, websocket
from hostler.rpc.channel import Channel

P = TypeVar("P")
R = TypeVar("R")

DECODERS = {name: msgspec.json.Decoder(kind).decode for name, kind in wire.NOTIFICATIONS.items()}


@asynccontextmanager
async def connect(url: str, token: str, cwd: Path) -> AsyncIterator["RawClient"]:
    async with websocket.dial(url, token, wire.MAX_ANSWER_BYTES) as channel:
        client = RawClient(channel, cwd)
        await client.call(wire.INITIALIZE, wire.Initialize("benchmark"))
        channel.send(wire.encode({"method": "initialized", "params": {}}))
        yield client


class RawClient:
    def __init__(self, channel: Channel, cwd: Path) -> None:
        self.cwd = cwd
        self._channel = channel
        self._ids = itertools.count(1)
        self._notifications = deque[jsonrpc.Message]()

    async def call(self, method: wire.Method[P, R], params: P) -> R:
        id = self.ask(method, params)
        while (message := await self._receive()).id != id:
            self._notifications.append(message)
        return msgspec.json.decode(message.result, type=method.result)

    def ask(self, method: wire.Method[P, Any], params: P) -> int:
        """Does not wait for the answer. An error is raised by whichever read meets it."""
        self._channel.send(wire.request(id := next(self._ids), method, params))
        return id

    def start(self, *argv: str, tty: bool = False, sandbox: msgspec.Raw = wire.NULL) -> str:
        name, env = f"p{next(self._ids)}", {"PATH": "/usr/bin:/bin"}
        self.ask(wire.START, wire.Start(name, list(argv), wire.to_uri(str(self.cwd)), env, tty, sandbox=sandbox))
        return name

    async def notification(self) -> Any:
        while not (message := self._notifications.popleft() if self._notifications else await self._receive()).method:
            pass
        return DECODERS[message.method](message.params)

    async def finish(self, count: int = 1) -> int:
        """Wait until that many processes have closed with success, and give the size of their output."""
        size = heard = total = 0
        last = b""
        while count or heard < total:  # Codex's server may send a close before what it follows
            heard += 1
            match event := await self.notification():
                case wire.ProcessOutput():
                    size += len(last := wire.unpack(event.chunk))
                case wire.ProcessClosed():
                    count, total = count - 1, total + event.seq
                case wire.ProcessExited() if event.exit_code:
                    raise RuntimeError(f"A command exited with {event.exit_code}, after {last[-500:]!r}.")
        return size

    async def _receive(self) -> jsonrpc.Message:
        message = jsonrpc.decode(await self._channel.receive())
        self._channel.hurry()
        if message.error:
            raise RuntimeError(f"The server refused a call: {message.error.message}")
        return message
