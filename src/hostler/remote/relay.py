"""A host's calls to its relay. Nothing that the relay says is repeated to the user, since it could echo a secret."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

import aiohttp
import msgspec
from yarl import URL

from hostler.channel import envelope
from hostler.channel.dial import FRAME_LIMIT, Carrier, explained, proxy_for, tls_for, unexpected
from hostler.model.errors import Disconnected, Misuse, NotLoggedIn
from hostler.model.nesting import decode_json

ANSWER_BYTES = 4096
MESSAGE_BYTES = FRAME_LIMIT + envelope.HEADER.size  # the most that a relay passes on, also from a stranger


class _StaleToken(Disconnected):
    pass


class Relay:
    def __init__(self, url: str, credential: str, secret: str | None = None, *, cleartext: bool = False) -> None:
        self.host = envelope.host_id(credential)
        self._url = URL(url)
        self._credential = credential
        self._secret = secret
        self._cleartext = cleartext
        self._tls = tls_for(self._url)  # too slow to make each time
        self._token: str | None = None
        self._transport: asyncio.Transport | None = None

    @asynccontextmanager
    async def uplink(self, registration: str, patience: float) -> AsyncIterator[Carrier]:
        """One attempt. It raises `NotLoggedIn` for want of the enrolment secret, or another `HostlerError`."""
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls),
            proxy=proxy_for(self._url),
            auto_decompress=False,
            middlewares=[self._check_upgrade],
        ) as http:
            try:
                async with asyncio.timeout(patience):
                    with explained():
                        await self._check_path()
                        carrier = await self._open(http, registration)
            except TimeoutError:
                raise Disconnected(f"The relay did not answer within {patience:g} s. Check that it runs.") from None
            try:
                yield carrier
            finally:
                carrier.say_goodbye()
                carrier.close()

    async def _check_path(self) -> None:
        """The credential opens no conversation, but whoever copies it can push this host off the relay."""
        if self._url.scheme == "wss" or self._cleartext:
            return
        try:
            found = await asyncio.get_running_loop().getaddrinfo(self._url.raw_host, self._url.port)
        except OSError:
            if not proxy_for(self._url):
                raise
            found = []  # only the proxy knows where that is
        if not found or any(ip_address(each[4][0]).is_global for each in found):
            raise Misuse(
                f"Anyone on the way to {self._url} could read this host's credential. "
                "Use wss://, or if you accept that, end the URL with #cleartext."
            )

    async def _open(self, http: aiohttp.ClientSession, registration: str) -> Carrier:
        if self._token:
            with suppress(_StaleToken):
                return await self._upgrade(http, registration)
        self._token = await self._ask_token(http)
        if not self._token:
            await self._enrol(http)
            self._token = await self._ask_token(http)
        if not self._token:
            raise Disconnected("The relay forgot this host as soon as it enrolled. Check that only one serves the URL.")
        return await self._upgrade(http, registration)

    async def _ask_token(self, http: aiohttp.ClientSession) -> str | None:
        """None if the relay does not know this host."""
        status, body = await self._post(http, envelope.TOKENS, envelope.AskToken(self._credential))
        if status == 404 and _code(body) == "unknown_host":
            return None
        with suppress(Misuse):
            token = decode_json(body, envelope.Token).token
            if status == 200 and token and token.isascii() and token.isprintable():
                return token
        raise unexpected(status)

    async def _enrol(self, http: aiohttp.ClientSession) -> None:
        status, body = await self._post(http, envelope.ENROLMENTS, envelope.Enrol(self._credential, self._secret))
        fix = "Get it from whoever runs the relay, and run `hostler remote on --secret-file FILE`."
        if status == 403 and _code(body) == "secret_needed":
            raise NotLoggedIn(f"The relay needs an enrolment secret. {fix}")
        if status == 403 and _code(body) == "wrong_secret":
            raise NotLoggedIn(f"The relay has another enrolment secret. {fix}")
        if status not in (200, 201):
            raise unexpected(status)

    async def _post(self, http: aiohttp.ClientSession, path: str, body: msgspec.Struct) -> tuple[int, bytes]:
        url = (self._url / path).with_scheme(self._url.scheme.replace("ws", "http"))
        async with http.post(url, json=msgspec.to_builtins(body), allow_redirects=False) as answer:
            try:
                return answer.status, await answer.content.readexactly(ANSWER_BYTES)
            except asyncio.IncompleteReadError as shorter:
                return answer.status, shorter.partial

    async def _upgrade(self, http: aiohttp.ClientSession, registration: str) -> Carrier:
        frames = await http.ws_connect(
            (self._url / envelope.UPLINK).with_query(registration=registration),
            headers={"Authorization": f"Bearer {self._token}"},
            autoping=False,
            autoclose=False,
            max_msg_size=MESSAGE_BYTES + 1,
            decode_text=False,
        )
        if not (transport := self._transport):
            raise Disconnected("The relay closed the connection.")
        return Carrier(frames, transport)

    async def _check_upgrade(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Only here does aiohttp show a WebSocket's transport, or let us keep it from following a redirect."""
        answer = await send(request)
        if request.method == "GET" and answer.status != 101:
            answer.close()
            failure = unexpected(answer.status)
            raise _StaleToken(str(failure)) if answer.status in (401, 404) else failure
        self._transport = answer.connection.transport if answer.connection else None
        return answer


def _code(body: bytes) -> str | None:
    with suppress(Misuse):
        return decode_json(body, envelope.Refusal).error.code
    return None
