"""HTTP calls to one OpenCode server."""

import base64
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec

from hostler.model.errors import AgentFailed, NotFound
from hostler.rpc.lines import LineSplitter

T = TypeVar("T")


class Server:
    def __init__(self, http: aiohttp.ClientSession, directory: Path) -> None:
        self._http = http
        self._query = {"directory": str(directory)}

    async def get(self, path: str, answer: type[T]) -> T:
        return _decode(path, await self._call("GET", path, None), answer)

    async def post(self, path: str, body: object = None) -> Any:
        return _decode(path, await self._call("POST", path, msgspec.json.encode(body or {})) or b"null", object)

    async def events(self) -> AsyncGenerator[list[bytes]]:
        """The records of the global stream, as many at a time as one read brings."""
        lines = LineSplitter("OpenCode")
        async with self._request("GET", "/global/event") as response:
            async for data in response.content.iter_any():
                yield [line[5:] for line in lines.feed(data) if line.startswith(b"data:")]

    async def _call(self, method: str, path: str, body: bytes | None) -> bytes:
        async with self._request(method, path, params=self._query, data=body and io.BytesIO(body)) as response:
            return await response.read()

    @asynccontextmanager
    async def _request(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._http.request(method, path, **options) as response:
                if not response.ok:
                    refusal = NotFound if response.status == 404 else AgentFailed
                    said = (await response.text(errors="replace"))[:2000]
                    raise refusal(f"OpenCode answered {method} {path} with {response.status}: {said}")
                yield response
        except aiohttp.ClientError as error:
            raise AgentFailed(
                f"The connection to OpenCode broke at {method} {path}: {error}. Send the prompt again."
            ) from None


@asynccontextmanager
async def connect(url: str, username: str, password: str, directory: Path) -> AsyncIterator[Server]:
    """The callers set the deadlines. No proxy variable is read."""
    credentials = base64.b64encode(f"{username}:{password}".encode()).decode()
    headers = {
        "Authorization": f"Basic {credentials}",
        "Content-Type": "application/json",
        "Accept-Encoding": "identity",
    }
    async with aiohttp.ClientSession(url, headers=headers, timeout=aiohttp.ClientTimeout(), trust_env=False) as http:
        yield Server(http, directory)


def _decode(path: str, body: bytes, answer: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=answer)
    except msgspec.DecodeError as error:
        raise AgentFailed(f"hostler cannot read OpenCode's answer at {path}: {error}. Run `hostler doctor`.") from None
