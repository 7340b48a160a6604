"""HTTP requests from this machine, on a client's behalf. Importing aiohttp is slow, so the first request does it."""

from __future__ import annotations

import asyncio
import os
import string
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote, urljoin, urlsplit

from msgspec.structs import replace

from hostler.execution.executor import Request, Response
from hostler.model.errors import Misuse, TimedOut

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

MAX_REDIRECTS = 10
MAX_HEADER = 64 << 10
MAX_CHUNK = 256 << 10
REDIRECTS = (301, 302, 303, 307, 308)
FOR_ONE_ORIGIN = ("authorization", "cookie", "proxy-authorization", "host")
ABOUT_THE_BODY = ("content-type", "content-length", "content-encoding", "transfer-encoding")


@asynccontextmanager
async def request(wanted: Request) -> AsyncIterator[Response]:
    """It goes through the proxy that this process's variables name, and gains no cookie or stored login.

    As with Codex's server, header names come in lower case, and a gzipped body comes unpacked, without the headers
    that described it packed. `seconds` covers the body too. Raises `Misuse`, `TimedOut` or `ConnectionError`.
    """
    import aiohttp

    deadline = None if wanted.seconds is None else asyncio.get_running_loop().time() + wanted.seconds

    @asynccontextmanager
    async def on_time(failure: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(deadline):
                yield
        except TimeoutError:
            raise TimedOut(f"The request timed out after {wanted.seconds} s. Allow it more time.") from None
        except ValueError as error:
            raise Misuse(f"This is not a valid HTTP request ({error}). Check its URL, method and headers.") from None
        except aiohttp.ClientResponseError as error:  # printed whole, it quotes the proxy's password
            raise ConnectionError(f"{failure}: {error.status} {error.message}") from None
        except (aiohttp.ClientError, zlib.error) as error:
            raise ConnectionError(f"{failure}: {error}") from None

    async def body(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while True:
            async with on_time("The response was cut short"):
                chunk = await anext(chunks, b"")
            if not chunk:
                return
            yield chunk

    async with aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("User-Agent", "Accept-Encoding", "Content-Type"),
        timeout=aiohttp.ClientTimeout(),
        max_field_size=MAX_HEADER,
    ) as session:
        async with on_time("The request failed"):
            response = await _follow(session, wanted)
        async with response:
            headers = [(name.decode().lower(), value.decode(errors="replace")) for name, value in response.raw_headers]
            chunks: AsyncIterator[bytes] = response.content.iter_chunked(MAX_CHUNK)
            if response.headers.get("content-encoding", "").lower() == "gzip":
                headers = [header for header in headers if header[0] not in ("content-encoding", "content-length")]
                chunks = _unpacked(chunks)
            yield Response(response.status, headers, body(chunks))


async def _follow(session: ClientSession, wanted: Request) -> ClientResponse:
    """aiohttp would keep the first proxy for every hop."""
    wanted = replace(wanted, headers=[(name.lower(), value) for name, value in wanted.headers])
    for _ in range(MAX_REDIRECTS + 1):
        response = await _send(session, wanted)
        if not (wanted.follow_redirects and response.status in REDIRECTS and "location" in response.headers):
            return response
        response.close()
        url = urljoin(wanted.url, response.headers["location"])
        dropped: tuple[str, ...] = FOR_ONE_ORIGIN if urlsplit(url)[:2] != urlsplit(wanted.url)[:2] else ()
        method = wanted.method.upper()
        if (response.status == 303 and method != "HEAD") or (response.status < 303 and method == "POST"):
            wanted, dropped = replace(wanted, method="GET", body=b""), (*dropped, *ABOUT_THE_BODY)
        wanted = replace(wanted, url=url, headers=[header for header in wanted.headers if header[0] not in dropped])
    raise ConnectionError(f"The request was redirected more than {MAX_REDIRECTS} times.")


async def _send(session: ClientSession, wanted: Request) -> ClientResponse:
    from yarl import URL

    url, parts = URL(wanted.url), urlsplit(wanted.url)
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("the URL must begin with http:// or https:// and a host")
    # Escapes stay as they were written, or a signed URL would lose its signature.
    target = quote(f"{parts.path or '/'}{'?' if parts.query else ''}{parts.query}", string.punctuation)
    return await session.request(
        wanted.method,
        URL(str(url.with_path("")) + target, encoded=True),
        headers=list(wanted.headers),
        data=wanted.body or None,
        allow_redirects=False,
        proxy=_proxy_for(url.scheme, url.raw_host, url.port or 0),
    )


def _proxy_for(scheme: str, host: str, port: int) -> str | None:
    from hostler.execution.proxy import bypasses

    proxy = _variable(f"{scheme}_proxy") or _variable("all_proxy")
    if not proxy or bypasses(_variable("no_proxy"), host, port):
        return None
    if "://" in proxy and not proxy.lower().startswith(("http://", "https://")):
        raise ConnectionError("The executor's proxy variables name no http:// or https:// proxy. Set them to one.")
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return (os.environ.get(name.upper()) or os.environ.get(name, "")).strip()


async def _unpacked(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """In bounded pieces, however well it was packed. aiohttp's own way takes a cut stream for a whole one."""
    member = None
    async for packed in chunks:
        while packed:
            if member is None or member.eof:
                member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            if plain := member.decompress(packed, MAX_CHUNK):
                yield plain
            packed = member.unused_data if member.eof else member.unconsumed_tail
    if member and not member.eof:
        raise zlib.error("the gzip stream has no end")
