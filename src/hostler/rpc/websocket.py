"""The WebSocket handshake, from either end. Both kinds of event loop turn Nagle's algorithm off by themselves."""

import asyncio
import base64
import hashlib
import os
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import urlsplit

from hostler.model.errors import Disconnected, Misuse, NotAllowed
from hostler.rpc.channel import Channel
from hostler.rpc.framing import Frames

GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
UPGRADE = ("Upgrade: websocket", "Connection: Upgrade")


async def dial(url: str, token: str | None, limit: int) -> Channel:
    """Connect to a `ws://` or `wss://` URL. Raises `Misuse`, `NotAllowed`, `Disconnected` or `OSError`."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"ws": 80, "wss": 443}[parts.scheme]
    except (ValueError, KeyError):
        port = 0
    if not (port and parts.hostname and parts.scheme in ("ws", "wss") and url.isprintable() and " " not in url):
        raise Misuse(f"{url!r} is not a WebSocket URL. Write it as ws://HOST:PORT.")
    if token and not token.isprintable():
        raise Misuse("The token holds a line break or another control character. Give the token alone.")
    key = base64.b64encode(os.urandom(16)).decode()
    head = _head(
        f"GET {parts.path or '/'}{'?' if parts.query else ''}{parts.query} HTTP/1.1",
        f"Host: {parts.netloc.rpartition('@')[2]}",
        *UPGRADE,
        f"Sec-WebSocket-Key: {key}",
        "Sec-WebSocket-Version: 13",
        *([f"Authorization: Bearer {token}"] if token else []),
    )
    channel = Channel(None)
    loop = asyncio.get_running_loop()
    await loop.create_connection(lambda: channel, parts.hostname, port, ssl=parts.scheme == "wss" or None)
    try:
        channel.transport.write(head)
        (_, status, *_), headers = await _read_head(channel)
        if status in ("401", "403"):
            raise NotAllowed(f"{url} refused the token (HTTP {status}). Give the one from the server's token file.")
        if status != "101" or headers.get("sec-websocket-accept") != _proof(key):
            raise Disconnected(f"{url} did not answer as a WebSocket server (HTTP {status[:20]}). Check the URL.")
    except BaseException:
        channel.abort()
        raise
    channel.upgrade(Frames(limit, client=True))
    return channel


async def accept(channel: Channel, allows: Callable[[bytes], bool], limit: int) -> bool:
    """Answer a new connection's request, and say whether it is now a WebSocket. `allows` judges its token."""
    (method, target, *_), headers = await _read_head(channel)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    key = headers.get("sec-websocket-key")
    if "origin" in headers:  # a page in a browser
        status = HTTPStatus.FORBIDDEN
    elif (method, target) == ("GET", "/readyz"):
        status = HTTPStatus.OK
    elif scheme.lower() != "bearer" or not allows(token.strip().encode("latin-1")):
        status = HTTPStatus.UNAUTHORIZED
    elif not (key and method == "GET" and headers.get("upgrade", "").lower() == "websocket"):
        status = HTTPStatus.BAD_REQUEST
    else:
        proof = f"Sec-WebSocket-Accept: {_proof(key)}"
        channel.transport.write(_head("HTTP/1.1 101 Switching Protocols", *UPGRADE, proof))
        channel.upgrade(Frames(limit, client=False))
        return True
    challenge = ["WWW-Authenticate: Bearer"] if status is HTTPStatus.UNAUTHORIZED else []
    first = f"HTTP/1.1 {status.value} {status.phrase}"
    channel.transport.write(_head(first, *challenge, "Content-Length: 0", "Connection: close"))
    return False


async def _read_head(channel: Channel) -> tuple[list[str], dict[str, str]]:
    """The words of the first line, of which there are at least two, and the headers by their lower-case names."""
    head = await channel.receive()
    assert isinstance(head, bytes)
    first, *lines = head.decode("latin-1").split("\r\n")
    fields = (line.partition(":") for line in lines)
    return [*first.split(" "), ""], {name.strip().lower(): value.strip() for name, _, value in fields}


def _head(*lines: str) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode()


def _proof(key: str) -> str:
    return base64.b64encode(hashlib.sha1((key + GUID).encode(), usedforsecurity=False).digest()).decode()
