"""Where the server listens, and whom it lets in."""

import errno
import hashlib
import hmac
import ipaddress
import os
import secrets
import socket
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from hostler.home import Home, at_socket
from hostler.model.errors import HostlerError, Misuse

TOKEN_NAME = "exec-server.token"

Address = Literal["stdio"] | Path | tuple[str, int]


def parse_address(text: str) -> Address:
    if text in ("stdio", "stdio://"):
        return "stdio"
    if text.startswith("unix:") and (path := text.removeprefix("unix:").removeprefix("//")):
        return Path(os.path.abspath(os.path.expanduser(path)))
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme == "ws" and parts.port is not None and parts.path in ("", "/"):
            return str(ipaddress.ip_address(parts.hostname or "")), parts.port
    raise Misuse(f"Cannot listen on {text!r}. Give ws://IP:PORT (an address, not a name), unix://PATH or stdio.")


def own_token_file(home: Home) -> str:
    """Made on first use and then kept, so that clients need not be told again after a restart."""
    path = os.path.join(home.path, TOKEN_NAME)
    with tempfile.NamedTemporaryFile("w", dir=home.path) as file, suppress(FileExistsError):
        print(secrets.token_hex(32), file=file, flush=True)
        os.link(file.name, path)  # never half written, and of two servers one wins
    return path


def digest_of_file(path: str) -> bytes:
    try:
        token = Path(path).read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise Misuse(f"Cannot read the token file: {error}. Name a text file that holds the token.") from None
    if not token or not token.isprintable():
        raise Misuse(f"{path} must hold one token on one line. Make one with `openssl rand -hex 32`.")
    return hashlib.sha256(token.encode()).digest()


def token_check(digest: bytes) -> Callable[[bytes], bool]:
    return lambda token: hmac.compare_digest(hashlib.sha256(token).digest(), digest)


@contextmanager
def listening(address: Path | tuple[str, int]) -> Iterator[tuple[socket.socket, str]]:
    """The socket, and its URL."""
    try:
        listener = _unix(address) if isinstance(address, Path) else _tcp(*address)
    except OSError as error:
        place = address if isinstance(address, Path) else "port {1} of {0}".format(*address)
        raise HostlerError(f"Cannot listen on {place}: {error.strerror}. Choose another with --listen.") from None
    with listener:
        if not isinstance(address, Path):
            host, port = listener.getsockname()[:2]
            yield listener, f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"
            return
        try:
            yield listener, f"unix://{address}"
        finally:
            address.unlink(missing_ok=True)


def _tcp(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # each connection inherits it
    return listener


def _unix(path: Path) -> socket.socket:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise OSError(errno.EEXIST, "something that is not a socket is there")
        try:
            at_socket(str(path), probe.connect)
        except ConnectionRefusedError:  # its server was killed
            path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    try:
        at_socket(str(path), listener.bind)
        path.chmod(0o600)  # nobody can connect before `listen`
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
