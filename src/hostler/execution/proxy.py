"""The proxy: the only way out of one sandbox.

This file is run as a script outside the sandbox, so it uses only the standard library. Its last argument is JSON:
`allowed` lists names and ports, and `listeners` lists descriptors, each with the one place that it leads to, or with
null if it speaks HTTP. The user's own proxies come in the environment, as their URLs may hold passwords. It prints
`ready`, and then each host that it refuses, once.
"""

import json
import os
import re
import resource
import select
import socket
import sys
import threading
import time
from binascii import b2a_base64
from collections.abc import Collection, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote_to_bytes, urlsplit

Place = tuple[str, int]  # a name or an address, and a port; among the allowed, port 0 is any

MAX_CONNECTIONS = 256  # for each listener; later ones wait their turn
MAX_HEAD = 2**16
MAX_REPORTS = 100
CONNECT_SECONDS = 30
SMALL, CHUNK = 2**16, 2**20  # the most bytes in one copy, and in one splice

# The clouds' metadata services that are not link-local: Alibaba, Azure, Oracle, AWS and Google.
METADATA = ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254")
ONE_HOP = ("connection", "keep-alive", "upgrade", "proxy-connection", "proxy-authorization")

TARGET = r"(?:\[([0-9a-f:.]{2,45})\]|([a-z0-9_.-]{1,254}))(?::([0-9]{1,5}))?"
REQUEST = re.compile(
    rf"(?:CONNECT {TARGET}|([a-z-]+) http://{TARGET}([/?][!-~\x80-\xff]*)?) (HTTP/1\.[01])", re.I | re.A
)
FIELD = re.compile(r"[!-9;-~]+:[^\r\0]*")


class Answer(Exception):
    """The status and the text with which a request is turned down."""


class Refused(Exception):
    """The place that would have to be allowed."""


def as_address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(name.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_local(name: str) -> bool:
    """Whether it leads to this machine, its link or its cloud's credentials."""
    if (address := as_address(name)) is None:
        return name == "localhost"
    return address.is_loopback or address.is_link_local or address.is_unspecified or str(address) in METADATA


def allows(allowed: Collection[Place], name: str, port: int) -> bool:
    name = str(as_address(name) or name)
    names = (name, "localhost") if name in ("127.0.0.1", "::1", "0.0.0.0") else (name,)
    return any(
        (pattern in names or (pattern.startswith("*.") and name.endswith(pattern[1:]))) and only in (0, port)
        for pattern, only in allowed
    )


def usable(allowed: Collection[Place], addresses: list[str], port: int) -> list[str]:
    """Those of an allowed name's addresses that may be connected to. Whoever owns a name can point it anywhere."""
    if found := [address for address in addresses if not is_local(address) or allows(allowed, address, port)]:
        return found
    raise Refused(str(as_address(addresses[0])), port)


def bypasses(no_proxy: str, name: str, port: int) -> bool:
    """Whether `NO_PROXY` lists it, as a domain, an address or a network, with or without its port."""
    address = as_address(name)
    for entry in no_proxy.lower().replace(",", " ").split():
        if entry == "*":
            return True
        if entry.count(":") == 1 or "]:" in entry:
            entry = entry.removesuffix(f":{port}")
        if address is None and f".{name}".endswith("." + entry.strip("*.")):
            return True
        with suppress(ValueError):
            if address is not None and address in ip_network(entry.strip("[]"), strict=False):
                return True
    return False


def written(name: str, port: int, *implied: int) -> str:
    name = f"[{name}]" if ":" in name else name
    return name if port in implied else f"{name}:{port}"


class Upstream:
    """A proxy of the user's own."""

    def __init__(self, variable: str, url: str) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self.place = parts.hostname or "", parts.port or 80
        except ValueError:  # its message may quote the password
            parts = urlsplit("")
        if parts.scheme != "http" or not parts.hostname:
            sys.exit(f"{variable} must be an http:// URL, the only kind of proxy that hostler's can chain to.")
        login = b2a_base64(unquote_to_bytes(f"{parts.username}:{parts.password or ''}"), newline=False).decode()
        self.fields = [f"Proxy-Authorization: Basic {login}"] if parts.username else []

    @classmethod
    def first(cls, env: Mapping[str, str], *variables: str) -> "Upstream | None":
        names = (name for variable in variables for name in (variable.lower(), variable))
        return next((cls(name, env[name].strip()) for name in names if env.get(name, "").strip()), None)


class Proxy:
    def __init__(self, allowed: Collection[Place], env: Mapping[str, str]) -> None:
        self.allowed = allowed
        self.no_proxy = env.get("no_proxy") or env.get("NO_PROXY", "")
        self.for_tunnels = Upstream.first(env, "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
        self.for_plain = Upstream.first(env, "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        self.reported: set[str] = set()
        self.reporting = threading.Lock()

    def listen(self, listener: socket.socket, place: Place | None) -> None:
        room = threading.Semaphore(MAX_CONNECTIONS)

        def serve(client: socket.socket) -> None:
            try:
                with client, suppress(OSError):
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    if place:
                        with dial([place[0]], place[1]) as server:
                            join(client, server)
                    else:
                        self.answer(client)
            finally:
                room.release()

        while room.acquire():
            try:
                threading.Thread(target=serve, args=[listener.accept()[0]]).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for now
                room.release()
                time.sleep(0.1)

    def answer(self, client: socket.socket) -> None:
        try:
            self.carry_out(client)
            return
        except Refused as error:
            name, port = error.args
            host = written(name, port) if is_local(name) else written(name, port, 80, 443)
            self.report(host)
            status, text = "403 Forbidden", f"hostler's sandbox does not allow connections to {host}."
        except Answer as error:
            status, text = error.args
        body = f"{text}\n".encode()
        send_head(client, f"HTTP/1.1 {status}", "Connection: close", f"Content-Length: {len(body)}")
        client.sendall(body)
        shut(client)
        discard(client)  # to close with a body unread would reset the connection, and lose the answer

    def carry_out(self, client: socket.socket) -> None:
        line, *fields = read_head(client)
        if not (request := REQUEST.fullmatch(line)) or not all(map(FIELD.fullmatch, fields)):
            raise Answer("400 Bad Request", "This proxy takes CONNECT, and requests for http:// URLs.")
        method, path, version = request[4], request[8] or "", request[9]
        ipv6, name, given_port = request.group(5, 6, 7) if method else request.group(1, 2, 3)
        name = str(as_address(ipv6 or name) or ipv6 or name).lower().removesuffix(".")
        port = int(given_port or (80 if method else 443))
        if not 0 < port < 2**16:
            raise Answer("400 Bad Request", f"{port} is no port.")
        if not allows(self.allowed, name, port):
            raise Refused(name, port)
        upstream = self.for_plain if method else self.for_tunnels
        if is_local(name) or bypasses(self.no_proxy, name, port):
            upstream = None

        length = body_length(fields) if method else 0
        with self.connect(name, port, upstream) as server:
            login = upstream.fields if upstream else []
            if method:
                host = written(name, port, 80)
                url = (f"http://{host}" if upstream else "") + (path if path.startswith("/") else f"/{path}")
                send_head(server, f"{method} {url} {version}", f"Host: {host}", *login, *last_on_hop(fields, "host"))
                exchange(client, server, length)
                return
            if upstream:
                send_head(server, f"CONNECT {written(name, port)} HTTP/1.1", f"Host: {written(name, port)}", *login)
                if not (status := read_head(server)[0].partition(" ")[2]).startswith("2"):
                    raise Answer("502 Bad Gateway", f"The upstream proxy answered {status}.")
            send_head(client, "HTTP/1.1 200 Connection established")
            join(client, server)

    def connect(self, name: str, port: int, upstream: Upstream | None) -> socket.socket:
        try:
            if upstream:
                return dial([upstream.place[0]], upstream.place[1])
            found = socket.getaddrinfo(name.encode(), port, type=socket.SOCK_STREAM)
            return dial(usable(self.allowed, [str(each[4][0]) for each in found], port), port)
        except OSError as error:
            whom = "the upstream proxy" if upstream else written(name, port)
            raise Answer("502 Bad Gateway", f"Cannot reach {whom}: {error}.") from None

    def report(self, host: str) -> None:
        with self.reporting:
            if host not in self.reported and len(self.reported) < MAX_REPORTS:
                self.reported.add(host)
                print(host, flush=True)


def dial(addresses: list[str], port: int) -> socket.socket:
    """Connect to the first that answers. All but the last get a short time, as IPv6 is often a black hole."""
    for address in addresses[:-1]:
        with suppress(OSError):
            return _connected(address, port, CONNECT_SECONDS / 10)
    return _connected(addresses[-1], port, CONNECT_SECONDS)


def _connected(address: str, port: int, seconds: float) -> socket.socket:
    server = socket.create_connection((address, port), seconds)
    server.settimeout(None)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return server


def read_line(source: socket.socket, limit: int) -> bytes:
    """With its line feed. Nothing after that is taken, so that the rest can be spliced."""
    line = b""
    while not line.endswith(b"\n"):
        if len(line) >= limit:
            raise Answer("431 Request Header Fields Too Large", f"A head may have {MAX_HEAD} bytes.")
        if not (ahead := source.recv(min(limit - len(line), 4096), socket.MSG_PEEK)):
            raise ConnectionError("The connection ended within a line.")
        line += source.recv(ahead.find(b"\n") + 1 or len(ahead))
    return line


def read_head(source: socket.socket) -> list[str]:
    lines: list[str] = []
    left = MAX_HEAD
    while (line := read_line(source, left)).strip(b"\r\n") or not lines:
        left -= len(line)
        lines.append(line.decode("latin-1").rstrip("\r\n"))
    return lines


def send_head(sink: socket.socket, *lines: str) -> None:
    sink.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))


def last_on_hop(fields: list[str], *dropped: str) -> list[str]:
    """The fields to pass on. They close the connection, so that each request gets its own check."""
    return [*(f for f in fields if f.partition(":")[0].lower() not in (*ONE_HOP, *dropped)), "Connection: close"]


def body_length(fields: list[str]) -> int | None:
    """`None` for chunks. A length that an upstream proxy could read in another way might hide a second request."""
    pairs = (field.lower().split(":", 1) for field in fields)
    match [(name, value.strip(" \t")) for name, value in pairs if name in ("content-length", "transfer-encoding")]:
        case []:
            return 0
        case [("transfer-encoding", "chunked")]:
            return None
        case [("content-length", length)] if re.fullmatch("[0-9]{1,18}", length):
            return int(length)
    raise Answer("400 Bad Request", "The length of the body is unclear.")


def exchange(client: socket.socket, server: socket.socket, length: int | None) -> None:
    """Pass on one request's body, and its response."""

    def upload() -> None:
        with suppress(OSError, ValueError, Answer):
            if length is None:
                pass_chunks(client, server)
            else:
                pump(client, server, length)
        discard(client)
        shut(server)

    uploading = threading.Thread(target=upload)
    uploading.start()
    try:
        while (head := read_head(server))[0].partition(" ")[2].startswith("1"):
            send_head(client, *head)
        send_head(client, head[0], *last_on_hop(head[1:]))
        pump(server, client)
    finally:
        shut(client)
        uploading.join()


def pass_chunks(source: socket.socket, sink: socket.socket) -> None:
    """Framed anew, without extensions and trailers."""
    while (size := int(read_line(source, MAX_HEAD).partition(b";")[0], 16)) > 0:
        sink.sendall(b"%x\r\n" % size)
        pump(source, sink, size)
        read_line(source, 2)
        sink.sendall(b"\r\n")
    sink.sendall(b"0\r\n\r\n")


def join(client: socket.socket, server: socket.socket) -> None:
    """Pass bytes both ways, until both have ended or one breaks."""

    def one_way(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            pump(source, sink)
        shut(sink)

    uploading = threading.Thread(target=one_way, args=(client, server))
    uploading.start()
    one_way(server, client)
    uploading.join()


def pump(source: socket.socket, sink: socket.socket, left: int = sys.maxsize) -> None:
    """Pass on `left` bytes, or all that there are."""
    while left and (data := source.recv(min(left, SMALL))):
        sink.sendall(data)
        left -= len(data)
        if len(data) == SMALL and sys.platform == "linux":
            left -= splice(source, sink, left)


def splice(source: socket.socket, sink: socket.socket, limit: int) -> int:
    """Pass on bulk without a copy, until it thins out. Only that long is a pipe held: a user's pipes share a budget."""
    import fcntl

    moved, waiting = 0, select.poll()
    waiting.register(source, select.POLLIN)
    out, into = os.pipe()
    try:
        with suppress(OSError):
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, CHUNK)
        while moved < limit and waiting.poll(50):
            if not (held := os.splice(source.fileno(), into, min(limit - moved, CHUNK))):
                break
            moved += held
            while held:
                held -= os.splice(out, sink.fileno(), held)
    finally:
        os.close(out)
        os.close(into)
    return moved


def discard(source: socket.socket) -> None:
    with suppress(OSError):
        while source.recv(SMALL):
            continue


def shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)


def main() -> None:
    orders = json.loads(sys.argv[-1])
    proxy = Proxy(orders["allowed"], os.environ)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]),) * 2)
    listeners = [(socket.socket(fileno=descriptor), place) for descriptor, place in orders["listeners"]]
    print("ready", flush=True)
    for arguments in listeners:
        threading.Thread(target=proxy.listen, args=arguments).start()
    threading.Event().wait()  # no thread can start once the main one has ended


if __name__ == "__main__":
    main()
