"""A device's way to a host, through a relay. Import it late: aiohttp takes a tenth of a second."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Literal
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from aiohttp import WSCloseCode, WSMsgType
from yarl import URL

from hostler.channel.envelope import HOST_AWAY, HOSTS, OVER_LIMIT, Greeting
from hostler.channel.hello import Address, Hello, Welcome
from hostler.channel.noise import Broken, DeviceHandshake, PrivateKey, prologue
from hostler.channel.records import MESSAGE_LIMIT
from hostler.channel.responder import BAD_HANDSHAKE
from hostler.channel.stream import PATIENCE, SecureStream
from hostler.model.errors import Disconnected, Misuse, from_code
from hostler.model.hosts import is_loopback
from hostler.model.nesting import decode_json
from hostler.rpc.channel import unreachable
from hostler.rpc.websocket import WebSocket

FRAME_LIMIT = 2**20
CLOSINGS: dict[int | None, str] = {
    HOST_AWAY: "The host is not connected to the relay. Check `hostler remote status` on the host.",
    OVER_LIMIT: "The relay is at one of its limits. Try again later, or ask whoever runs it to raise them.",
    WSCloseCode.MESSAGE_TOO_BIG: "A frame was too large. The relay's limit must be at least 256 KiB.",
    BAD_HANDSHAKE: "The host could not read the handshake, so its key may have changed. If this lasts, pair again.",
}


class _Verdict(msgspec.Struct, frozen=True):
    accepted: bool
    code: str = "not_allowed"
    message: str = "The host refused this device. Pair again."


class Carrier(WebSocket):
    """The WebSocket to the relay. Anyone on its path can close it, so no close code is more than a `Disconnected`."""

    def __init__(self, frames: "aiohttp.ClientWebSocketResponse[Literal[False]]", transport: asyncio.Transport) -> None:
        super().__init__(transport.get_protocol())
        self._frames = frames
        transport.set_protocol(self)
        self.connection_made(transport)

    async def receive(self) -> bytes:
        try:
            return await super().receive()
        except Disconnected:
            raise Disconnected(CLOSINGS.get(self.close_code, "The connection through the relay was cut.")) from None

    @property
    def close_code(self) -> int | None:
        return None if self._frames is None else self._frames.close_code

    def write(self, frame: bytes) -> None:
        self._send(frame, WSMsgType.BINARY)
        if not self.writable and self.transport.get_write_buffer_size() > 2 * MESSAGE_LIMIT:
            self.close()  # the other end acknowledges what it cannot have read

    async def carry(self, stream: SecureStream) -> None:
        try:
            while True:
                stream.feed(await self.receive())
        except Disconnected as error:
            stream.end(error)


@asynccontextmanager
async def dial(
    address: Address, own_key: PrivateKey, hello: Hello, *, patience: float = PATIENCE
) -> AsyncIterator[tuple[SecureStream, Welcome]]:
    """One attempt. `Disconnected` is worth another; any other error is a bad address, or the host's own refusal."""
    async with AsyncExitStack() as stack:
        silent = "The relay"
        try:
            async with asyncio.timeout(patience):
                carrier = await stack.enter_async_context(_open_carrier(address))
                greeting = _read_greeting(await carrier.receive())
                binding = prologue(address.host, greeting.registration, greeting.stream)
                handshake = DeviceHandshake(own_key, address.key, binding)
                carrier.write(handshake.write(msgspec.json.encode(hello)))
                silent = "The host"
                answer, ciphers = handshake.read(await carrier.receive())
        except TimeoutError:
            raise Disconnected(f"{silent} did not answer within {patience:g} s. Try again.") from None
        welcome = _read_answer(answer, hello)
        stream = SecureStream(ciphers, carrier.write, patience=patience)
        carrying = asyncio.create_task(carrier.carry(stream))
        try:
            yield stream, welcome
            if not stream.error:
                stream.close()
                carrier.say_goodbye()
                await asyncio.wait([carrying], timeout=patience / 10)  # or a reset could overtake the last frames
        finally:
            stream.close()
            carrying.cancel()
            carrier.close()
            await asyncio.wait([carrying])


def proxy_for(url: URL) -> str | None:
    """The proxy that the user's settings name. aiohttp's `trust_env` would also give the relay a `.netrc` password."""
    proxies = getproxies()
    proxy = proxies.get("https" if url.scheme in ("wss", "https") else "http") or proxies.get("all")
    if not proxy or is_loopback(url.host or "") or proxy_bypass(f"{url.host_subcomponent}:{url.port}"):
        return None
    if "://" in proxy and not proxy.lower().startswith(("http://", "https://")):
        raise Misuse(f"The proxy variables name no http:// or https:// proxy. Set one, or add {url.host} to NO_PROXY.")
    return proxy if "://" in proxy else f"http://{proxy}"


def tls_for(url: URL) -> ssl.SSLContext | bool:
    """aiohttp's own context trusts what the environment named when it was imported."""
    return ssl.create_default_context() if url.scheme in ("wss", "https") else True


def unexpected(status: int, relay: str = "the relay") -> Disconnected:
    if status == 429:
        return Disconnected(CLOSINGS[OVER_LIMIT])
    if status == 503:
        return Disconnected(f"Got HTTP 503, so {relay} is full or down. If that lasts, ask whoever runs it.")
    return Disconnected(f"Got HTTP {status} from {relay}. Check the URL, and that the relay runs.")


@contextmanager
def explained(relay: str = "the relay") -> Iterator[None]:
    """A failure to connect becomes `Disconnected`, in words that repeat nothing that the server said."""
    try:
        yield
    except aiohttp.ClientProxyConnectionError as error:
        raise unreachable(f"the proxy for {relay}", error.os_error) from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise Disconnected(
            f"Cannot trust {relay}: {error.certificate_error}. If you made its certificate, name it in SSL_CERT_FILE."
        ) from None
    except aiohttp.ClientConnectorError as error:
        raise unreachable(relay, error.os_error) from None
    except aiohttp.ClientHttpProxyError as error:
        raise Disconnected(f"The proxy refused {relay} (HTTP {error.status}). Check its settings.") from None
    except (aiohttp.ClientError, ValueError):
        raise Disconnected(f"No WebSocket opened to {relay}. Check the URL, and any proxy's.") from None
    except OSError as error:
        raise unreachable(relay, error) from None


@asynccontextmanager
async def _open_carrier(address: Address) -> AsyncIterator[Carrier]:
    misspelt = Misuse("The relay's address is not a URL. Write it as wss://HOST or ws://HOST:PORT.")
    try:
        url = URL(address.relay) / HOSTS / address.host
    except ValueError:
        raise misspelt from None
    if url.scheme not in ("ws", "wss", "http", "https") or not url.host:
        raise misspelt
    relay = f"the relay at {url.host_port_subcomponent}"
    answers: list[aiohttp.ClientResponse] = []

    async def check(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """It also keeps aiohttp from following a redirect."""
        answers.append(answer := await send(request))
        if answer.status != 101:
            raise unexpected(answer.status, relay)
        return answer

    async with aiohttp.ClientSession(middlewares=[check]) as http:
        with explained(relay):
            frames = await http.ws_connect(
                url,
                ssl=tls_for(url),
                proxy=proxy_for(url),
                autoping=False,
                autoclose=False,
                max_msg_size=FRAME_LIMIT + 1,
                decode_text=False,
            )
        if not ((connection := answers[-1].connection) and (transport := connection.transport)):
            raise Disconnected(f"The connection to {relay} closed.")
        carrier = Carrier(frames, transport)
        try:
            yield carrier
        finally:
            carrier.close()
            answers[-1].close()


def _read_greeting(text: bytes) -> Greeting:
    with suppress(Misuse):
        if len(text) <= 1024:
            return decode_json(text, Greeting)
    raise Disconnected("That server does not greet as a hostler relay does. Check the URL.")


def _read_answer(answer: bytes, hello: Hello) -> Welcome:
    """Raises the host's refusal."""
    try:
        verdict = decode_json(answer, _Verdict)
        if verdict.accepted:
            return decode_json(answer, Welcome)
    except Misuse:
        raise Broken("the host's answer is malformed") from None
    message = verdict.message.replace(hello.pairing, "[redacted]") if hello.pairing else verdict.message
    raise from_code(verdict.code, "".join(filter(str.isprintable, message)))
