"""HTTP calls to one OpenCode server."""

import asyncio
import io
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec
from aiohttp.client_proto import ResponseHandler

from hostler.agents.base import step
from hostler.agents.opencode import frames
from hostler.model.errors import AgentFailed, NotFound, TooLarge
from hostler.model.nesting import check_values
from hostler.process import NewSocket
from hostler.rpc.lines import MAX_LINE, LineSplitter

T = TypeVar("T")

PAGE_BYTES = 2**20
SILENCE_SECONDS = 35  # three heartbeats
EXIT_SECONDS = 1  # for the news that the server has died, which says more than a broken call


class Broken(AgentFailed):
    """The connection failed, so the server may or may not have had the call."""


class Server:
    def __init__(self, http: aiohttp.ClientSession, directory: Path) -> None:
        self._http = http
        self._query = {"directory": str(directory)}

    async def get(self, path: str, answer: type[T], **query: str) -> T:
        async with self._request("GET", path, params=self._query | query) as response:
            return _decode(path, await _body(response), answer)

    async def post(self, path: str, body: object = None, method: str = "POST") -> Any:
        data = io.BytesIO(msgspec.json.encode(body or {}))
        async with self._request(method, path, params=self._query, data=data) as response:
            return _decode(path, await _body(response) or b"null", object)

    async def requests(self) -> list[frames.Request]:
        permissions = await self.get("/permission", list[frames.Permission])
        return [*permissions, *await self.get("/question", list[frames.Questionnaire])]

    async def descendants(self, session: str) -> list[frames.Session]:
        """Breadth first."""
        found = await self.get(f"/session/{session}/children", list[frames.Session])
        for child in found:
            found += await self.get(f"/session/{child.id}/children", list[frames.Session])
        return found

    async def messages(self, session: str, after: int = -1) -> AsyncGenerator[Sequence[frames.Stored]]:
        """Those created after that time, oldest first, a page at a time.

        Pages lead only backwards. So as not to hold them all, this walks back for their places and reads them again.
        """
        query = {"limit": "4"}
        page, older = await self._page(session, query)
        newest = page  # it has no place of its own, as the session may grow
        places = []
        while older and page[0].info.time.created > after:
            places.append(query)
            page, older = await self._page(session, query := older)
        yield [message for message in page if message.info.time.created > after]
        for place in reversed(places):
            yield (await self._page(session, place))[0] if "before" in place else newest

    async def _page(self, session: str, query: dict[str, str]) -> tuple[list[frames.Stored], dict[str, str] | None]:
        """With the query for the page before it, which is sized by this one."""
        path = f"/session/{session}/message"
        async with (
            step("OpenCode to list messages"),
            self._request("GET", path, params=self._query | query) as response,
        ):
            body, cursor = await _body(response), response.headers.get("X-Next-Cursor")
        page = _decode(path, body, list[frames.Stored])
        limit = min(len(page) * 2, len(page) * PAGE_BYTES // len(body) + 1, 200)
        return page, {"limit": str(limit), "before": cursor} if cursor else None

    async def events(self) -> AsyncGenerator[list[bytes]]:
        """The records of the global stream, as many at a time as one read brings."""
        lines = LineSplitter("OpenCode")
        timeout = aiohttp.ClientTimeout(sock_read=SILENCE_SECONDS)
        async with self._request("GET", "/global/event", wait=0, timeout=timeout) as response:
            async for data in response.content.iter_any():
                yield [line[5:] for line in lines.feed(data) if line.startswith(b"data:")]

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, wait: float = EXIT_SECONDS, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._http.request(method, path, **options) as response:
                if not response.ok:
                    refusal = NotFound if response.status == 404 else AgentFailed
                    said = (await _body(response))[:2000].decode(errors="replace")
                    raise refusal(f"OpenCode answered {method} {path} with {response.status}: {said}")
                yield response
        except aiohttp.ClientError as error:
            await asyncio.sleep(wait)
            raise Broken(
                f"The connection to OpenCode broke at {method} {path}: {error}. Send the prompt again."
            ) from None


class _Connector(aiohttp.BaseConnector):
    """Connects from inside the server's network, where alone its port may be."""

    def __init__(self, new_socket: NewSocket) -> None:
        super().__init__()
        self._new_socket = new_socket

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: object, timeout: object) -> ResponseHandler:
        loop = asyncio.get_running_loop()
        with ExitStack() as unless_connected:
            made = unless_connected.enter_context(await self._new_socket(socket.AF_INET))
            made.setblocking(False)
            await loop.sock_connect(made, (req.url.host, req.url.port))
            unless_connected.pop_all()
        return (await loop.create_connection(lambda: ResponseHandler(loop), sock=made))[1]


@asynccontextmanager
async def connect(
    url: str, username: str, password: str, directory: Path, new_socket: NewSocket
) -> AsyncIterator[Server]:
    """The callers set the deadlines. No proxy variable is read."""
    headers = {
        "Authorization": aiohttp.encode_basic_auth(username, password),
        "Content-Type": "application/json",
        "Accept-Encoding": "identity",
    }
    async with aiohttp.ClientSession(
        url, headers=headers, connector=_Connector(new_socket), timeout=aiohttp.ClientTimeout(), trust_env=False
    ) as http:
        yield Server(http, directory)


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > MAX_LINE:
            raise TooLarge(f"OpenCode sent one message of more than {MAX_LINE >> 20} MiB, the limit.")
    check_values(whole := bytes(body), "OpenCode sent one message that")
    return whole


def _decode(path: str, body: bytes, answer: type[T]) -> T:
    try:
        return frames.read(body, answer)
    except (ValueError, msgspec.DecodeError) as error:
        raise AgentFailed(f"hostler cannot read OpenCode's answer at {path}: {error}. Run `hostler doctor`.") from None
