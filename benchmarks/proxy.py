"""How fast one connection streams through the sandbox's proxy, beside a direct one on loopback."""

import socket
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks.report import Result
from benchmarks.stage import HOSTLER, MIB, WITHOUT, Stage
from benchmarks.timing import medians
from hostler.execution import Access, LocalExecutor, Policy
from hostler.process import Command, Output

DIRECT, TUNNEL, PLAIN, FORWARD = "direct", "CONNECT", "plain HTTP", "forwarded port"
STREAMED_MIB = 1024

CLIENT = """
import os, socket, sys, time
port, size, request = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
door = port if request.startswith("GET /") else int(os.environ["http_proxy"].rpartition(":")[2])
buffer, got, began = bytearray(2**20), 0, time.perf_counter()
with socket.create_connection(("127.0.0.1", door)) as connection:
    connection.sendall(request.encode())
    while count := connection.recv_into(buffer):
        got += count
assert got >= size
print(time.perf_counter() - began)
"""


async def streams(stage: Stage, agent: str, repeats: int) -> list[Result]:
    seconds = defaultdict(list)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=_serve, args=[listener], daemon=True).start()
        port = listener.getsockname()[1]
        place, get = f"127.0.0.1:{port}", "GET / HTTP/1.1\r\n\r\n"
        ways = {
            DIRECT: get,
            TUNNEL: f"CONNECT {place} HTTP/1.1\r\n\r\n{get}",
            PLAIN: f"GET http://{place}/ HTTP/1.1\r\n\r\n",
            FORWARD: get,
        }
        for way, request in [*ways.items()] * repeats:
            policy = Policy({Path(sys.prefix): Access.READ}, hosts=None if way == DIRECT else (place,))
            argv = [sys.executable, "-I", "-S", "-c", CLIENT, str(port), str(STREAMED_MIB * MIB), request]
            async with LocalExecutor().spawn(Command(argv, Path("/"), {}), policy) as process:
                said = [event.data async for event in process.events() if isinstance(event, Output)]
            seconds[way].append(float(b"".join(said)))
        listener.shutdown(socket.SHUT_RD)
    ms = medians(seconds)
    return [
        Result(f"1 GiB through the proxy, {way}", agent, {HOSTLER: ms[way], WITHOUT: ms[DIRECT]}, "ms", 2, WITHOUT)
        for way in (TUNNEL, PLAIN, FORWARD)
    ]


def _serve(listener: socket.socket) -> None:
    block = bytes(MIB)
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                for _ in range(STREAMED_MIB):
                    connection.sendall(block)
