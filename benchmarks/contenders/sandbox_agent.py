"""sandbox-agent: ACP over HTTP, with updates as server-sent events. One adapter process serves every conversation."""

import asyncio
import itertools
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
from msgspec.json import decode

from benchmarks.contenders import Ask, Contender, Hear
from benchmarks.peers import NODE_MODULES, SANDBOX_AGENT, program

ADAPTERS = {"claude": "claude-agent-acp", "codex": "codex-acp"}
PATH = "/v1/acp/benchmark"


class SandboxAgent(Contender):
    @asynccontextmanager
    async def host(self) -> AsyncIterator[int]:
        launcher = Path.home() / f".local/share/sandbox-agent/bin/agent_processes/{self.agent}-acp"
        launcher.parent.mkdir(parents=True)
        launcher.symlink_to(NODE_MODULES / ".bin" / ADAPTERS[self.agent])
        env = os.environ | {
            "SANDBOX_AGENT_REQUIRE_PREINSTALL": "1",
            "CLAUDE_CODE_EXECUTABLE": program("claude"),
            "CODEX_PATH": program("codex"),
        }
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [SANDBOX_AGENT, "server", "--no-token", "--no-telemetry", f"--port={port}"]
        server = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        self._ids = itertools.count()
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", timeout=aiohttp.ClientTimeout()) as self._http:
            await self._initialize()
            self._events = (await self._http.get(PATH, headers={"Accept": "text/event-stream"})).content
            yield server.pid

    @asynccontextmanager
    async def conversation(self, cwd: str) -> AsyncIterator[Ask]:
        async def ask(prompt: str, hear: Hear) -> None:
            call, blocks = next(self._ids), [{"type": "text", "text": prompt}]
            await asyncio.gather(
                self._call(call, "session/prompt", sessionId=session, prompt=blocks), self._follow(call, hear)
            )

        session = (await self._call(next(self._ids), "session/new", cwd=cwd, mcpServers=[]))["sessionId"]
        yield ask
        await self._call(next(self._ids), "session/close", sessionId=session)

    async def _initialize(self) -> None:
        while True:
            try:
                return await self._call(next(self._ids), "initialize", protocolVersion=1, clientCapabilities={})
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.02)

    async def _call(self, call: int, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": call, "method": method, "params": params}
        async with self._http.post(PATH, params={"agent": self.agent}, json=request) as response:
            answer = decode(await response.read())
        if "result" not in answer:
            raise RuntimeError(f"sandbox-agent refused {method}: {answer}")
        return answer["result"]

    async def _follow(self, call: int, hear: Hear) -> None:
        """The stream repeats a call's answer after its updates, so that marks the end of the text."""
        rest, answered = b"", False
        while not answered or rest:
            if not (data := await self._events.readany()):
                raise EOFError("sandbox-agent closed its event stream.")
            *lines, rest = (rest + data).split(b"\n")
            for message in (decode(line[5:]) for line in lines if line.startswith(b"data:")):
                if message.get("method") == "session/update":
                    update = message["params"]["update"]
                    if update["sessionUpdate"] == "agent_message_chunk":
                        hear(update["content"]["text"])
                elif "method" not in message and message["id"] == call:
                    answered = True


CONTENDER = SandboxAgent
