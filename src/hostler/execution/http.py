"""HTTP requests from this machine, on a client's behalf."""

import errno
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from hostler.execution.executor import Request, Response
from hostler.model.errors import Misuse, TimedOut

MAX_REDIRECTS = 10
MAX_HEADER = 64 << 10


@asynccontextmanager
async def request(wanted: Request) -> AsyncIterator[Response]:
    """Bytes pass as they are: nothing is decompressed, and no cookie or stored login is added.

    `seconds` covers the body too. Raises `Misuse`, `TimedOut`, or an `OSError` if the exchange fails.
    """
    import aiohttp

    async def body() -> AsyncIterator[bytes]:
        with _explained(wanted, "The response was cut short"):
            async for chunk in response.content.iter_any():
                yield chunk

    async with aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("User-Agent", "Accept-Encoding", "Content-Type"),
        timeout=aiohttp.ClientTimeout(total=wanted.seconds, ceil_threshold=float("inf")),
        max_field_size=MAX_HEADER,
    ) as session:
        with _explained(wanted, "The request failed"):
            response = await session.request(
                wanted.method,
                wanted.url,
                headers=list(wanted.headers),
                data=wanted.body or None,
                allow_redirects=wanted.follow_redirects,
                max_redirects=MAX_REDIRECTS + 1,
            )
        async with response:
            headers = [(name.decode().lower(), value.decode(errors="replace")) for name, value in response.raw_headers]
            yield Response(response.status, headers, body())


@contextmanager
def _explained(wanted: Request, failure: str) -> Iterator[None]:
    import aiohttp

    try:
        yield
    except TimeoutError:
        raise TimedOut(f"The request timed out after {wanted.seconds} s. Allow it more time.") from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, ValueError) as error:
        raise Misuse(f"This is not a valid HTTP request ({error}). Check its URL, method and headers.") from None
    except aiohttp.ClientError as error:
        raise ConnectionError(errno.EIO, f"{failure}: {error}") from None
