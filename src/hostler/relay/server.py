"""The relay's listener and its five routes."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar, cast

from aiohttp import WSCloseCode, web
from yarl import URL

from hostler.channel import envelope
from hostler.channel.envelope import AskToken, Enrol, Enrolled, Reason, Refusal, Token, host_id
from hostler.model.errors import Misuse, ServiceFailed
from hostler.model.nesting import decode_json
from hostler.relay.connections import Connection, Pool
from hostler.relay.enrolments import Enrolments
from hostler.relay.limits import KIB, Limits
from hostler.relay.uplink import Uplink
from hostler.rpc.http import UNHEARD, bearer_token, json_response

T = TypeVar("T")

BODY_BYTES = 4 * KIB
REGISTRATION = re.compile("[0-9a-fA-F]{32}")


class Refused(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.response = _json(Refusal(Reason(code, message)), status)


class Relay:
    url: str
    addresses: list[str]

    def __init__(self, secret: str | None, limits: Limits) -> None:
        self._limits = limits
        self._enrolments = Enrolments(secret, limits)
        self._uplinks: dict[str, Uplink] = {}
        self.http = web.Server(self._answer, logger=UNHEARD, access_log=None, auto_decompress=False, lingering_time=0)
        self.pool = Pool(limits, self.http)

    async def keep_time(self) -> None:
        tick = min(self._limits.handshake_seconds, self._limits.silence_seconds) / 5
        while True:
            await asyncio.sleep(tick)
            self._enrolments.expire()
            self.pool.tick(tick)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        """Only the path's end counts, so a proxy may pass its prefix on or strip it."""
        path, get, post = request.path, request.method in ("GET", "HEAD"), request.method == "POST"
        parent, _, name = path.rpartition("/")
        try:
            if get and parent.endswith(f"/{envelope.HOSTS}"):
                return await self._serve_device(request, name)
            if get and path.endswith(f"/{envelope.UPLINK}"):
                return await self._serve_host(request)
            if get and name == envelope.HEALTH:
                return _json({"status": "ok"})
            if post and path.endswith(f"/{envelope.ENROLMENTS}"):
                return _json(self._enrol(await _body(request, Enrol)))
            if post and path.endswith(f"/{envelope.TOKENS}"):
                return _json(self._token(await _body(request, AskToken)))
            raise Refused(404, "not_found", "This is a hostler relay. It serves no pages.")
        except Refused as refused:
            return refused.response

    def _enrol(self, call: Enrol) -> Enrolled:
        if not self._enrolments.admits(call.secret):
            if call.secret:
                raise Refused(403, "wrong_secret", "That is not this relay's enrolment secret. Ask its operator.")
            raise Refused(403, "secret_needed", "This relay needs its enrolment secret. Ask its operator.")
        if (host := host_id(call.credential)) not in self._uplinks:
            self._enrolments.add(host)
        return Enrolled(host)

    def _token(self, call: AskToken) -> Token:
        if not self._knows(host := host_id(call.credential)):
            raise Refused(404, "unknown_host", "This relay does not know that host. Enrol again.")
        return Token(self._enrolments.token(host))

    def _knows(self, host: str) -> bool:
        return host in self._uplinks or host in self._enrolments

    async def _serve_host(self, request: web.BaseRequest) -> web.StreamResponse:
        host = self._enrolments.owner(bearer_token(request) or "")
        if host is None or not self._knows(host):
            raise Refused(401, "bad_token", "The token is wrong or has expired. Ask for a new one.")
        if not REGISTRATION.fullmatch(registration := request.query.get("registration", "")):
            raise Refused(400, "bad_request", "`registration` takes 32 hexadecimal digits.")
        if self.pool.full and host not in self._uplinks:
            raise Refused(503, "full", "This relay has as many connections as it allows. Try again later.")
        connection, response = await _upgrade(request, self._limits.frame_bytes + envelope.HEADER.size)
        connection.is_host = True
        connection.settle()
        self.pool.admit(connection)
        if old := self._uplinks.get(host):
            old.close(envelope.REPLACED)
        uplink = self._uplinks[host] = Uplink(connection, registration, self._limits)
        self._enrolments.discard(host)
        try:
            await uplink.forward_from_host()
        finally:
            uplink.close(WSCloseCode.OK)
            if self._uplinks.get(host) is uplink:
                del self._uplinks[host]
                self._enrolments.add(host)
        return response

    async def _serve_device(self, request: web.BaseRequest, host: str) -> web.StreamResponse:
        """It is refused with a close code, since a browser cannot see the status of a failed upgrade."""
        connection, response = await _upgrade(request, self._limits.frame_bytes)
        if (uplink := self._uplinks.get(host)) and not self.pool.full:
            self.pool.admit(connection)
            await uplink.forward_from_device(connection)
        else:
            connection.close(envelope.OVER_LIMIT if uplink else envelope.HOST_AWAY)
            await anext(connection.messages(), None)  # its answer
        return response


@asynccontextmanager
async def open_relay(
    host: str = "127.0.0.1", port: int = 0, *, secret: str | None = None, limits: Limits | None = None
) -> AsyncIterator[Relay]:
    """Serve until the block ends. With a `secret`, only hosts that know it may enrol."""
    relay = Relay(secret, limits or Limits())
    try:
        listener = await asyncio.get_running_loop().create_server(relay.pool.connection, host, port, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise ServiceFailed(f"Cannot listen on port {port} of {host}: {error}. Choose another address.") from None
    relay.addresses = [each.getsockname()[0] for each in listener.sockets]
    relay.url = str(URL.build(scheme="ws", host=relay.addresses[0], port=listener.sockets[0].getsockname()[1]))
    clock = asyncio.create_task(relay.keep_time())
    try:
        yield relay
    finally:
        clock.cancel()
        listener.close()
        relay.pool.end()
        await relay.http.shutdown(1)


async def _upgrade(request: web.BaseRequest, largest: int) -> tuple[Connection, web.StreamResponse]:
    if request.transport is None or not web.WebSocketResponse().can_prepare(request).ok:
        raise Refused(426, "websocket_needed", "This path takes a WebSocket. A proxy must pass `Upgrade` on.")
    connection = cast(Connection, request.transport.get_protocol())
    return connection, await connection.upgrade(request, largest)


async def _body(request: web.BaseRequest, call: type[T]) -> T:
    try:
        if (request.content_length or 0) > BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(BODY_BYTES, request.content_length or 0)
        return decode_json(await request.clone(client_max_size=BODY_BYTES).read(), call)
    except web.HTTPRequestEntityTooLarge:
        raise Refused(413, "too_large", f"A call holds at most {BODY_BYTES} bytes.") from None
    except Misuse:
        raise Refused(400, "bad_request", "Send a JSON object with a `credential` of 16 to 256 characters.") from None


def _json(body: object, status: int = 200) -> web.Response:
    response = json_response(body, status)
    response.force_close()  # a connection that is kept would meet its deadline in the middle of a later call
    return response
