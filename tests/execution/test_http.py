"""The bytes that a request puts on the wire. What every executor shares is in `executors`."""

import asyncio
import gzip
import os
from contextlib import asynccontextmanager

import pytest

from execution.support import write
from hostler.execution import http
from hostler.execution.executor import Request
from hostler.model.errors import Misuse


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def reply(*headers, status=200, body=b""):
    return "\r\n".join([f"HTTP/1.1 {status} X", "Connection: close", *headers, "", ""]).encode() + body


@asynccontextmanager
async def serving(*replies):
    """Yields its URL, and the lines of each request that it has had."""
    heard = []

    async def answer(reader, writer):
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
        sizes = [int(line.split()[1]) for line in lines if line.lower().startswith("content-length")]
        heard.append([*lines, await reader.readexactly(sum(sizes))])
        writer.write(replies[(len(heard) - 1) % len(replies)])
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heard


async def fetch(url, method="GET", **options):
    async with http.request(Request(method, url, **options)) as response:
        return list(response.headers), [chunk async for chunk in response.body]


async def test_headers_and_escapes_pass_as_written_and_no_login_is_added(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(write(tmp_path / "netrc", "default login me password secret")))
    async with serving(reply("X-A: 1", "X-A: é")) as (url, heard):
        headers, _ = await fetch(f"{url}/a%2fb%7e c?x=%2F#no", "POST", headers=[("X-B", "1"), ("x-b", "2")], body=b"x")
    assert headers == [("connection", "close"), ("x-a", "1"), ("x-a", "é")]
    [[first, *fields, body]] = heard
    assert (first, body) == ("POST /a%2fb%7e%20c?x=%2F HTTP/1.1", b"x")
    assert set(fields) == {f"Host: {url[7:]}", "x-b: 1", "x-b: 2", "Accept: */*", "Content-Length: 1"}


@pytest.mark.limit("execution.http:MAX_REDIRECTS")
async def test_a_redirect_to_another_origin_carries_no_secret_and_a_loop_ends():
    async with serving(reply()) as (there, heard):
        moved = reply("Location: /on", "Set-Cookie: a=b", status=307), reply(f"Location: {there}", status=303)
        async with serving(*moved) as (url, first):
            await fetch(url, "POST", headers=[("Authorization", "secret"), ("X-Keep", "1")], body=b"x")
    assert first[1] == ["POST /on HTTP/1.1", *first[0][1:]]
    assert set(heard[0]) == {"GET / HTTP/1.1", f"Host: {there[7:]}", "x-keep: 1", "Accept: */*", b""}
    async with serving(reply("Location: /", status=302)) as (url, heard):
        with pytest.raises(ConnectionError, match="redirected"):
            await fetch(url)


async def test_the_proxy_variables_are_heeded_for_each_hop(monkeypatch):
    async with serving(reply()) as (url, direct), serving(reply(f"Location: {url}", status=302)) as (proxy, proxied):
        monkeypatch.setenv("ALL_PROXY", f"u:p@{proxy[7:]}")
        monkeypatch.setenv("no_proxy", "127.0.0.0/8")
        await fetch("http://origin.invalid/a")
    assert {"GET http://origin.invalid/a HTTP/1.1", "Proxy-Authorization: Basic dTpw"} <= set(proxied[0])
    assert set(direct[0]) == {"GET / HTTP/1.1", f"Host: {url[7:]}", "Accept: */*", b""}


async def test_gzip_is_unpacked_in_bounded_pieces_and_a_cut_body_raises():
    packed = gzip.compress(bytes(5 << 20)) + gzip.compress(b"end")
    whole = reply("Content-Encoding: gzip", f"Content-Length: {len(packed)}", body=packed)
    cut = whole[:-9], reply("Content-Encoding: gzip", body=packed[:-9]), reply("Content-Length: 9", body=b"x")
    async with serving(whole, *cut) as (url, _):
        headers, chunks = await fetch(url)
        assert headers == [("connection", "close")]
        assert b"".join(chunks) == bytes(5 << 20) + b"end" and max(map(len, chunks)) <= http.MAX_CHUNK
        for _ in cut:
            with pytest.raises(ConnectionError, match="cut short"):
                await fetch(url)


async def test_a_request_that_is_not_http_is_refused():
    async with serving(reply()) as (url, heard):
        for bad in (
            fetch("file:///a"),
            fetch("http://"),
            fetch(url, "GET /"),
            fetch(url, headers=[("X", "a\r\nY: b")]),
        ):
            with pytest.raises(Misuse):
                await bad
    assert heard == []
