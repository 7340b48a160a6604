"""Execution servers to test against, and a link to them that can be cut."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hostler.process import Command, Output, open_process

HOSTLER = str(Path(sys.executable).with_name("hostler"))
AGENTS = Path(__file__).parents[2] / ".cache/agents/node_modules"
TOKEN = "a-token-for-the-tests-and-nothing-else"


def server_command(kind):
    if kind == "hostler":
        return [HOSTLER, "exec-server"]
    (codex,) = AGENTS.glob("@openai/codex-*/vendor/*/bin/codex")  # without Node.js in front of it
    return [str(codex), "exec-server", "--concurrent-requests", "32"]


def server_environment(root):
    for name in "home", "tmp":
        (root / name).mkdir(parents=True, exist_ok=True)
    return {"PATH": os.defpath, "HOME": str(root / "home"), "TMPDIR": str(root / "tmp"), "FROM_SERVER": "yes"}


@asynccontextmanager
async def serving(kind, root, listen="ws://127.0.0.1:0"):
    """Yields the server's address. It runs in `root`, as a tree of ours, so what Codex's leaves behind ends too."""
    env = server_environment(root)
    (root / "token").write_text(TOKEN)
    argv = [*server_command(kind), "--listen", listen]
    if listen.startswith("ws:"):
        argv += ["--ws-auth", "capability-token", "--ws-token-file", str(root / "token")]
    async with open_process(Command(argv, root, env)) as process:
        yield await _first_line(process)


async def _first_line(process):
    said = {"stdout": b"", "stderr": b""}
    async for event in process.events():
        if isinstance(event, Output):
            said[event.stream] += event.data
        if b"\n" in said["stdout"]:
            return said["stdout"].decode().splitlines()[0]
    raise AssertionError(said["stderr"].decode())


class Relay:
    """Forwards a loopback port to `url`. While `open` is false, it hangs up on whoever connects."""

    def __init__(self, url, tls=None):
        self.open = True
        self.connections = 0
        self.turned_away = 0
        self.dropped = 0
        self._port = int(url.rstrip("/").rpartition(":")[2])
        self._tls = tls
        self._deaf = set()
        self._links = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.url = f"{'wss' if self._tls else 'ws'}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._links)

    def cut(self):
        for writers in self._links.values():
            for writer in writers:
                writer.transport.abort()

    def drop_answers(self):
        """What the server sends on the present connections is lost from now on."""
        self._deaf |= {near for near, *_ in self._links.values()}

    async def _serve(self, reader, writer):
        writers = self._links[asyncio.current_task()] = [writer]
        try:
            if self.open:
                self.connections += 1
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
                writers.append(far_writer)
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
            else:
                self.turned_away += 1
        except OSError:
            pass
        finally:
            for each in writers:
                each.transport.abort()
            del self._links[asyncio.current_task()]

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                if writer in self._deaf:
                    self.dropped += len(data)
                else:
                    writer.write(data)
                    await writer.drain()
        writer.transport.abort()
