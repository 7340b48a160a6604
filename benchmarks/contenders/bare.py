"""The agent alone: hostler's command and handshake, and the least asyncio client that can read the answer."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.json import decode, encode

from benchmarks.contenders import Ask, Contender, Hear
from benchmarks.peers import program
from hostler.agents.codex.driver import PERMISSIONS, THREAD_CONFIG
from hostler.agents.codex.translator import MUTED

CLAUDE_FLAGS = (
    *("--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--thinking-display=summarized", "--permission-prompt-tool=stdio"),
    *("--setting-sources=user", "--add-dir=."),
)


class Wire:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self._lines: deque[bytes] = deque()
        self._rest = b""

    def send(self, **frame: object) -> None:
        self._input.write(encode(frame) + b"\n")

    async def receive(self) -> Any:
        while not self._lines:
            if not (data := await self._output.read(2**20)):
                raise EOFError("The agent exited.")
            *lines, self._rest = (self._rest + data).split(b"\n")
            self._lines += lines
        return decode(self._lines.popleft())


async def claude(wire: Wire) -> Ask:
    async def ask(prompt: str, hear: Hear) -> None:
        wire.send(type="user", client_composed=True, message={"role": "user", "content": prompt})
        while (frame := await wire.receive())["type"] != "result":
            if frame["type"] == "stream_event" and frame["event"]["type"] == "content_block_delta":
                hear(frame["event"]["delta"]["text"])

    wire.send(type="control_request", request_id="1", request={"subtype": "initialize"})
    while (await wire.receive())["type"] != "control_response":
        pass
    return ask


async def codex(wire: Wire) -> Ask:
    async def call(method: str, **params: object) -> Any:
        wire.send(id=method, method=method, params=params)
        while (frame := await wire.receive()).get("id") != method:
            pass
        return frame["result"]

    async def ask(prompt: str, hear: Hear) -> None:
        wire.send(id=0, method="turn/start", params={"threadId": thread, "input": [{"type": "text", "text": prompt}]})
        while (method := (frame := await wire.receive()).get("method")) != "turn/completed":
            if method == "item/agentMessage/delta":
                hear(frame["params"]["delta"])

    capabilities = {"experimentalApi": True, "optOutNotificationMethods": MUTED}
    await call("initialize", clientInfo={"name": "bare", "version": "0"}, capabilities=capabilities)
    wire.send(method="initialized")
    thread = (await call("thread/start", **PERMISSIONS, config=THREAD_CONFIG))["thread"]["id"]
    return ask


class Bare(Contender):
    @asynccontextmanager
    async def conversation(self, cwd: str) -> AsyncIterator[Ask]:
        arguments, greet = (CLAUDE_FLAGS, claude) if self.agent == "claude" else (("app-server",), codex)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            program(self.agent), *arguments, cwd=cwd, stdin=pipe, stdout=pipe
        )
        yield await greet(Wire(process))
        assert process.stdin
        process.stdin.close()
        await process.communicate()


CONTENDER = Bare
