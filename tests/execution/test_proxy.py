"""What the proxy lets through, seen from an ordinary loopback listener as on macOS."""

import asyncio
import base64
import random
import socket
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capped import CAP
from execution.servers import origin, upstream
from hostler.execution import LocalExecutor, proxy
from hostler.execution.network import Network
from hostler.model.errors import Misuse
from hostler.model.hosts import hosts_of, parse_host
from hostler.process import Command
from support import PATIENCE


@asynccontextmanager
async def running(*hosts, **env):
    """Yields a function that sends bytes and returns the whole answer. Its `refused` is complete after the block."""
    refused = []
    async with Network(
        hosts, Command(["child"], Path("/"), env), LocalExecutor().spawn, refused.append
    ).open() as child:

        async def ask(request):
            reader, writer = await asyncio.open_connection("127.0.0.1", ask.port)
            try:
                writer.write(request.encode("latin-1") if isinstance(request, str) else request)
                return await reader.read()
            finally:
                writer.close()

        ask.refused, ask.port = refused, int(child["http_proxy"].rpartition(":")[2])
        yield ask


def tunnel(place):
    return f"CONNECT {place} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n"


def get(place):
    return f"GET http://{place}/ HTTP/1.1\r\n\r\n"


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (" Example.COM. ", ["example.com:443", "example.com:22"], ["a.example.com:443", "badexample.com:443"]),
        ("*.example.com", ["a.example.com:443", "a.b.example.com:80"], ["example.com:443", "aexample.com:443"]),
        ("example.com:8443", ["example.com:8443"], ["example.com:443", "example.com.evil.test:8443"]),
        ("BÜCHER.example", ["xn--bcher-kva.example:443"], ["bucher.example:443"]),
        ("faß.example", ["xn--fa-hia.example:443"], ["fass.example:443"]),
        ("192.0.2.7", ["192.0.2.7:1", "::ffff:192.0.2.7:1"], ["192.0.2.70:1"]),
        ("2001:DB8:0::1", ["2001:db8::1:443"], ["2001:db8::2:443"]),
        ("[2001:db8::1]:80", ["2001:db8:0:0::1:80"], ["2001:db8::1:443"]),
        ("localhost:81", ["localhost:81", "127.0.0.1:81", "::1:81"], ["127.0.0.1:82", "127.0.0.2:81"]),
    ],
)
def test_a_pattern_allows_what_it_names_and_no_more(pattern, allowed, refused):
    def allows(place):
        name, _, port = place.rpartition(":")
        return proxy.allows([parse_host(pattern)], name, int(port))

    assert list(filter(allows, allowed + refused)) == allowed


@pytest.mark.parametrize(
    "pattern",
    ["", "*", "*.", "a.*.com", "https://a.com", "a.com/x", "a.com:0", "a.com:65536", "a b", "a..com", "*.1", "a" * 999],
)
def test_what_is_no_host_is_refused_with_an_example(pattern):
    with pytest.raises(Misuse, match=r"is not a host.*example\.com"):
        parse_host(pattern)


@pytest.mark.parametrize("pattern", ["localhost", "127.0.0.1", "::1", "0.0.0.0", "::ffff:127.0.0.1", "app.localhost"])
def test_loopback_is_opened_a_port_at_a_time(pattern):
    with pytest.raises(Misuse, match="Name one port"):
        parse_host(pattern)


@given(st.text() | st.text("a1.:*[]-ü%", max_size=12))
def test_a_pattern_is_refused_or_has_one_plain_form(text):
    try:
        name, port = parse_host(text)
    except Misuse:
        return
    assert name.isascii()
    assert parse_host(proxy.written(name, port, 0)) == (name, port)


def test_a_url_opens_only_its_own_port():
    urls = "https://me:pw@A.test/v1", "http://[::1]:8080", "http://b.test", None, "", "http://c.test:x"
    assert hosts_of(*urls) == ["a.test:443", "[::1]:8080", "b.test:80"]


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "::1", "0.0.0.0", "169.254.169.254", "::ffff:169.254.169.254", "fe80::1%lo", "fd00:ec2::254"],
)
def test_a_name_does_not_lead_to_a_local_address_unless_that_is_allowed_too(address):
    with pytest.raises(proxy.Refused) as refused:
        proxy.usable([("a.test", 0)], [address], 80)
    assert proxy.usable([("a.test", 0)], [address, "10.0.0.7"], 80) == ["10.0.0.7"]
    assert proxy.usable([parse_host(proxy.written(*refused.value.args))], [address], 80) == [address]


def test_a_name_that_resolves_to_loopback_is_answered_with_a_refusal(monkeypatch, capsys):
    ours, theirs = socket.socketpair()
    with ours, theirs, socket.create_server(("127.0.0.1", 0)) as server:
        place = server.getsockname()
        monkeypatch.setattr(
            socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, socket.SOCK_STREAM, 0, "", place)]
        )
        ours.sendall(tunnel(f"a.test:{place[1]}").encode())
        ours.shutdown(socket.SHUT_WR)
        proxy.Proxy([("a.test", 0)], {}).answer(theirs)
        assert ours.recv(99).startswith(b"HTTP/1.1 403")
    assert capsys.readouterr().out == f"127.0.0.1:{place[1]}\n"


@pytest.mark.parametrize(
    ("no_proxy", "direct", "chained"),
    [
        ("*", ["a.test", "10.0.0.7"], []),
        ("x.test, .Corp.test", ["corp.test", "git.corp.test"], ["notcorp.test"]),
        ("*.corp.test:443 a.test:80", ["git.corp.test"], ["a.test"]),
        ("10.0.0.0/8,[2001:db8::1]:443,0.7", ["10.0.0.7", "2001:db8::1"], ["11.0.0.7"]),
        (",", [], ["a.test"]),
    ],
)
def test_no_proxy_is_read_as_other_tools_read_it(no_proxy, direct, chained):
    assert [name for name in direct + chained if proxy.bypasses(no_proxy, name, 443)] == direct


async def test_bodies_pass_whole_both_ways():
    body = random.Random(1).randbytes(5_000_000)
    chunks = b"".join(b"%x;note\r\n%s\r\n" % (len(part), part) for part in (body[:7], body[7:])) + b"0\r\n\r\n"
    async with origin() as (port, _), running(f"localhost:{port}") as ask:
        sized = f"HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
        answers = await asyncio.gather(
            ask(f"CONNECT LocalHost.:{port} HTTP/1.1\r\n\r\nPOST / {sized}\r\n".encode() + body),
            ask(f"POST http://127.0.0.1:{port} {sized}\r\n".encode() + body),
            ask(f"POST http://127.0.0.1:{port}/ HTTP/1.1\nTransfer-Encoding: chunked\n\n".encode() + chunks),
        )
    assert [answer.endswith(b"\r\n\r\n" + body) for answer in answers] == [True] * 3


@pytest.mark.limit("execution.proxy:MAX_REPORTS")
async def test_each_refused_host_is_told_once_and_a_flood_is_cut_off():
    async with running("a.test:443") as ask:
        for request in tunnel("B.test:443"), get("b.test."), tunnel("a.test:22"), get("[::1]"), get("a.test"):
            assert (await ask(request)).startswith(b"HTTP/1.1 403 ")
        for number in range(proxy.MAX_CONNECTIONS + 1):
            assert f"connections to n{number}.test.".encode() in await ask(get(f"n{number}.test"))
    assert ask.refused[:5] == ["b.test", "a.test:22", "[::1]:80", "a.test", "n0.test"]
    assert len(ask.refused) == proxy.MAX_REPORTS


@pytest.mark.limit("execution.proxy:MAX_CONNECTIONS", cap=6 * CAP)
async def test_a_connection_past_the_limit_waits_for_another_to_end():
    """The cap counts each thread's stack of 8 MiB, though little of it is used."""
    async with running("a.test:443") as ask:
        with ExitStack() as stack:
            address = "127.0.0.1", ask.port
            idle = [stack.enter_context(socket.create_connection(address)) for _ in range(proxy.MAX_CONNECTIONS)]
            late = asyncio.create_task(ask(get("b.test")))
            await asyncio.wait([late], timeout=0.2)
            assert not late.done()
            idle[0].close()
            assert (await asyncio.wait_for(late, PATIENCE)).startswith(b"HTTP/1.1 403 ")


@pytest.mark.limit("execution.proxy:MAX_HEAD")
async def test_a_bad_request_gets_an_answer_and_reaches_nobody():
    async with origin() as (port, requests), running(f"127.0.0.1:{port}") as ask:
        start = f"POST http://127.0.0.1:{port}/ HTTP/1.1\r\n"
        for request, status in {
            f"GET / HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n": 400,
            get(f"127.0.0.1:{port}@b.test"): 400,
            get("\x1b[2J.test"): 400,
            tunnel("a.test:99999"): 400,
            f"{start}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
            f"{start}Content-Length : 1\r\n\r\n": 400,
            f"{start}A: b\rHost: b.test\r\n\r\n": 400,
            start + "A: b\r\n" * proxy.MAX_HEAD: 431,
            "x" * 2 * proxy.MAX_HEAD: 431,
        }.items():
            assert (await ask(request)).startswith(b"HTTP/1.1 %d " % status), request[:99]
    assert (requests, ask.refused) == ([], [])


async def test_it_chains_to_the_users_proxy_and_lets_no_second_request_ride_along():
    async with origin() as (port, requests), upstream() as (door, heard):
        env = {"https_proxy": f"http://me:p%40ss@127.0.0.1:{door}", "ALL_PROXY": "socks5://127.0.0.1:1"}
        async with running("a.test", f"localhost:{port}", **env) as ask:
            assert (await ask(tunnel(f"a.test:{port}"))).endswith(b"hello")
            first = f"POST http://a.test:{port}/x?y HTTP/1.1\r\nHost: b.test\r\nContent-Length: 2\r\n\r\nhi"
            answer = await ask(first + get(f"b.test:{port}"))
            assert answer.endswith(b"Connection: close\r\n\r\nhi")
            assert (await ask(get(f"localhost:{port}"))).endswith(b"hello")
            assert b"The upstream proxy answered 503" in await ask(tunnel("a.test:1"))

    login = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss")
    assert [each.split()[1].decode() for each in heard] == [f"a.test:{port}", f"http://a.test:{port}/x?y", "a.test:1"]
    assert all(login in each and b"b.test" not in each for each in heard)
    assert [request.host for request in requests[1:]] == [f"a.test:{port}", f"localhost:{port}"]


@pytest.mark.parametrize(("no_proxy", "dialled"), [("a.test", "192.0.2.7"), ("b.test", "corp.test")])
def test_a_host_in_no_proxy_skips_the_users_proxy(monkeypatch, no_proxy, dialled):
    def dial(addresses, port):
        raise OSError(*addresses)

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", ("192.0.2.7", 443))])
    monkeypatch.setattr(proxy, "dial", dial)
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(proxy.Answer, match=dialled):
        ours.sendall(tunnel("a.test:443").encode())
        proxy.Proxy([("a.test", 0)], {"HTTPS_PROXY": "corp.test:3128", "NO_PROXY": no_proxy}).carry_out(theirs)


async def test_a_client_that_hangs_up_ends_its_request():
    ended = asyncio.Event()

    async def stream(reader, writer):
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\nfirst")
        with suppress(OSError):
            await reader.read()
        writer.close()
        ended.set()

    async with await asyncio.start_server(stream, "127.0.0.1", 0) as server:
        place = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        network = Network([place], Command(["child"], Path("/"), {}), LocalExecutor().spawn, None)
        async with network.open():
            reader, writer = await asyncio.open_connection("127.0.0.1", network.ports[-1])
            writer.write(get(place).encode())
            assert (await reader.readuntil(b"first")).startswith(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK")
            writer.close()
            await ended.wait()
