"""`hostler web`, the login, and the serving of the page's files."""

import asyncio
import json
import os
import re
import socket
import stat
import time
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from yarl import URL

from hostler.cli.commands import dispatch
from hostler.daemon.http import serving
from hostler.daemon.logins import CODE_SECONDS, Codes
from hostler.daemon.tokens import MAX_BROWSERS
from hostler.model.errors import NotAllowed
from hostler.web.server import application


async def log_in(site, link=None, **more):
    code = (link or await site.ok("POST", "/api/links")).partition("/#login=")[2]
    async with site.http.post(f"{site.url}/api/login", json={"code": code, **more}) as response:
        return (await response.json()).get("token") or response.status


@pytest.mark.limit("daemon.tokens:MAX_BROWSERS")
async def test_a_link_logs_one_browser_in_with_a_token_of_its_own(site, hostler):
    token = await log_in(site, site.link)
    assert await log_in(site, site.link) == 401
    assert await log_in(site, token=token) == token
    assert await site.ok("GET", "/api/conversations", token=token) == []
    own, browser = json.loads(hostler("token", "ls", "--json").stdout)
    assert (own["name"], browser["name"]) == ("web", f"browser-{browser['id']}")

    await site.new_token("read", name="browser-extension")
    newest = [await log_in(site) for _ in range(MAX_BROWSERS)]
    assert await site.refusal("GET", "/api/conversations", token=token) == (401, "not_allowed")
    assert len(await site.ok("GET", "/api/tokens", token=newest[0])) == MAX_BROWSERS + 2


def test_a_code_expires(monkeypatch):
    codes = Codes()
    code, later = codes.issue(), time.time() + CODE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(NotAllowed, match="expired"):
        codes.spend(code)


async def test_the_port_outlasts_the_daemon_until_it_is_switched_off(site, hostler):
    hostler("daemon", "stop")
    hostler("daemon", "start")
    page = await site.socket()
    closing = asyncio.create_task(page.receive())
    hostler("web", "off")
    assert (await closing).data != 4401  # the page keeps its token
    with pytest.raises(aiohttp.ClientConnectionError):
        await site.ok("GET", "/api/conversations")


async def test_the_browser_gets_its_link_by_a_private_file(site, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hostler.cli.commands.web.STATIC", tmp_path)
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "$1" >> "$0.log"\n')
    browser.chmod(0o700)
    os.environ.update(DISPLAY=":none", BROWSER=f"{browser} %s")
    monkeypatch.setattr("webbrowser._tryorder", None)

    assert dispatch(["web"]) == 0
    assert "has no page" in capsys.readouterr().err
    (tmp_path / "index.html").touch()
    assert dispatch(["web", "--no-open"]) == dispatch(["web"]) == 0
    (opened,) = (tmp_path / "browser.log").read_text().split()
    file = Path(URL(opened).path)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for link in *capsys.readouterr().out.split(), re.search(r'url=(.*?)"', file.read_text())[1]:
        assert (await log_in(site, link)).startswith("hostler_")


@asynccontextmanager
async def served(static, door=None):
    listener = socket.create_server(("127.0.0.1", 0))
    async with (
        serving(application(door, static), listener, "127.0.0.1", set()),
        aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as http,
    ):
        yield http


async def test_files_are_compressed_cached_by_content_and_protected(tmp_path):
    static = tmp_path / "static"
    async with served(static) as http:
        assert "has no page" in (await (await http.get("/")).json())["error"]["message"]
        static.mkdir()
        (tmp_path / "private.txt").write_text("private")
        (static / "index.html").write_text("<p>Hello")
        (static / "main-ABCD2345.js").write_text("let x;" * 1000)

        async with http.get("/") as index:
            assert (await index.text(), index.headers["Cache-Control"]) == ("<p>Hello", "no-cache")
            assert index.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
            assert index.headers["X-Content-Type-Options"] == "nosniff"
        async with http.get("/", headers={"If-None-Match": index.headers["ETag"]}) as again:
            assert again.status == 304
        async with http.get("/main-ABCD2345.js") as script:
            assert (await script.text(), script.content_type) == ("let x;" * 1000, "text/javascript")
            assert script.content_length < 200
            assert "immutable" in script.headers["Cache-Control"]
        async with http.get(URL("/..%2Fprivate.txt", encoded=True)) as outside:
            assert outside.status == 404


async def test_a_quiet_stream_is_kept_alive_until_its_reader_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr("hostler.rpc.http.KEEP_ALIVE", 0.01)
    ended = asyncio.Event()

    async def stream(operation):
        try:
            yield [await asyncio.Future()]
        finally:
            ended.set()

    async with served(tmp_path, SimpleNamespace(link=lambda token: SimpleNamespace(stream=stream))) as http:
        async with http.get("/api/watch", headers={"Authorization": "Bearer any"}) as watch:
            assert await watch.content.readline() == b": keep-alive\n"
        await ended.wait()


async def test_a_silent_socket_is_closed(tmp_path, monkeypatch):
    monkeypatch.setattr("hostler.web.socket.TOKEN_SECONDS", 0.01)
    async with served(tmp_path) as http, http.ws_connect("/api/socket") as silent:
        assert (await silent.receive()).type is aiohttp.WSMsgType.CLOSE
