"""A channel over aiohttp's WebSocket, from either end. Import it late: aiohttp takes a tenth of a second."""

import asyncio
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, cast

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from hostler.model.errors import Disconnected, HostlerError, Misuse, NotAllowed
from hostler.rpc.channel import Channel, unreachable

if TYPE_CHECKING:
    from aiohttp import web

QUICK_ACK = getattr(socket, "TCP_QUICKACK", 0)
FRAGMENT_BYTES = 2**22
FINAL = 0x80
WHOLE_TEXT = FINAL | WSMsgType.TEXT


class WebSocket(Channel):
    """It stands between the transport and aiohttp's protocol, which tells nobody of bytes heard or a full buffer."""

    _frames: "web.WebSocketResponse[Literal[False]] | aiohttp.ClientWebSocketResponse[Literal[False]] | None" = None

    def __init__(self, protocol: asyncio.BaseProtocol) -> None:
        super().__init__()
        self._protocol = cast(asyncio.Protocol, protocol)

    async def receive(self) -> bytes:
        assert self._frames is not None
        while True:
            kind, data, _ = await self._frames.receive()
            if kind is WSMsgType.TEXT or kind is WSMsgType.BINARY:
                return cast(bytes, data)
            if kind is not WSMsgType.PING and kind is not WSMsgType.PONG:
                fault = f"broke: {data}" if kind is WSMsgType.ERROR else "closed"
                raise self.error or Disconnected(f"The connection {fault}.")
            self._on_control(bytes(data), pong=kind is WSMsgType.PONG)

    def send(self, *parts: bytes) -> None:
        self._send(b"".join(parts), WSMsgType.TEXT)

    def hurry(self) -> None:
        if QUICK_ACK and not self.transport.is_closing():
            with suppress(OSError):
                self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, QUICK_ACK, 1)

    def say_goodbye(self) -> None:
        self._send(WSCloseCode.OK.to_bytes(2), WSMsgType.CLOSE)

    def hang_up(self) -> None:
        self.say_goodbye()
        super().hang_up()

    def end(self, error: HostlerError) -> None:
        super().end(error)
        self.close()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._protocol.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._protocol.connection_lost(exc)

    def _control(self, payload: bytes, *, pong: bool) -> None:
        self._send(payload, WSMsgType.PONG if pong else WSMsgType.PING)

    def _send(self, payload: bytes, kind: WSMsgType) -> None:
        if self._frames is not None and not self.transport.is_closing():
            # aiohttp waits only to compress, which is off, or for room, of which it is told nothing.
            with suppress(StopIteration, ConnectionError):
                self._frames.send_frame(payload, kind).send(None)
                raise AssertionError("aiohttp did not write at once.")


class Visitor(WebSocket):
    """The server's end of a new connection. `allows` judges its token."""

    def __init__(self, allows: Callable[[bytes], bool], limit: int) -> None:
        from aiohttp import web

        from hostler.rpc.http import UNHEARD, bearer_token

        async def answer(request: web.BaseRequest) -> web.StreamResponse:
            if "Origin" in request.headers:  # a page in a browser
                return web.Response(status=403)
            if (request.method, request.path) == ("GET", "/readyz"):
                return web.Response()
            if (token := bearer_token(request)) is None or not allows(token.encode(errors="surrogateescape")):
                return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
            frames: web.WebSocketResponse[Any] = web.WebSocketResponse(
                autoping=False, compress=False, max_msg_size=limit + 1, decode_text=False
            )
            await frames.prepare(request)
            self._frames = frames
            self._decided.set()
            await asyncio.shield(self.lost)
            return frames

        super().__init__(web.Server(answer, logger=UNHEARD, access_log=None, auto_decompress=False)())
        self._decided = asyncio.Event()
        self.lost.add_done_callback(lambda _: self._decided.set())

    def send(self, *parts: bytes) -> None:
        """Codex refuses a frame above 16 MiB but not a message, and aiohttp can send neither fragments nor parts."""
        if self._frames is None or self._frames.closed or self.transport.is_closing():
            return
        if (size := sum(map(len, parts))) <= FRAGMENT_BYTES:
            self.transport.write(b"".join((_head(WHOLE_TEXT, size), *parts)))
        elif self.takes_any_frame:
            self.transport.writelines((_head(WHOLE_TEXT, size), *parts))
        else:
            self.transport.writelines(_fragments(parts))

    async def opened(self) -> None:
        await self._decided.wait()
        if self._frames is None:
            raise Disconnected("The connection closed before it became a WebSocket.")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._protocol.connection_made(transport)


def _fragments(parts: Sequence[bytes]) -> Iterator[bytes | memoryview]:
    pieces = [
        memoryview(part)[at : at + FRAGMENT_BYTES] for part in parts for at in range(0, len(part), FRAGMENT_BYTES)
    ]
    for number, piece in enumerate(pieces, 1):
        kind = WSMsgType.TEXT if number == 1 else WSMsgType.CONTINUATION
        yield _head(FINAL | kind if number == len(pieces) else kind, len(piece))
        yield piece


def _head(flags: int, size: int) -> bytes:
    """Of a server's frame. The size must be in its shortest form."""
    if size < 126:
        return struct.pack("!BB", flags, size)
    return struct.pack("!BBH", flags, 126, size) if size < 2**16 else struct.pack("!BBQ", flags, 127, size)


@asynccontextmanager
async def dial(url: str, token: str | None, limit: int) -> AsyncIterator[Channel]:
    """Connect to a `ws://` or `wss://` URL. Raises `Misuse`, `NotAllowed` or `Disconnected`."""
    if token and not token.isprintable():
        raise Misuse("The token holds a line break or another control character. Give the token alone.")
    answers: list[aiohttp.ClientResponse] = []

    async def check(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """It also keeps aiohttp from following a redirect."""
        answers.append(answer := await send(request))
        if answer.status in (401, 403):
            raise NotAllowed(
                f"{url} refused the token (HTTP {answer.status}). Give the one from the server's token file."
            )
        if answer.status != 101:
            raise Disconnected(f"{url} did not answer as a WebSocket server (HTTP {answer.status}). Check the URL.")
        return answer

    tls = ssl.create_default_context() if url.lower().startswith("wss:") else True  # aiohttp's own is from its import
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.ClientSession(headers=headers, middlewares=[check]) as http:
        try:
            frames = await http.ws_connect(url, ssl=tls, autoping=False, max_msg_size=limit + 1, decode_text=False)
        except aiohttp.ClientConnectorError as error:
            raise unreachable(url, error.os_error) from None
        except ValueError:
            raise Misuse(f"{url!r} is not a WebSocket URL. Write it as ws://HOST:PORT.") from None
        except aiohttp.ClientError:
            raise Disconnected(f"{url} did not answer as a WebSocket server. Check the URL.") from None
        if not ((connection := answers[-1].connection) and (transport := connection.transport)):
            raise Disconnected("The connection closed.")
        channel = WebSocket(transport.get_protocol())
        channel._frames = frames
        transport.set_protocol(channel)
        channel.connection_made(transport)
        try:
            yield channel
        finally:
            channel.hang_up()
            channel.close()
            answers[-1].close()
