"""Running programs under a memory cap, and sending them more than they could hold."""

import json
import resource
import socket
import struct
import subprocess
from contextlib import contextmanager, suppress
from itertools import chain, repeat
from urllib.parse import urlsplit

import psutil

from cli.harness import HOSTLER
from support import PATIENCE

MIB = 2**20
CAP = 512 * MIB
ENDLESS = CAP // MIB + 1  # blocks of 1 MiB, so more than could be held
DEEP = b"[" * 400_000 + b"]" * 400_000  # since Python 3.14 only the stack bounds a parser, and 100,000 levels fit
DENSE = b"[" + b"{}," * (10 * MIB) + b"0]"  # parsed, it would take 720 MiB
TOO_MANY = b"2,000,000 JSON values"
HUGE = 2**40


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


@contextmanager
def growing_by_at_most(size):
    """The programs that this process starts meanwhile inherit the cap."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def capped(*words, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [HOSTLER, *map(str, words)], preexec_fn=cap, capture_output=True, text=True, timeout=PATIENCE, **options
    )


@contextmanager
def serving(*words):
    with subprocess.Popen([HOSTLER, *words], preexec_fn=cap, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
            assert server.poll() is None
        finally:
            server.terminate()


def nested(levels):
    return json.loads('{"default":' * levels + "0" + "}" * levels)


def endless(*beginning, block=b"a" * MIB):
    return chain(beginning, repeat(block, ENDLESS))


def exchange(address, pieces, expected):
    """Send until the server stops listening. Returns what it said, up to `expected` or its hanging up."""
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as peer:
        peer.settimeout(PATIENCE)
        peer.connect(address)
        said = b""
        with suppress(ConnectionError):
            for piece in [pieces] if isinstance(pieces, bytes) else pieces:
                if piece is UPGRADED:
                    said += peer.recv(4096)
                else:
                    peer.sendall(piece)
        with suppress(ConnectionError):
            while expected not in said and (data := peer.recv(MIB)):
                said += data
        return said


def check(address, table, health):
    """Each row is a name, what is sent, and what the answer must hold. `health` is a row that follows each."""
    for row in table:
        for name, pieces, expected in row, health:
            said = exchange(address, pieces, expected)
            assert expected in said, (row[0], name, said[:500])
            assert len(said) < 2**16, (row[0], "the input is quoted back")


def address_of(url):
    return urlsplit(url).hostname, urlsplit(url).port


def head(target, token, *headers):
    lines = (f"{target} HTTP/1.1", "Host: 127.0.0.1", f"Authorization: Bearer {token}", *headers)
    return "\r\n".join((*lines, "", "")).encode()


def post(path, token, body, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(f"POST {path}", token, f"Content-Length: {len(body)}", "Connection: close", *headers) + body


UPGRADED = object()


def upgrade(path, token):
    key = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="
    return head(f"GET {path}", token, "Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13", key)


def frame(payload, declared=None, first=0x81):
    return struct.pack("!BBQ4x", first, 0xFF, declared or len(payload)) + payload


TOO_BIG_A_FRAME = b"\x88\x02" + struct.pack("!H", 1009)


def floods(path, token, too_large):
    """What any HTTP server must bear."""
    chunk = b"100000\r\n" + b" " * MIB + b"\r\n"
    chunked = head(f"POST {path}", token, "Transfer-Encoding: chunked")
    return [
        ("an endless request line", endless(b"GET /"), b" 400 "),
        ("an endless header", endless(b"GET / HTTP/1.1\r\nA: "), b" 400 "),
        ("endless headers", endless(b"GET / HTTP/1.1\r\n", block=b"A: b\r\n" * 2**17), b" 400 "),
        ("a huge declared body", head(f"POST {path}", token, f"Content-Length: {HUGE}") + b" " * MIB, too_large),
        ("an endless body", endless(chunked, block=chunk), too_large),
    ]


def rpc(method, /, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
